#include "compiler/schedule/sweeps.h"

#include <algorithm>

namespace kfuse {
namespace {

using enum Instruction::Kind;

// The 32-bit registers that hold one value.
int words_of(DType dtype) { return bytes_of(dtype) > 4 ? 2 : 1; }

bool ends_sweep(const Instruction& x) { return x.kind == kReduce || x.combines_neighbours(); }

// Whether it runs for its own sake, whatever uses it.
bool is_goal(const Instruction& x) {
  return ends_sweep(x) || x.kind == kStore || x.kind == kSubscript || x.kind == kReduceRows;
}

// For each instruction, the first sweep in which its operands are known.
std::vector<int> find_first_sweeps(std::span<const Instruction> body) {
  std::vector<int> first(body.size());
  for (size_t k = 0; k < body.size(); ++k) {
    for (const int operand : body[k].operands) {
      first[k] = std::max(first[k], first[operand] + (ends_sweep(body[operand]) ? 1 : 0));
    }
  }
  return first;
}

}  // namespace

Sweeps plan_sweeps(const FlatPart& flat, bool may_keep) {
  const std::span<const Instruction> body = flat.body;
  const auto size = static_cast<int>(body.size());
  std::vector<int> first = find_first_sweeps(body);
  Sweeps sweeps{.is_kept = std::vector<bool>(size)};
  sweeps.list.resize(std::ranges::max(first) + 1);
  for (int k = 0; k < size; ++k) {
    if (!flat.varies[k]) sweeps.list[first[k]].before.push_back(k);
    if (body[k].kind == kStore && body[body[k].operands[0]].kind == kReduceRows) {
      sweeps.after_rows.push_back(k);
      first[k] = -1;
    }
  }

  constexpr int kNever = -1;
  std::vector<int> computed_in(size, kNever);
  std::vector<int> last_used_in(size, kNever);
  for (int sweep = 0; sweep < std::ssize(sweeps.list); ++sweep) {
    std::vector<int>& along = sweeps.list[sweep].along;
    // Backwards, so that an instruction's users have been seen before it.
    for (int k = size; k-- > 0;) {
      const bool is_used = last_used_in[k] == sweep && body[k].kind != kReduce;
      const bool is_due = is_used || (is_goal(body[k]) && first[k] == sweep);
      if (!flat.varies[k] || !is_due) continue;
      if (may_keep && computed_in[k] != kNever) {
        sweeps.is_kept[k] = true;
        continue;
      }
      computed_in[k] = sweep;
      sweeps.is_kept[k] = body[k].combines_neighbours() || body[k].kind == kReduceRows;
      along.push_back(k);
      for (const int operand : body[k].operands) last_used_in[operand] = sweep;
    }
    std::ranges::reverse(along);
  }

  for (int sweep = 0; sweep < std::ssize(sweeps.list); ++sweep) {
    int bytes = 0;
    for (int k = 0; k < size; ++k) {
      if (sweeps.is_kept[k] && computed_in[k] < sweep && sweep <= last_used_in[k]) {
        bytes += 4 * words_of(body[k].dtype);
      } else if (computed_in[k] == sweep && body[k].kind == kLoad) {
        bytes += bytes_of(body[k].dtype);  // A vector stays packed until it is used.
      }
    }
    sweeps.bytes = std::max(sweeps.bytes, bytes);
  }
  sweeps.words = (sweeps.bytes + 3) / 4;
  return sweeps;
}

}  // namespace kfuse
