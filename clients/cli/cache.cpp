#include "clients/cli/cache.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>

#include "cache/bundle.h"
#include "cache/entry_keys.h"
#include "cache/folder.h"
#include "cache/sqlite_tier.h"
#include "clients/cli/server_flag.h"
#include "clients/client/client.h"
#include "support/status.h"

namespace kfuse::cli {
namespace {

// docs/cli.md gives the meaning of each.
struct CacheFlags {
  std::filesystem::path folder;
  bool json = false;
  std::optional<int64_t> max_size;
  std::optional<double> unused_days;
  std::filesystem::path bundle;
  std::filesystem::path fleet_key_file;
  std::vector<std::string> namespaces;
  std::optional<int64_t> cache_size;
  std::string key;
  std::string server;
};

struct Tally {
  int64_t entries = 0;
  int64_t bytes = 0;

  void add(const SqliteTier::Entry& entry) {
    ++entries;
    bytes += entry.size;
  }
};

absl::StatusOr<Tally> tally_of(SqliteTier& cache) {
  KFUSE_ASSIGN_OR_RETURN(const std::vector<SqliteTier::Entry> entries, cache.list());
  Tally tally;
  for (const SqliteTier::Entry& entry : entries) tally.add(entry);
  return tally;
}

absl::StatusOr<std::filesystem::path> folder_of(const CacheFlags& flags) {
  return flags.folder.empty() ? default_cache_folder() : flags.folder;
}

// A mistyped folder is not to become an empty cache.
absl::StatusOr<std::unique_ptr<SqliteTier>> open_existing_cache(const CacheFlags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const std::filesystem::path folder, folder_of(flags));
  if (std::error_code error; !std::filesystem::exists(folder / kCacheFileName, error) && !error) {
    return not_found("there is no cache in {}", quote(folder.native()));
  }
  return open_disk_tier(folder);
}

absl::Status show_cache_stats(const CacheFlags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const auto cache, open_existing_cache(flags));
  KFUSE_ASSIGN_OR_RETURN(const std::vector<SqliteTier::Entry> entries, cache->list());
  KFUSE_ASSIGN_OR_RETURN(const int64_t capacity, cache->capacity());
  Tally all;
  std::map<std::string_view, Tally> groups;
  for (const SqliteTier::Entry& entry : entries) {
    all.add(entry);
    groups[entry_group(entry.key)].add(entry);
  }
  if (flags.json) {
    nlohmann::ordered_json report = {{"entries", all.entries},
                                     {"bytes", all.bytes},
                                     {"capacity", capacity},
                                     {"groups", nlohmann::ordered_json::object()}};
    for (const auto& [name, group] : groups) {
      report["groups"][std::string(name)] = {{"entries", group.entries}, {"bytes", group.bytes}};
    }
    fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    return absl::OkStatus();
  }
  fmt::print("{} entries, {} of {} bytes\n", all.entries, all.bytes, capacity);
  for (const auto& [name, group] : groups) {
    fmt::print("  {}: {} entries, {} bytes\n", name, group.entries, group.bytes);
  }
  return absl::OkStatus();
}

absl::Status verify_cache(const CacheFlags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const auto cache, open_existing_cache(flags));
  KFUSE_RETURN_IF_ERROR(cache->check_file());
  KFUSE_ASSIGN_OR_RETURN(const std::vector<SqliteTier::Entry> entries, cache->list());
  int64_t damaged = 0;
  for (const SqliteTier::Entry& entry : entries) {
    const absl::Status status = cache->peek(entry.key).status();
    if (!absl::IsDataLoss(status)) KFUSE_RETURN_IF_ERROR(status);
    if (!status.ok()) ++damaged;
  }
  if (damaged > 0) {
    return data_loss("{} of {} entries were damaged, and are dropped", damaged, entries.size());
  }
  fmt::print("{} entries are whole\n", entries.size());
  return absl::OkStatus();
}

absl::Status prune_cache(const CacheFlags& flags) {
  using Clock = std::chrono::system_clock;
  if (!flags.max_size && !flags.unused_days) {
    return invalid_argument("say what to drop, with --max-size or --unused-days");
  }
  Clock::time_point cutoff;
  if (flags.unused_days) {
    const std::chrono::duration<double, std::chrono::days::period> age(*flags.unused_days);
    const bool is_sane = age.count() >= 0 && age < std::chrono::years(100);
    if (!is_sane) return invalid_argument("--unused-days must be from 0 to 36500");
    cutoff = Clock::now() - std::chrono::duration_cast<Clock::duration>(age);
  }
  KFUSE_ASSIGN_OR_RETURN(const auto cache, open_existing_cache(flags));
  KFUSE_RETURN_IF_ERROR(cache->prune(cutoff, flags.max_size.value_or(INT64_MAX)));
  KFUSE_ASSIGN_OR_RETURN(const Tally left, tally_of(*cache));
  fmt::print("{} entries, {} bytes are left\n", left.entries, left.bytes);
  return absl::OkStatus();
}

absl::Status export_cache(const CacheFlags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const FleetKeys keys, FleetKeys::read(flags.fleet_key_file));
  KFUSE_ASSIGN_OR_RETURN(const auto cache, open_existing_cache(flags));
  const auto is_wanted = [&](std::string_view key) {
    return flags.namespaces.empty() ||
           std::ranges::count(flags.namespaces, entry_namespace(key)) > 0;
  };
  KFUSE_ASSIGN_OR_RETURN(const int64_t count, export_bundle(*cache, keys, flags.bundle, is_wanted));
  fmt::print("exported {} entries\n", count);
  return absl::OkStatus();
}

absl::Status import_cache(const CacheFlags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const FleetKeys keys, FleetKeys::read(flags.fleet_key_file));
  KFUSE_ASSIGN_OR_RETURN(const std::filesystem::path folder, folder_of(flags));
  KFUSE_ASSIGN_OR_RETURN(const auto cache, open_disk_tier(folder, flags.cache_size));
  KFUSE_ASSIGN_OR_RETURN(const int64_t count, import_bundle(*cache, keys, flags.bundle));
  KFUSE_ASSIGN_OR_RETURN(const Tally all, tally_of(*cache));
  fmt::print("imported {} entries; the cache now has {}\n", count, all.entries);
  return absl::OkStatus();
}

absl::Status purge_plan(const CacheFlags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const bool was_cached, Client(flags.server).purge(flags.key));
  fmt::print("purged {}{}\n", flags.key, was_cached ? "" : ", though the server did not have it");
  return absl::OkStatus();
}

CLI::Option* declare_size(CLI::App& command, const char* name, std::optional<int64_t>& size,
                          const char* help) {
  return command.add_option(name, size, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->check(CLI::Range(int64_t{0}, INT64_MAX))
      ->option_text("SIZE");
}

void declare_bundle_flags(CLI::App& command, CacheFlags& flags) {
  command.add_option("BUNDLE", flags.bundle, "The bundle's file")->required();
  command.add_option("--fleet-key-file", flags.fleet_key_file, "The keys that authenticate it")
      ->envname("KFUSE_FLEET_KEY_FILE")
      ->type_name("FILE");
}

}  // namespace

void declare_cache_command(CLI::App& app, absl::Status& status) {
  CLI::App& cache =
      *app.add_subcommand("cache", "Look after a cache folder")->require_subcommand(1);
  const auto flags = std::make_shared<CacheFlags>();
  const auto add = [&](const char* name, absl::Status (*run)(const CacheFlags&), const char* help) {
    CLI::App* command = cache.add_subcommand(name, help);
    command
        ->add_option("--cache-dir", flags->folder,
                     "By default $KFUSE_CACHE_DIR, else ~/.cache/kfuse")
        ->type_name("DIR");
    return command->callback([flags, run, &status] { status = run(*flags); });
  };

  add("stats", show_cache_stats, "Count the entries and their bytes")
      ->add_flag("--json", flags->json, "Print one JSON object");
  add("verify", verify_cache, "Check every entry, and drop those that are damaged");

  CLI::App& prune = *add("prune", prune_cache, "Drop the least recently used entries");
  declare_size(prune, "--max-size", flags->max_size, "Until this holds the rest, such as 500MiB");
  prune.add_option("--unused-days", flags->unused_days, "Those not used for this long")
      ->type_name("N");

  CLI::App& exporter = *add("export", export_cache, "Write the entries to a bundle");
  declare_bundle_flags(exporter, *flags);
  exporter.add_option("--namespace", flags->namespaces, "Only a server's entries for this one")
      ->allow_extra_args(false)
      ->type_name("NAME");

  CLI::App& importer = *add("import", import_cache, "Add a bundle's entries");
  declare_bundle_flags(importer, *flags);
  declare_size(importer, "--cache-size", flags->cache_size,
               "The most that the folder holds; by default as before, or 4GiB")
      ->envname("KFUSE_CACHE_SIZE");

  CLI::App& purge = *cache.add_subcommand("purge", "Remove a plan from a server and its fleet");
  purge.add_option("KEY", flags->key, "The key that `compile` printed")->required();
  declare_server_flag(purge, flags->server);
  purge.callback([flags, &status] { status = purge_plan(*flags); });
}

}  // namespace kfuse::cli
