include(Grpc)
include(SourceHash)

find_package(nlohmann_json CONFIG REQUIRED)
find_library(KFUSE_EVENT_CORE event_core REQUIRED)
find_library(KFUSE_EVENT_HTTP event_extra REQUIRED)
# Not its CMake package, which wants libraries that kfuse does not use.
find_library(KFUSE_PROMETHEUS prometheus-cpp-core REQUIRED)

# For the client.
kfuse_protoc(stubs "${PROJECT_SOURCE_DIR}/proto" kfuse/v1/service.proto GRPC)
kfuse_library(kfuse_stubs SOURCES ${stubs} PUBLIC kfuse_proto kfuse_grpc)

kfuse_source_hash(hashes compiler_source_hash
  GLOB support/* proto/* compiler/* codegen/* server/jobs.cpp server/request_target.*
       server/translation.* server/worker.proto)
kfuse_source_hash(hashes nvrtc_source_hash
  GLOB codegen/kernel_binary.cpp codegen/nvrtc/* codegen/printer.cpp proto/kfuse/v1/plan.proto
       server/jobs.cpp server/worker.proto)

kfuse_library(kfuse_translation SOURCES request_target.cpp translation.cpp PUBLIC kfuse_codegen)

kfuse_protoc(worker_messages "${PROJECT_SOURCE_DIR}" server/worker.proto)
kfuse_library(kfuse_workers
  SOURCES ${worker_messages} allowance.cpp job_queue.cpp messages.cpp shares.cpp worker.cpp
          worker_pool.cpp
  PUBLIC absl::cord kfuse_proto kfuse_support
  PRIVATE absl::time)

kfuse_library(kfuse_service
  SOURCES ${hashes} failures.cpp jobs.cpp kernel_compiler.cpp nvrtc_set.cpp parse_request.cpp
          referee.cpp service.cpp timing_leases.cpp tokens.cpp transit.cpp trials.cpp
  PUBLIC kfuse_cache kfuse_nvrtc kfuse_workers
  PRIVATE absl::time kfuse_proto kfuse_translation)
target_compile_definitions(kfuse_service PRIVATE KFUSE_VERSION="${PROJECT_VERSION}")

kfuse_executable(kfuse-server
  SOURCES assembly.cpp call_threads.cpp exchange.cpp flags.cpp grpc_server.cpp listen_address.cpp
          listener.cpp log.cpp log_writer.cpp main.cpp metrics.cpp monitor.cpp private_mode.cpp
          reloaded.cpp tls_credentials.cpp
  PRIVATE absl::time CLI11::CLI11 kfuse_grpc_reflection kfuse_proto kfuse_service
          nlohmann_json::nlohmann_json "${KFUSE_EVENT_HTTP}" "${KFUSE_EVENT_CORE}"
          "${KFUSE_PROMETHEUS}")
target_compile_definitions(kfuse-server PRIVATE KFUSE_VERSION="${PROJECT_VERSION}")
