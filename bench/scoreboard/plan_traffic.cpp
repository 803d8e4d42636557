// Prints the bytes that the steps of a saved plan move, by the rule of traffic.py. What a kernel
// touches of each buffer is scaled up from a sample of its blocks, which the simulator runs on
// zeros.

#include <sys/mman.h>

#include <cstdio>

#include "clients/runtime/binding.h"
#include "clients/sim/simulator.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse::runtime {
namespace {

constexpr uint64_t kSampledBlocks = 64;

class TrafficCounter {
 public:
  TrafficCounter(const Plan& plan, Binding binding) : plan_(plan), binding_(std::move(binding)) {}

  absl::StatusOr<int64_t> bytes_of(const Choice& choice) {
    for (const Choice::Variant& variant : choice.variants) {
      if (binding_.sizes[variant.guard] >= 0) return bytes_of(variant.launch);
    }
    return bytes_of(choice.otherwise);
  }

  absl::StatusOr<int64_t> bytes_of(const Launch& launch) {
    // Layers repeat their launches.
    std::vector<int64_t> key = {launch.kernel, binding_.sizes[launch.blocks]};
    for (const auto [kind, id] : launch.arguments) {
      if (kind == Launch::Argument::Kind::kSize) key.push_back(binding_.sizes[id]);
    }
    if (!sampled_.contains(key)) {
      KFUSE_ASSIGN_OR_RETURN(sampled_[key], sample(launch));
    }
    return sampled_[key];
  }

  absl::StatusOr<int64_t> bytes_of(const Memset& fill) {
    return binding_.sizes[fill.count] * fill.pattern_bytes;
  }
  absl::StatusOr<int64_t> bytes_of(const Memcpy& copy) { return 2 * binding_.sizes[copy.bytes]; }
  absl::StatusOr<int64_t> bytes_of(const External&) { return 0; }
  absl::StatusOr<int64_t> bytes_of(const MatrixProduct& product) {
    return window_bytes(product.left) + window_bytes(product.right) + buffer_bytes(product.result);
  }
  absl::StatusOr<int64_t> bytes_of(const Host&) {
    return unimplemented("the bytes of a host step are not counted");
  }

 private:
  // Without gaps and repeats.
  int64_t window_bytes(const Window& window) const {
    int64_t bytes = kfuse::bytes_of(plan_.buffers[window.buffer].dtype);
    for (size_t axis = 0; axis < window.shape.size(); ++axis) {
      if (binding_.sizes[window.strides[axis]] != 0) bytes *= binding_.sizes[window.shape[axis]];
    }
    return bytes;
  }

  int64_t buffer_bytes(BufferId id) const {
    return window_bytes({id, 0, plan_.buffers[id].shape, plan_.buffers[id].strides});
  }

  absl::StatusOr<int64_t> sample(const Launch& launch) {
    const auto blocks = static_cast<uint32_t>(binding_.sizes[launch.blocks]);
    if (blocks == 0) return 0;
    sim::Memory memory;
    std::vector<uint64_t> words;
    for (const auto [kind, id] : launch.arguments) {
      if (kind == Launch::Argument::Kind::kSize) {
        words.push_back(binding_.sizes[id]);
        continue;
      }
      // Pages that are not touched cost nothing, and the rest go with the process.
      const bool is_buffer = kind == Launch::Argument::Kind::kBuffer;
      const size_t bytes = is_buffer ? binding_.layouts[id].bytes : sizeof(uint32_t);
      void* const zeros = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (zeros == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a buffer");
      KFUSE_ASSIGN_OR_RETURN(words.emplace_back(),
                             memory.map(is_buffer ? fmt::to_string(id) : "status", zeros, bytes,
                                        sim::Access::kInitialized));
    }
    std::vector<const void*> parameters;
    parameters.reserve(words.size());
    for (const uint64_t& word : words) parameters.push_back(&word);
    const Kernel& kernel = plan_.kernels[launch.kernel];
    KFUSE_ASSIGN_OR_RETURN(const sim::Module module, sim::Module::parse(kernel.ptx));
    KFUSE_ASSIGN_OR_RETURN(
        sim::Counters counters,
        module.launch(kernel.name, {{blocks}, {launch.threads}, launch.shared_bytes}, parameters,
                      memory, {.sample_blocks = kSampledBlocks}));

    int64_t total = 0;
    for (const auto [kind, id] : launch.arguments) {
      if (kind != Launch::Argument::Kind::kBuffer) continue;
      const sim::Traffic& traffic = counters.buffers[fmt::to_string(id)];
      for (const uint64_t seen : {traffic.read.bytes, traffic.written.bytes}) {
        const auto scaled = static_cast<int64_t>(seen * blocks / counters.blocks);
        // A sample is too coarse to tell most of a buffer from all of it.
        total += 2 * scaled > buffer_bytes(id) && counters.blocks < blocks
                     ? buffer_bytes(id)
                     : std::min(scaled, buffer_bytes(id));
      }
    }
    return total;
  }

  const Plan& plan_;
  Binding binding_;
  std::map<std::vector<int64_t>, int64_t> sampled_;
};

absl::Status print_traffic(std::span<char*> arguments) {
  if (arguments.empty()) return invalid_argument("usage: bench_plan_traffic PLAN [SYMBOL...]");
  KFUSE_ASSIGN_OR_RETURN(const std::string saved, read_file(arguments[0]));
  KFUSE_ASSIGN_OR_RETURN(const auto plan, Plan::open(saved));
  std::vector<int64_t> symbols;
  for (const char* text : arguments.subspan(1)) symbols.push_back(std::stoll(text));
  KFUSE_ASSIGN_OR_RETURN(Binding binding, bind_symbols(*plan, symbols));
  TrafficCounter counter(*plan, std::move(binding));
  int64_t total = 0;
  for (const Step& step : plan->steps) {
    KFUSE_ASSIGN_OR_RETURN(
        const int64_t bytes,
        std::visit([&](const auto& action) { return counter.bytes_of(action); }, step.action));
    total += bytes;
  }
  fmt::print("{}\n", total);
  return absl::OkStatus();
}

}  // namespace
}  // namespace kfuse::runtime

int main(int argc, char** argv) try {
  const absl::Status status = kfuse::runtime::print_traffic({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", kfuse::message_of(status));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
