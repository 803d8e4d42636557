#include "clients/sim/simulator.h"

#include "clients/sim/launch.h"
#include "clients/sim/loader.h"
#include "clients/sim/parser.h"
#include "support/status.h"

namespace kfuse::sim {
namespace {

absl::StatusOr<const Kernel*> find_kernel(const Program& program, std::string_view name) {
  const auto found = program.kernels.find(name);
  if (found == program.kernels.end()) return not_found("the PTX has no kernel {}", quote(name));
  return &found->second;
}

}  // namespace

Transfers& Transfers::operator+=(const Transfers& other) {
  bytes += other.bytes;
  sectors += other.sectors;
  for (size_t i = 0; i < accesses.size(); ++i) accesses[i] += other.accesses[i];
  return *this;
}

Counters& Counters::operator+=(const Counters& other) {
  blocks += other.blocks;
  warp_instructions += other.warp_instructions;
  thread_instructions += other.thread_instructions;
  bank_conflicts += other.bank_conflicts;
  for (const auto& [name, traffic] : other.buffers) {
    Traffic& total = buffers[name];
    total.read += traffic.read;
    total.written += traffic.written;
  }
  return *this;
}

absl::StatusOr<Module> Module::parse(std::string_view ptx) {
  KFUSE_ASSIGN_OR_RETURN(const SourceFile file, parse_ptx(ptx));
  KFUSE_ASSIGN_OR_RETURN(Program program, load_program(file));
  return Module(std::make_shared<const Program>(std::move(program)));
}

absl::StatusOr<std::vector<size_t>> Module::parameter_sizes(std::string_view kernel) const {
  KFUSE_ASSIGN_OR_RETURN(const Kernel* const found, find_kernel(*program_, kernel));
  std::vector<size_t> sizes(found->parameter_count);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = found->variables[i].size;
  return sizes;
}

absl::StatusOr<Counters> Module::launch(std::string_view kernel, const LaunchShape& shape,
                                        std::span<const void* const> parameters, Memory& memory,
                                        const LaunchOptions& options) const {
  KFUSE_ASSIGN_OR_RETURN(const Kernel* const found, find_kernel(*program_, kernel));
  return run_kernel(*found, shape, parameters, *memory.space_, options);
}

}  // namespace kfuse::sim
