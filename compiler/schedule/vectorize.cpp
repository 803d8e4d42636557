#include "compiler/schedule/vectorize.h"

#include <algorithm>

namespace kfuse {
namespace {

// x >= 0 says the same as x // width >= 0, which may not depend on the element.
Expr hoist_condition(const Expr& condition, int width) {
  const Expr coarse = floor_div(condition, width);
  return has_variable(coarse.variables(), kElementVariable) ? condition : coarse;
}

std::span<const int> operands_but_stored(const Instruction& x) {
  return std::span(x.operands).subspan(x.kind == Instruction::Kind::kStore ? 1 : 0);
}

int alignment_of(const Instruction& access, std::span<const KernelBuffer> buffers) {
  return access.buffer < std::ssize(buffers) ? buffers[access.buffer].alignment : kVectorBytes;
}

struct Stretch {
  int width;
  Expr count;
  Expr vector;  // The variable that counts the vectors.
  Expr start;   // Element e of the vector is element start + width * vector + e of the row.
  // kHeadVariable in a form that shows what it aligns.
  Expr aligning_head;
  bool is_columnwise = false;
};

class Vectorizer {
 public:
  Vectorizer(const FlatPart& flat, std::span<const KernelBuffer> buffers, const Stretch& stretch)
      : flat_(flat),
        buffers_(buffers),
        stretch_(stretch),
        row_(Expr::variable(kRowVariable,
                            floor_div(flat.row_count, stretch.is_columnwise ? stretch.width : 1))),
        element_(Expr::variable(kElementVariable, stretch.width)),
        code_{stretch.width, stretch.count, stretch.is_columnwise} {}

  VectorCode run() && {
    const int width = stretch_.width;
    Substitution by_vectors(
        code_.is_columnwise
            ? Coordinates{row_ * width + element_, stretch_.vector}
            : Coordinates{row_, stretch_.start + stretch_.vector * width + element_});
    for (const Instruction& original : flat_.body) {
      Instruction x = by_vectors(original);
      for (Expr& condition : x.guard) condition = hoist_condition(condition, width);
      if (x.kind == Kind::kTest) x.index = hoist_condition(x.index, width);
      const bool is_per_row = !flat_.varies[code_.body.size()];
      const bool is_scalar = is_per_row && !code_.is_columnwise;
      differs_.push_back(x.kind == Kind::kReduce
                             ? code_.is_columnwise
                             : x.combines_neighbours() || uses_element(x.variables(), x.operands));
      code_.placements.push_back(is_scalar ? Placement{} : place(x));
      code_.placements.back().is_per_row = is_per_row;
      code_.body.push_back(std::move(x));
    }
    hoist_addresses();
    return std::move(code_);
  }

 private:
  using Kind = Instruction::Kind;

  bool uses_element(uint64_t variables, std::span<const int> operands) const {
    return has_variable(variables, kElementVariable) ||
           std::ranges::any_of(operands, [&](int k) { return differs_[k]; });
  }

  // Also drops the element from the index of a contiguous access.
  Placement place(Instruction& x) const {
    if (!x.accesses_memory()) return {};
    if (x.kind == Kind::kLoad && !differs_.back()) return {Placement::kPerVector};
    const Expr first = x.index - element_;
    if (stretch_.width == 1 || uses_element(first.variables(), operands_but_stored(x))) return {};
    const bool has_one_guard = !has_variable(variables_of(x.guard), kElementVariable);
    const int aligned = aligned_width(x, first);
    const int widest = kVectorBytes / bytes_of(x.dtype);
    // Two halves take no more instructions than a shift does.
    if (can_shift(x) && (!has_one_guard || 2 * aligned < widest)) {
      x.index = first;
      x.guard = for_any_element(x.guard);
      return {.kind = Placement::kContiguous,
              .width = widest,
              .shifted_within = buffers_[x.buffer].elements};
    }
    if (!has_one_guard) return {};
    x.index = first;
    return {Placement::kContiguous, aligned, false,
            aligned < stretch_.width && aligned == widest && !code_.is_columnwise &&
                can_pair(x, stretch_.width, row_, stretch_.count)};
  }

  int aligned_width(const Instruction& x, const Expr& first) const {
    const Expr offset =
        has_variable(first.variables(), kHeadVariable)
            ? substitute(first, std::array{row_, stretch_.vector, element_, stretch_.aligning_head})
            : first;
    int aligned = std::min(stretch_.width, alignment_of(x, buffers_) / bytes_of(x.dtype));
    while (!exact_div(offset, aligned)) aligned /= 2;
    return aligned;
  }

  bool can_shift(const Instruction& x) const {
    const int bytes = bytes_of(x.dtype);
    return x.kind == Kind::kLoad && x.buffer < std::ssize(buffers_) &&
           stretch_.width * bytes >= kVectorBytes &&
           buffers_[x.buffer].widest_whole_vector() * bytes == kVectorBytes;
  }

  // A guard that holds wherever this one does for some element of the vector.
  Guard for_any_element(const Guard& guard) const {
    Guard loose;
    for (const Expr& condition : guard) {
      for (const Expr& at_best :
           {condition, condition + element_, condition - element_ + (stretch_.width - 1)}) {
        if (!has_variable(at_best.variables(), kElementVariable)) loose.push_back(at_best);
      }
    }
    return loose;
  }

  // What is done once a vector needs its subscripts first.
  void hoist_addresses() {
    for (size_t k = code_.body.size(); k-- > 0;) {
      if (code_.placements[k].kind == Placement::kPerElement) continue;
      for (const int operand : operands_but_stored(code_.body[k])) {
        Placement& placement = code_.placements[operand];
        const bool is_at_hand = code_.body[operand].kind == Kind::kReduce ||
                                (placement.is_per_row && !code_.is_columnwise);
        if (placement.kind == Placement::kPerElement && !is_at_hand) {
          placement.kind = Placement::kPerVector;
        }
      }
    }
  }

  const FlatPart& flat_;
  std::span<const KernelBuffer> buffers_;
  const Stretch& stretch_;
  Expr row_;
  Expr element_;
  VectorCode code_;
  std::vector<bool> differs_;  // For each instruction: between the elements of a vector.
};

Stretch uniform_stretch(int width, const Expr& count, const Expr& start) {
  return {width, count, Expr::variable(kVectorVariable, count), start};
}

// Where the largest tensor has the first element of a row.
Expr start_of_row(const FlatPart& flat) {
  return flat.body[flat.leader].index - Expr::variable(kVectorVariable, flat.row_length);
}

CutRows peel(const FlatPart& flat, std::span<const KernelBuffer> buffers, int width) {
  const Expr& length = flat.row_length;
  const Expr base = start_of_row(flat);
  const Expr head = Expr::variable(kHeadVariable, width);
  const Expr most = floor_div(length, width);
  const Expr aligned_elements = Expr::variable(kCountVariable, most + 1) * width;
  const Expr edge = Expr::variable(kVectorVariable, 2 * width - 2);
  const Expr is_after = min(1, max(0, edge + 1 - head));
  const Stretch aligned{width, floor_div(max(length - head, 0), width),
                        Expr::variable(kVectorVariable, most), head,
                        ceil_div(base, width) * width - base};
  const Stretch edges{1, length - aligned_elements, edge, is_after * aligned_elements};
  return {Vectorizer(flat, buffers, aligned).run(), Vectorizer(flat, buffers, edges).run(),
          mod(base * (width - 1), width)};
}

}  // namespace

int VectorCode::widest(int access) const {
  return std::min(width, kVectorBytes / bytes_of(body[access].dtype));
}

CutRows vectorize(const FlatPart& flat, std::span<const KernelBuffer> buffers, Cut cut) {
  const auto run = [&](const Stretch& stretch) { return Vectorizer(flat, buffers, stretch).run(); };
  if (cut.kind == Cut::Kind::kPeeled) return peel(flat, buffers, cut.width);
  if (cut.kind == Cut::Kind::kAcross) {
    Stretch bands = uniform_stretch(cut.width, flat.row_length, 0);
    bands.is_columnwise = cut.width > 1;
    return {run(bands)};
  }
  const Expr count = floor_div(flat.row_length, cut.width);
  CutRows rows{run(uniform_stretch(cut.width, count, 0))};
  if (const Expr left_over = mod(flat.row_length, cut.width); left_over != 0)
    rows.rest = run(uniform_stretch(1, left_over, count * cut.width));
  return rows;
}

bool can_pair(const Instruction& access, int width, const Expr& row, const Expr& count) {
  const std::optional<Expr> pairs = exact_div(count, 2);
  if (access.kind != Instruction::Kind::kStore || access.is_scatter() || !access.guard.empty() ||
      !pairs) {
    return false;
  }
  const Expr even = Expr::variable(kVectorVariable, *pairs) * 2;
  const auto index_at = [&](const Expr& vector) {
    return substitute(access.index, std::array{row, vector});
  };
  return index_at(even + 1) - index_at(even) == width;
}

bool can_peel(const FlatPart& flat, std::span<const KernelBuffer> buffers) {
  return (start_of_row(flat).variables() & ~(uint64_t{1} << kRowVariable)) == 0 &&
         alignment_of(flat.body[flat.leader], buffers) >= kVectorBytes;
}

int preferred_width(const FlatPart& flat) {
  // What a thread may hold of one tensor, and of all, before it is better to run more threads.
  constexpr int kMaxTensorBytes = 64;
  constexpr int kMaxTotalBytes = 512;
  int narrowest = kVectorBytes;
  int widest = 1;
  int total = 0;
  for (size_t k = 0; k < flat.body.size(); ++k) {
    if (!flat.body[k].accesses_memory()) continue;
    const int bytes = bytes_of(flat.body[k].dtype);
    total += bytes;
    if (!flat.is_full_size[k]) continue;
    narrowest = std::min(narrowest, bytes);
    widest = std::max(widest, bytes);
  }
  int width = std::min(kVectorBytes / narrowest, kMaxTensorBytes / widest);
  while (width > 1 && width * total > kMaxTotalBytes) width /= 2;
  return width;
}

}  // namespace kfuse
