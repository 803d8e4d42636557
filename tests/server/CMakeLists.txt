kfuse_library(kfuse_server_harness SOURCES harness.cpp PUBLIC kfuse_proto kfuse_support)
target_compile_definitions(kfuse_server_harness PRIVATE
  KFUSE_SERVER_PROGRAM="$<TARGET_FILE:kfuse-server>")

kfuse_executable(scripted_worker SOURCES scripted_worker.cpp PRIVATE kfuse_workers)

kfuse_test(server
  SOURCES server_test.cpp sharing_test.cpp timing_leases_test.cpp workers_test.cpp
  PRIVATE kfuse_client kfuse_disk_cache kfuse_grpc kfuse_server_harness kfuse_service)
target_compile_definitions(test_server PRIVATE
  KFUSE_SCRIPTED_WORKER="$<TARGET_FILE:scripted_worker>")
add_dependencies(test_server kfuse-server scripted_worker)
