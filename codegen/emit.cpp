#include "codegen/emit.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "codegen/pointwise_writer.h"
#include "codegen/sources.h"
#include "codegen/sweep_writer.h"
#include "support/digest.h"
#include "support/overloaded.h"

namespace kfuse {
namespace {

bool is_by_rows(const ScheduledPart& part) {
  return std::holds_alternative<RowSchedule>(part.schedule);
}

std::string write_part(const ScheduledPart& part, const Names& names) {
  return std::visit(
      Overloaded{[&](const PointwiseSchedule&) { return write_pointwise(part, names); },
                 [&](const TileSchedule&) { return write_tiles(part, names); },
                 [&](const RowSchedule&) { return write_rows(part, names); }},
      part.schedule);
}

// A block finds its part by bisection. These parts begin at block `first`.
std::string write_parts(std::span<const ScheduledPart> parts, const Names& names,
                        const Expr& first = 0) {
  if (parts.size() == 1) {
    const std::string block =
        first == 0 ? "blockIdx.x" : fmt::format("Index(blockIdx.x) - ({})", names.index(first));
    return fmt::format("const Index block = {};\n{}", block, write_part(parts[0], names));
  }
  const auto earlier = parts.first(parts.size() / 2);
  Expr middle = first;
  for (const ScheduledPart& part : earlier) middle += part.blocks;
  return fill_template("parts",
                       {{"middle", names.index(middle)},
                        {"earlier", write_parts(earlier, names, first)},
                        {"later", write_parts(parts.subspan(earlier.size()), names, middle)}});
}

std::string write_parameters(const ScheduledKernel& kernel, const Names& names) {
  std::vector<std::string> parameters;
  parameters.reserve(kernel.buffers.size() + kernel.symbols.size() + 1);
  for (int k = 0; k < std::ssize(kernel.buffers); ++k) {
    parameters.push_back(fmt::format("{}{}* __restrict__ {}",
                                     kernel.buffers[k].is_written ? "" : "const ",
                                     name_of(kernel.buffers[k].dtype), names.buffer(k)));
  }
  for (size_t k = 0; k < kernel.symbols.size(); ++k)
    parameters.push_back(fmt::format("i64 symbol{}", k));
  if (kernel.checks_subscripts) parameters.emplace_back("u32* status");
  return fmt::format("{}", fmt::join(parameters, ",\n"));
}

// The costliest few of the kernel's primitives, in the order in which they first run.
std::string summarise(std::span<const ScheduledPart> parts) {
  using enum Instruction::Kind;
  constexpr size_t kMaxNamed = 4;
  std::vector<Primitive> primitives;
  for (const ScheduledPart& part : parts) {
    for (const Instruction& x : part.vectors.body) {
      const bool computes = x.kind == kApply || x.kind == kReduce || x.kind == kScan;
      if (computes && std::ranges::count(primitives, x.primitive) == 0) {
        primitives.push_back(x.primitive);
      }
    }
  }
  while (primitives.size() > kMaxNamed) {
    primitives.erase(
        std::ranges::min_element(primitives, {}, [](Primitive p) { return info(p).cost; }));
  }
  std::string summary;
  for (const Primitive primitive : primitives) summary += fmt::format("_{}", info(primitive).name);
  return summary;
}

}  // namespace

KernelSource emit_cuda(const ScheduledKernel& kernel) {
  const Names names(kernel.buffers, kernel.symbols);
  const std::string body =
      (kernel.checks_subscripts ? "SubscriptChecker checked_subscript{status};\n" : "") +
      write_parts(kernel.parts, names);
  const std::string parameters = write_parameters(kernel, names);
  std::string symbols;
  for (size_t k = 0; k < kernel.symbols.size(); ++k) {
    symbols += fmt::format("const Index s{0} = symbol{0};\n", k);
  }
  const bool needs_registers = std::ranges::any_of(kernel.parts, &ScheduledPart::needs_registers);
  std::string attributes =
      fmt::format("__launch_bounds__({}{})", kernel.threads(), needs_registers ? ", 1" : "");
  if (const int blocks = kernel.cluster_blocks(); blocks > 1) {
    attributes += fmt::format(" __cluster_dims__({}, 1, 1)", blocks);
  }
  const std::string unnamed =
      fill_template("module", {{"index_type", kernel.has_64_bit_indices ? "long long" : "int"},
                               {"helpers", helpers_for(parameters + "\n" + body)},
                               {"attributes", attributes},
                               {"parameters", parameters},
                               {"symbols", symbols},
                               {"body", body}});
  const std::string name =
      fmt::format("kfuse_{}{}_{}", std::ranges::any_of(kernel.parts, is_by_rows) ? "reduce" : "map",
                  summarise(kernel.parts), sha256(unnamed).hex().substr(0, 16));
  return {name, absl::StrReplaceAll(unnamed, {{"{{name}}", name}})};
}

}  // namespace kfuse
