add_subdirectory(nvrtc)

kfuse_test(codegen
  SOURCES fused_groups_test.cpp gather_scan_test.cpp in_place_test.cpp long_reductions_test.cpp
          primitives_test.cpp random_graphs_test.cpp scatter_test.cpp schedules_test.cpp
          simulate.cpp
  PRIVATE kfuse_nvrtc kfuse_runtime kfuse_translation)
