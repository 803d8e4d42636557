#include "compiler/schedule/patch_shapes.h"

#include <algorithm>
#include <numeric>

#include "compiler/schedule/limits.h"
#include "compiler/schedule/loop_facts.h"
#include "compiler/schedule/parts.h"

namespace kfuse {
namespace {

using enum Instruction::Kind;

// A 7 by 7 window. A longer row has enough for a team to share.
constexpr int kMaxUnrolledRow = 49;
// Before the copies are simplified, which mostly leaves under half.
constexpr int kMaxUnrolledInstructions = 4096;
constexpr int kMaxPeriod = 4;
constexpr int kSharingRows = 4;

bool can_unroll(const Part& part) {
  const int64_t length = part.loops.row_length().constant().value_or(0);
  return length >= 1 && length <= kMaxUnrolledRow &&
         std::ranges::none_of(part.body, [](const Instruction& x) {
           return x.combines_neighbours() || x.kind == kReduceRows || x.is_scatter() ||
                  x.accumulation != Instruction::Accumulation::kCombined;
         });
}

class ShapeFinder {
 public:
  explicit ShapeFinder(const Form& form)
      : part_(form.part()),
        buffers_(form.buffers()),
        dependences_(find_dependences(part_)),
        shape_(part_.loops.extents.size(), 1) {
    for (int loop = 0; loop < std::ssize(shape_); ++loop) {
      if (part_.loops.is_reduced(loop))
        shape_[loop] = static_cast<int>(part_.loops.extents[loop].constant_term());
    }
  }

  // The stores come first, since a sector that is written in part costs the most.
  std::vector<PatchShape> run(bool has_broadcasts) && {
    if (!fits(shape_)) return {};
    std::vector<PatchShape> shapes;
    const auto offer = [&] {
      const bool is_one_element = std::ranges::count(shape_, 1) == std::ssize(shape_);
      if (!is_one_element && (shapes.empty() || shapes.back() != shape_)) shapes.push_back(shape_);
    };
    for (const Instruction::Kind kind : {kStore, kLoad}) {
      for (size_t k = 0; k < part_.body.size(); ++k) {
        const bool is_large = (dependences_[k] | part_.loops.reduced) == all_loops_of(part_);
        if (part_.body[k].kind == kind && is_large) cover_a_vector(part_.body[k]);
      }
      offer();
    }
    for (const Instruction& x : part_.body) cover_periods(x.index);
    offer();
    for (size_t k = 0; k < part_.body.size(); ++k) {
      if (part_.body[k].kind == kLoad && dependences_[k] == all_loops_of(part_))
        cover_stretched_vector(part_.body[k]);
    }
    if (has_broadcasts) share_broadcasts();
    offer();
    return shapes;
  }

 private:
  // Goes outward through the loops along which the access is contiguous.
  void cover_a_vector(const Instruction& access) {
    const Strides strides = typical_strides(access.index, shape_.size());
    const int vector = buffers_[access.buffer].widest_vector();
    for (int run = 1; run % vector != 0;) {
      const auto loop = static_cast<int>(std::ranges::find(strides, run) - strides.begin());
      if (loop == std::ssize(strides)) return;
      const Expr& extent = part_.loops.extents[loop];
      const int wanted = vector / std::gcd(vector, run);
      const bool is_short = extent.constant() && extent.constant() < 2 * wanted;
      int factor =
          is_short ? static_cast<int>(extent.constant_term()) : dividing_width(extent, wanted);
      while (!grow(loop, factor)) factor = factor % 2 == 0 ? factor / 2 : 1;
      if (extent != shape_[loop] || shape_[loop] == 1) return;
      run *= shape_[loop];
    }
  }

  // An index that divides a loop's variable, as the gradient of a strided window does, is the same
  // for several iterations.
  void cover_periods(const Expr& index) {
    for_each_atom(index, [&](const Atom& atom) {
      const bool divides = atom.kind == Atom::Kind::kFloorDiv || atom.kind == Atom::Kind::kMod;
      const int64_t period = divides ? atom.right.constant().value_or(0) : 0;
      for (int loop = 0; period > 1 && period <= kMaxPeriod && loop < std::ssize(shape_); ++loop) {
        if (has_variable(atom.left.variables(), loop)) grow(loop, static_cast<int>(period));
      }
    });
  }

  // A load that moves by less than an element an iteration, as in upsampling, needs more of them.
  void cover_stretched_vector(const Instruction& load) {
    const int vector = buffers_[load.buffer].widest_vector();
    for (int loop = 0; loop < std::ssize(shape_); ++loop) {
      std::array<int64_t, 64> at{};
      at[loop] = shape_[loop];
      const int64_t start = estimate_index(load.index, at);
      at[loop] *= 2;
      const int64_t covered = estimate_index(load.index, at) - start;
      if (2 * covered == vector && covered < shape_[loop]) grow(loop, 2 * shape_[loop]);
    }
  }

  // Takes a few iterations of a loop along which only the large tensors differ.
  void share_broadcasts() {
    uint64_t taken = part_.loops.reduced;
    for (size_t k = 0; k < part_.body.size(); ++k) {
      if (part_.body[k].kind == kLoad && dependences_[k] != all_loops_of(part_))
        taken |= dependences_[k];
    }
    for (int loop = static_cast<int>(shape_.size()); loop-- > 0;) {
      if (!has_variable(taken, loop) && grow(loop, kSharingRows)) return;
    }
  }

  // Makes the loop's factor a multiple of this one, if it can.
  bool grow(int loop, int factor) {
    if (factor <= 1 || shape_[loop] % factor == 0) return true;
    PatchShape grown = shape_;
    grown[loop] = std::lcm(grown[loop], factor);
    if (!exact_div(part_.loops.extents[loop], grown[loop]) || !fits(grown)) return false;
    shape_ = std::move(grown);
    return true;
  }

  bool fits(const PatchShape& shape) const {
    int64_t instructions = 0;
    int64_t subscripts = 0;
    for (size_t k = 0; k < part_.body.size(); ++k) {
      const Instruction& x = part_.body[k];
      const uint64_t loops = dependences_[k] | (x.kind == kReduce ? part_.loops.reduced : 0);
      int64_t copies = 1;
      for (int loop = 0; loop < std::ssize(shape); ++loop)
        copies *= has_variable(loops, loop) ? shape[loop] : 1;
      instructions += copies;
      subscripts += x.kind == kSubscript ? copies : 0;
    }
    return instructions <= kMaxUnrolledInstructions && subscripts <= kMaxSubscripts;
  }

  const Part& part_;
  std::span<const KernelBuffer> buffers_;
  std::vector<uint64_t> dependences_;
  PatchShape shape_;
};

}  // namespace

std::vector<PatchShape> find_patch_shapes(const Form& form) {
  if (!can_unroll(form.part())) return {};
  return ShapeFinder(form).run(mostly_loads_broadcasts(form));
}

bool mostly_loads_broadcasts(const Form& form) {
  const FlatPart& flat = form.flat();
  int balance = 0;
  for (size_t k = 0; k < flat.body.size(); ++k) {
    const Instruction& x = flat.body[k];
    if (flat.is_full_size[k]) {
      balance -= bytes_of(x.dtype);
    } else if (x.kind == kLoad && typical_strides(x.index, 2)[kVectorVariable] == 1) {
      balance += bytes_of(x.dtype);
    }
  }
  return is_pointwise(form.part()) && balance > 0;
}

}  // namespace kfuse
