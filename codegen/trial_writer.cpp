#include "codegen/trial_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/plan_tables.h"
#include "codegen/printer.h"
#include "proto/plan_format.h"

namespace kfuse {
namespace {

// Buffer k of the plan is slot k of the arena, as bytes.
void write_arena(const Arena& arena, SizeTable& sizes, v1::Plan& plan) {
  plan.set_workspace_bytes(sizes.size(arena.bytes));
  for (const Arena::Slot& slot : arena.slots) {
    v1::Buffer& buffer = *plan.add_buffers();
    buffer.set_storage(v1::Buffer::WORKSPACE);
    buffer.set_dtype(v1::U8);
    buffer.add_shape(sizes.size(slot.bytes));
    buffer.add_strides(sizes.size(1));
    buffer.set_alignment(1);
    buffer.set_workspace_offset(sizes.size(slot.offset));
  }
}

// The variant that runs at the hints. The plan's last buffer takes the place of the status word.
void write_likely_variant(const LaunchCode& launch, SizeTable& sizes, v1::Plan& plan) {
  const Function& function = *std::ranges::find_if(
      launch.variants, [](const Function& x) { return at_hints(x.guard) >= 0; });
  const int64_t blocks = at_hints(function.blocks);
  if (blocks <= 0) return;
  KernelSource source = print_cuda(draft_cuda(function, launch, {}));
  const auto known = std::ranges::find(plan.kernels(), source.name, &v1::Kernel::name);
  v1::Launch& message = *plan.add_steps()->mutable_launch();
  message.set_kernel(known - plan.kernels().begin());
  if (known == plan.kernels().end()) {
    v1::Kernel& kernel = *plan.add_kernels();
    kernel.set_name(std::move(source.name));
    kernel.set_source(std::move(source.text));
  }
  message.set_blocks(sizes.size(blocks));
  message.set_threads(function.threads);
  message.set_shared_bytes(function.dynamic_shared_bytes);
  for (const LaunchCode::Use& use : launch.buffers) message.add_arguments()->set_buffer(use.buffer);
  for (const Expr& symbol : function.symbols)
    message.add_arguments()->set_size(sizes.size(at_hints(symbol)));
  if (function.checks_subscripts) message.add_arguments()->set_buffer(plan.buffers_size() - 1);
}

}  // namespace

v1::Plan write_trial(const KernelCode& candidate, Arena arena, int arch) {
  for (const Type& scratch : candidate.scratch)
    arena.add(at_hints(volume(scratch.shape) * bytes_of(scratch.dtype)));
  arena.add(sizeof(uint32_t));
  v1::Plan plan;
  plan.set_format_version(kPlanFormatVersion);
  plan.set_arch(fmt::format("sm_{}", arch));
  SizeTable sizes(*plan.mutable_sizes());
  write_arena(arena, sizes, plan);
  for (const LaunchCode& launch : candidate.launches) write_likely_variant(launch, sizes, plan);
  return plan;
}

}  // namespace kfuse
