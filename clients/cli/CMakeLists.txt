kfuse_executable(kfuse_cli
  SOURCES arguments.cpp cache.cpp explain.cpp graphviz.cpp main.cpp plans.cpp report.cpp run.cpp
          signature.cpp tune.cpp
  PRIVATE CLI11::CLI11 kfuse_disk_cache kfuse_explain kfuse_session)
set_target_properties(kfuse_cli PROPERTIES OUTPUT_NAME kfuse)
target_compile_definitions(kfuse_cli PRIVATE KFUSE_VERSION="${PROJECT_VERSION}")
