#include "server/kernel_compiler.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>
#include <vector>

#include "cache/entry_keys.h"
#include "kfuse/v1/plan.pb.h"
#include "server/jobs.h"
#include "server/source_hash.h"
#include "support/digest.h"
#include "support/status.h"

namespace kfuse {
namespace {

struct Binaries {
  CachedBytes entry;
  bool was_compiled = false;
};

absl::Status merge_entry(const CachedBytes& entry, v1::Kernel& kernel) {
  if (kernel.MergeFromString(*entry)) return absl::OkStatus();
  return internal_error("kernel {}: its binaries are malformed", kernel.name());
}

// The source is the compiler's work, so NVRTC's refusal is not the caller's fault.
absl::Status kernel_failure(const absl::Status& error, const v1::Kernel& kernel) {
  if (absl::IsCancelled(error)) return error;
  return with_context(absl::IsInvalidArgument(error) ? absl::InternalError(error.message()) : error,
                      "kernel " + kernel.name());
}

}  // namespace

std::string entry_of_kernel(std::string_view name_space, const std::string& source,
                            const Toolchain& toolchain) {
  DigestBuilder hash;
  hash.add(source).add(toolchain.arch).add(toolchain.nvrtc).add(nvrtc_source_hash());
  return kernel_entry(name_space, hash.finish().hex());
}

// The lease is taken only when a worker is free, so replicas that have the same plan to make divide
// its kernels between them. A holder stores its entry before it lets go, and the next looks for the
// entry after it has claimed, so none compiles what another has finished.
class KernelCompiler::KernelJob final : public Job, public Outcome<Binaries> {
 public:
  using Clock = std::chrono::steady_clock;

  KernelJob(KernelCompiler& compiler, std::string key, worker::Request request,
            Clock::duration patience)
      : compiler_(compiler),
        key_(std::move(key)),
        request_(std::move(request)),
        patience_(patience) {}
  KernelJob(const KernelJob&) = delete;
  ~KernelJob() override { release(); }

  Turn take_turn() override {
    if (!first_turn_) first_turn_ = Clock::now();
    if (!claim() && Clock::now() - *first_turn_ < patience_) return Turn::kLater;
    CachedBytes entry = compiler_.cache_.get(key_);
    if (entry == nullptr) return Turn::kRun;
    set(Binaries{std::move(entry)});
    release();
    return Turn::kNeedless;
  }

  worker::Request take_request() override { return std::move(request_); }

  void tick() override {
    if (claimed_ && Clock::now() - *claimed_ > compiler_.leases_->term() / 4) claim();
  }

  void finish(absl::StatusOr<worker::Answer> answer) override {
    if (answer.ok()) {
      ++compiler_.compiles_;
      const auto entry =
          std::make_shared<const std::string>(std::move(*answer->mutable_binaries()));
      compiler_.cache_.put(key_, entry);
      set(Binaries{entry, true});
    } else {
      set(answer.status());
    }
    release();
  }

 private:
  bool claim() {
    if (compiler_.leases_ == nullptr) return true;
    claimed_ = compiler_.leases_->claim(key_) ? std::optional(Clock::now()) : std::nullopt;
    return claimed_.has_value();
  }

  void release() {
    if (std::exchange(claimed_, std::nullopt)) compiler_.leases_->release(key_);
  }

  KernelCompiler& compiler_;
  const std::string key_;
  worker::Request request_;
  // A lease that is held for longer than a compile may take is disregarded.
  const Clock::duration patience_;
  std::optional<Clock::time_point> first_turn_;
  std::optional<Clock::time_point> claimed_;
};

absl::StatusOr<int> KernelCompiler::add_binaries(v1::Plan& plan, const JobOrigin& origin,
                                                 const Toolchain& toolchain, WorkerPool& pool,
                                                 IsCancelled is_cancelled) {
  // The longest go first, so that the workers finish together.
  std::vector<std::reference_wrapper<v1::Kernel>> kernels(plan.mutable_kernels()->begin(),
                                                          plan.mutable_kernels()->end());
  std::ranges::stable_sort(kernels, std::greater(),
                           [](const v1::Kernel& kernel) { return kernel.source().size(); });
  std::vector<std::pair<v1::Kernel*, InFlight<KernelJob>::Share>> pending;
  for (v1::Kernel& kernel : kernels) {
    if (is_cancelled()) return absl::CancelledError("the request was cancelled");
    const std::string key = entry_of_kernel(origin.name_space, kernel.source(), toolchain);
    if (const CachedBytes entry = cache_.get(key)) {
      KFUSE_RETURN_IF_ERROR(merge_entry(entry, kernel));
      continue;
    }
    const auto share = in_flight_.join(key, *this, key, kernel_request(kernel.source(), toolchain),
                                       pool.options().deadline);
    if (share.is_new) pool.submit(share.work, origin);
    pending.emplace_back(&kernel, share);
  }
  int compiles = 0;
  for (const auto& [kernel, share] : pending) {
    const absl::StatusOr<Binaries> binaries = share.work->await(is_cancelled);
    if (!binaries.ok()) return kernel_failure(binaries.status(), *kernel);
    KFUSE_RETURN_IF_ERROR(merge_entry(binaries->entry, *kernel));
    compiles += share.is_new && binaries->was_compiled ? 1 : 0;
  }
  return compiles;
}

}  // namespace kfuse
