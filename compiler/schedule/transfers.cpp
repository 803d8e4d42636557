#include "compiler/schedule/transfers.h"

namespace kfuse {
namespace {

std::optional<Transfer::Fill> as_repeating_bits(Scalar value) {
  for (const int width : {1, 2, 4}) {
    const int bits = 8 * width;
    const uint64_t pattern = value.bits() & ((uint64_t{1} << bits) - 1);
    uint64_t repeated = 0;
    for (int byte = 0; byte < bytes_of(value.dtype()); byte += width) {
      repeated = repeated << bits | pattern;
    }
    if (repeated == value.bits()) return Transfer::Fill{static_cast<uint32_t>(pattern), width};
  }
  return std::nullopt;
}

bool is_bit_cast(const Instruction& x) {
  return x.kind == Instruction::Kind::kApply && x.primitive == Primitive::kBitCast;
}

// A store writes all the elements of its buffer, so its own index needs no look.
std::optional<Transfer> as_transfer(const Instruction& store, const Part& part,
                                    std::span<const KernelBuffer> buffers) {
  if (!buffers[store.buffer].is_dense) return std::nullopt;
  int source = store.operands[0];
  while (is_bit_cast(part.body[source])) source = part.body[source].operands[0];
  const Instruction& value = part.body[source];
  const NodeId destination = buffers[store.buffer].node;
  const Expr bytes = volume(part.loops.extents) * bytes_of(store.dtype);
  if (value.kind == Instruction::Kind::kConstant) {
    const std::optional<Transfer::Fill> fill = as_repeating_bits(value.constant);
    return fill ? std::optional(Transfer{destination, bytes, *fill}) : std::nullopt;
  }
  const Expr shift = value.index - store.index;
  if (shift.variables() != 0) return std::nullopt;
  return Transfer{destination, bytes,
                  Transfer::Copy{buffers[value.buffer].node, shift * bytes_of(store.dtype)}};
}

}  // namespace

std::optional<std::vector<Transfer>> as_transfers(const Kernel& kernel) {
  std::vector<Transfer> transfers;
  for (const Part& part : kernel.parts) {
    for (const Instruction& instruction : part.body) {
      if (instruction.kind == Instruction::Kind::kConstant || is_bit_cast(instruction)) continue;
      if (!instruction.accesses_memory() || instruction.is_scatter() || !instruction.guard.empty())
        return std::nullopt;
      if (instruction.kind == Instruction::Kind::kLoad) continue;
      std::optional<Transfer> transfer = as_transfer(instruction, part, kernel.buffers);
      if (!transfer) return std::nullopt;
      transfers.push_back(*std::move(transfer));
    }
  }
  return transfers;
}

}  // namespace kfuse
