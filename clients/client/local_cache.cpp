#include "clients/client/local_cache.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/match.h>
#include <pthread.h>

#include <mutex>
#include <vector>

#include "cache/folder.h"
#include "cache/sqlite_tier.h"
#include "kfuse/v1/plan.pb.h"
#include "kfuse/v1/service.pb.h"
#include "proto/deterministic.h"
#include "proto/plan_format.h"
#include "support/digest.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr const char* kRequestKind = "request/";

// A fork waits for it. A child that inherited an open database would believe that it held the
// parent's locks on the file.
std::mutex open_database_mutex;

void with_disk_tier(const std::filesystem::path& folder,
                    absl::FunctionRef<void(SqliteTier&)> body) {
  if (folder.empty()) return;
  constexpr auto kUnlock = [] { open_database_mutex.unlock(); };
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { open_database_mutex.lock(); }, kUnlock, kUnlock);
  const std::lock_guard lock(open_database_mutex);
  if (const auto tier = open_disk_tier(folder); tier.ok()) body(**tier);
}

bool record_build(Tier& tier, const std::string& server_key, const std::string& build) {
  const CachedBytes known = tier.get(server_key).value_or(nullptr);
  return (known != nullptr && *known == build) ||
         tier.put(server_key, std::make_shared<const std::string>(build)).ok();
}

absl::Status erase_plan(SqliteTier& tier, const std::string& key) {
  KFUSE_ASSIGN_OR_RETURN(const std::vector<SqliteTier::Entry> entries, tier.list());
  std::vector<std::string> copies;
  for (const SqliteTier::Entry& entry : entries) {
    if (!entry.key.starts_with(kRequestKind)) continue;
    const CachedBytes bytes = tier.peek(entry.key).value_or(nullptr);
    if (bytes == nullptr) continue;
    const absl::StatusOr<v1::Plan> plan = open_plan(*bytes);
    if (plan.ok() && absl::EqualsIgnoreCase(plan->key(), key)) copies.push_back(entry.key);
  }
  return tier.erase(copies);
}

std::filesystem::path folder_of(const char* framework) {
  const absl::StatusOr<std::filesystem::path> parent = default_cache_folder();
  return parent.ok() && claim_folder(*parent).ok() ? *parent / framework : "";
}

}  // namespace

LocalEntry::LocalEntry(const ClientSettings& settings, const v1::CompileRequest& request)
    : folder_(settings.local_cache_folder) {
  if (folder_.empty()) return;
  DigestBuilder server;
  server.add(settings.address).add(settings.token).add(request.compiler_hash()).add(KFUSE_VERSION);
  server_key_ = "server/" + server.finish().hex();
  request_hash_ = sha256(deterministic_bytes(request)).hex();
}

std::optional<std::string> LocalEntry::get(const std::optional<std::string>& build) const {
  std::optional<std::string> plan;
  with_disk_tier(folder_, [&](Tier& tier) {
    if (build) record_build(tier, server_key_, *build);
    const CachedBytes recorded = build ? nullptr : tier.get(server_key_).value_or(nullptr);
    if (!build && recorded == nullptr) return;
    const std::string key = key_under(build ? *build : *recorded);
    if (const CachedBytes bytes = tier.get(key).value_or(nullptr)) plan = *bytes;
  });
  return plan;
}

bool LocalEntry::put(const std::string& build, const std::string& plan) const {
  bool is_recorded = false;
  with_disk_tier(folder_, [&](Tier& tier) {
    tier.put(key_under(build), std::make_shared<const std::string>(plan)).IgnoreError();
    is_recorded = record_build(tier, server_key_, build);
  });
  return is_recorded;
}

std::string LocalEntry::key_under(const std::string& build) const {
  return kRequestKind +
         DigestBuilder().add(server_key_).add(build).add(request_hash_).finish().hex();
}

absl::Status purge_local_plan(const ClientSettings& settings, const std::string& key) {
  absl::Status status;
  with_disk_tier(settings.local_cache_folder,
                 [&](SqliteTier& tier) { status = erase_plan(tier, key); });
  return status;
}

std::optional<std::string> get_framework_entry(const char* framework, const std::string& key) {
  std::optional<std::string> entry;
  with_disk_tier(folder_of(framework), [&](Tier& tier) {
    if (const CachedBytes bytes = tier.get(key).value_or(nullptr)) entry = *bytes;
  });
  return entry;
}

void put_framework_entry(const char* framework, const std::string& key, std::string bytes) {
  with_disk_tier(folder_of(framework), [&](Tier& tier) {
    tier.put(key, std::make_shared<const std::string>(std::move(bytes))).IgnoreError();
  });
}

}  // namespace kfuse
