find_package(nlohmann_json CONFIG REQUIRED)

kfuse_library(kfuse_client
  SOURCES address.cpp channel.cpp client.cpp connection.cpp device_request.cpp lifetime.cpp
    local_cache.cpp private_server.cpp received_plan.cpp settings.cpp summary.cpp tuner.cpp
  PUBLIC kfuse_proto kfuse_runtime nlohmann_json::nlohmann_json
  PRIVATE kfuse_disk_cache kfuse_stubs ${CMAKE_DL_LIBS})
target_compile_definitions(kfuse_client PRIVATE KFUSE_VERSION="${PROJECT_VERSION}")
# See channel.cpp.
target_link_options(kfuse_client INTERFACE "LINKER:--wrap=rand")
