#include "server/translation/launch_writer.h"

namespace kfuse {
namespace {

void write_variant(const ScheduledKernel& kernel, PlanTables& tables, v1::Launch& launch) {
  launch.set_kernel(tables.kernel(emit_cuda(kernel)));
  launch.set_blocks(tables.size(kernel.blocks()));
  launch.set_threads(kernel.threads());
  launch.set_shared_bytes(kernel.dynamic_shared_bytes());
  for (const KernelBuffer& argument : kernel.buffers) {
    if (!argument.overwritten_by) launch.add_arguments()->set_buffer(tables.buffer(argument.node));
  }
  for (const Expr& symbol : kernel.symbols) launch.add_arguments()->set_size(tables.size(symbol));
  if (kernel.checks_subscripts) launch.add_arguments()->set_status(true);
}

}  // namespace

void write_launch(const Launch& launch, PlanTables& tables, v1::Step& step) {
  for (const ScheduledKernel& kernel :
       std::span(launch.variants).first(launch.variants.size() - 1)) {
    v1::Choice::Variant& variant = *step.mutable_choice()->add_variants();
    variant.set_guard(tables.size(kernel.guard));
    write_variant(kernel, tables, *variant.mutable_launch());
  }
  write_variant(
      launch.variants.back(), tables,
      step.has_choice() ? *step.mutable_choice()->mutable_otherwise() : *step.mutable_launch());
}

}  // namespace kfuse
