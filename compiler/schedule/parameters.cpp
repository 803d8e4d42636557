#include "compiler/schedule/parameters.h"

#include <algorithm>
#include <map>

#include "compiler/ir/saturating.h"
#include "support/overloaded.h"

namespace kfuse {
namespace {

struct Expressions {
  // All that the generated code computes.
  std::vector<Expr> indices;
  // The symbols that it takes as values.
  std::vector<Expr> values;
};

Expressions expressions_of(const ScheduledKernel& kernel) {
  std::vector<Expr> exprs;
  std::vector<Expr> values;
  const auto add_code = [&](const VectorCode& code) {
    exprs.push_back(code.count);
    for (const Instruction& instruction : code.body) {
      (instruction.is_symbol() ? values : exprs).push_back(instruction.index);
      exprs.insert(exprs.end(), instruction.guard.begin(), instruction.guard.end());
    }
  };
  for (const ScheduledPart& part : kernel.parts) {
    add_code(part.vectors);
    if (part.rest) add_code(*part.rest);
    const auto add_rows = [&](const RowSchedule& rows) {
      exprs.push_back(rows.row_count);
      exprs.push_back(rows.head.value_or(0));
      // How far the last run of a streamed row steps.
      exprs.push_back(part.vectors.count + (kRunVectors + 1) * rows.lanes * rows.blocks_per_row);
      if (rows.partials > 0) exprs.push_back(rows.row_count * rows.partials * part.vectors.width);
    };
    const auto add_tiles = [&](const TileSchedule& tiles) {
      exprs.insert(exprs.end(), {tiles.row_count, tiles.row_length});
      add_code(tiles.crossing);
    };
    std::visit(Overloaded{[](const PointwiseSchedule&) {}, add_tiles, add_rows}, part.schedule);
  }
  if (kernel.parts.size() > 1 || !kernel.parts[0].twins.empty()) exprs.push_back(kernel.blocks());
  return {std::move(exprs), std::move(values)};
}

// Whether the sum fits however its terms are grouped, with room for the threads past its end.
bool fits_32_bits(const Expr& sum) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - (int64_t{1} << 20);
  int64_t bound = std::abs(saturated(sum.constant_term()));
  for (const Term& term : sum.terms()) {
    int64_t product = std::abs(term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      product =
          saturating_mul(product, std::max({-factor->range.min, factor->range.max, int64_t{1}}));
    }
    bound = saturating_add(bound, product);
  }
  return bound < kLimit;
}

// Calls `visit` with each instruction that reads or writes a buffer when the part runs, and
// whether it writes.
template <typename Visit>
void for_each_access(const ScheduledPart& part, const Visit& visit) {
  const auto* rows = std::get_if<RowSchedule>(&part.schedule);
  const auto visit_all = [&](std::span<const int> instructions, bool is_last_sweep) {
    for (const int k : instructions) {
      const Instruction& x = part.vectors.body[k];
      if (x.accesses_memory()) visit(x, x.kind == Instruction::Kind::kStore);
      if (x.kind == Instruction::Kind::kReduce && rows->partials > 0) visit(x, is_last_sweep);
    }
  };
  for (const Sweep& sweep : part.sweeps.list) {
    visit_all(sweep.before, false);
    visit_all(sweep.along, &sweep == &part.sweeps.list.back());
  }
  visit_all(part.sweeps.after_rows, false);
}

void renumber_buffers(ScheduledPart& part, std::span<const int> numbers) {
  for (std::map<int, int>& twin : part.twins) {
    const std::map<int, int> old = std::exchange(twin, {});
    for_each_access(part, [&](const Instruction& access, bool) {
      twin[numbers[access.buffer]] = numbers[old.at(access.buffer)];
    });
  }
  auto* tiles = std::get_if<TileSchedule>(&part.schedule);
  for (VectorCode* code :
       {&part.vectors, part.rest ? &*part.rest : nullptr, tiles ? &tiles->crossing : nullptr}) {
    if (code == nullptr) continue;
    for (Instruction& x : code->body) x.buffer = numbers[x.buffer];
  }
}

void choose_index_parameters(ScheduledKernel& kernel) {
  std::map<int, Expr> symbols;
  bool fits = true;
  const auto [indices, values] = expressions_of(kernel);
  for (const Expr& value : values) symbols.emplace(value.as_atom()->id, value);
  for (const Expr& expr : indices) {
    fits &= fits_32_bits(expr);
    for_each_atom(expr, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::kSymbol) symbols.emplace(atom.id, Expr::atom(atom));
      fits &= fits_32_bits(atom.left) && fits_32_bits(atom.right);
    });
  }
  for (const auto& [id, symbol] : symbols) kernel.symbols.push_back(symbol);
  kernel.has_64_bit_indices = !fits;
}

}  // namespace

void choose_parameters(std::span<ScheduledKernel> variants, std::vector<KernelBuffer> buffers) {
  std::vector<bool> is_used(buffers.size());
  for (const ScheduledKernel& kernel : variants) {
    for (const ScheduledPart& part : kernel.parts) {
      for_each_access(part, [&](const Instruction& access, bool writes) {
        is_used[access.buffer] = true;
        for (const std::map<int, int>& twin : part.twins) is_used[twin.at(access.buffer)] = true;
        buffers[access.buffer].is_written = writes;
      });
    }
  }
  std::vector<KernelBuffer> used;
  std::vector<int> numbers(buffers.size());
  for (size_t k = 0; k < buffers.size(); ++k) {
    if (!is_used[k]) continue;
    numbers[k] = static_cast<int>(used.size());
    used.push_back(buffers[k]);
  }
  for (ScheduledKernel& kernel : variants) {
    kernel.buffers = used;
    for (ScheduledPart& part : kernel.parts) {
      renumber_buffers(part, numbers);
      kernel.checks_subscripts |=
          std::ranges::count(part.vectors.body, Instruction::Kind::kSubscript, &Instruction::kind) >
          0;
    }
    choose_index_parameters(kernel);
  }
}

}  // namespace kfuse
