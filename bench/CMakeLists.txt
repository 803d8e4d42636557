kfuse_executable(bench_launch_cost
  SOURCES launch_cost.cpp
  PRIVATE kfuse_c_api kfuse_plan_builder kfuse_virtual_gpu)
# The old kind of run path comes before LD_LIBRARY_PATH, where a real driver may be.
target_link_options(bench_launch_cost PRIVATE LINKER:--no-as-needed LINKER:--disable-new-dtags)
kfuse_executable(bench_simulator_speed SOURCES simulator_speed.cpp PRIVATE kfuse_nvrtc kfuse_sim)
kfuse_executable(bench_compiler_scaling SOURCES compiler_scaling.cpp PRIVATE kfuse_translation)
kfuse_executable(bench_call_cost SOURCES call_cost.cpp PRIVATE kfuse_stubs)
find_package(nlohmann_json CONFIG REQUIRED)
kfuse_executable(bench_plan_launches
  SOURCES kernel_counts/plan_launches.cpp
  PRIVATE kfuse_runtime nlohmann_json::nlohmann_json)
kfuse_executable(bench_kernel_counts
  SOURCES kernel_counts/caches.cpp kernel_counts/sample_launch.cpp
  PRIVATE kfuse_formats kfuse_sim nlohmann_json::nlohmann_json)
add_dependencies(bench_kernel_counts bench_plan_launches)
kfuse_executable(bench_plan_traffic SOURCES scoreboard/plan_traffic.cpp PRIVATE kfuse_runtime kfuse_sim)
