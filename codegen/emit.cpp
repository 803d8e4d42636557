#include "codegen/emit.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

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

std::string pointer_type(const KernelBuffer& buffer) {
  return fmt::format("{}{}*", buffer.is_written ? "" : "const ", name_of(buffer.dtype));
}

// A twin finds its buffers by bisection. These are the assignments of twin `first` and the next.
std::string choose_among(std::span<const std::string> assignments, size_t first = 0) {
  if (assignments.size() == 1) return assignments[0];
  const size_t half = assignments.size() / 2;
  return fill_template("parts", {{"position", "twin"},
                                 {"middle", fmt::to_string(first + half)},
                                 {"earlier", choose_among(assignments.first(half), first)},
                                 {"later", choose_among(assignments.subspan(half), first + half)}});
}

std::string write_twins(const ScheduledPart& part, std::span<const KernelBuffer> buffers,
                        const Names& names, const std::string& block) {
  Names own = names;
  std::string pointers;
  std::vector<std::string> assignments(part.twins.size() + 1);
  for (const int k : std::views::keys(part.twins[0])) {
    const auto shares_it = [&](const std::map<int, int>& twin) { return twin.at(k) == k; };
    if (std::ranges::all_of(part.twins, shares_it)) continue;
    own.name_buffer(k, fmt::format("own{}", k));
    add_line(pointers, "{} own{};", pointer_type(buffers[k]), k);
    for (size_t twin = 0; twin < assignments.size(); ++twin) {
      add_line(assignments[twin], "own{} = {};", k,
               names.buffer(twin == 0 ? k : part.twins[twin - 1].at(k)));
    }
  }
  return fill_template("twins", {{"block", block},
                                 {"blocks", names.index(part.blocks)},
                                 {"pointers", pointers},
                                 {"choice", choose_among(assignments)},
                                 {"body", write_part(part, own)}});
}

// A block finds its part by bisection. These parts begin at block `first`.
std::string write_parts(std::span<const ScheduledPart> parts, std::span<const KernelBuffer> buffers,
                        const Names& names, const Expr& first = 0) {
  if (parts.size() == 1) {
    const std::string block =
        first == 0 ? "blockIdx.x" : fmt::format("Index(blockIdx.x) - ({})", names.index(first));
    if (!parts[0].twins.empty()) return write_twins(parts[0], buffers, names, block);
    return fmt::format("const Index block = {};\n{}", block, write_part(parts[0], names));
  }
  const auto earlier = parts.first(parts.size() / 2);
  Expr middle = first;
  for (const ScheduledPart& part : earlier) middle += part.blocks_with_twins();
  return fill_template(
      "parts", {{"position", "Index(blockIdx.x)"},
                {"middle", names.index(middle)},
                {"earlier", write_parts(earlier, buffers, names, first)},
                {"later", write_parts(parts.subspan(earlier.size()), buffers, names, middle)}});
}

std::string write_parameters(const ScheduledKernel& kernel, const Names& names) {
  std::vector<std::string> parameters;
  parameters.reserve(kernel.buffers.size() + kernel.symbols.size() + 1);
  for (int k = 0; k < std::ssize(kernel.buffers); ++k) {
    if (kernel.buffers[k].overwritten_by) continue;
    parameters.push_back(
        fmt::format("{} __restrict__ {}", pointer_type(kernel.buffers[k]), names.buffer(k)));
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
      write_parts(kernel.parts, kernel.buffers, names);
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
