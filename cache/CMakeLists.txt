find_package(SQLite3 3.35 REQUIRED)
# Not its pkg-config file, whose definitions would rule out the precompiled header.
find_library(KFUSE_HIREDIS hiredis REQUIRED)

kfuse_library(kfuse_cache_folder SOURCES folder.cpp PUBLIC kfuse_support)

# Clients need only this part.
kfuse_library(kfuse_disk_cache
  SOURCES bundle.cpp database.cpp disk_room.cpp fleet_keys.cpp sqlite_tier.cpp
  PUBLIC kfuse_cache_folder
  PRIVATE OpenSSL::Crypto SQLite::SQLite3)

kfuse_library(kfuse_cache
  SOURCES cache.cpp leases.cpp memory_tier.cpp purge_log.cpp redis.cpp redis_address.cpp
          redis_connection.cpp redis_tier.cpp
  PUBLIC kfuse_disk_cache
  PRIVATE absl::time OpenSSL::SSL "${KFUSE_HIREDIS}")
