kfuse_library(kfuse_plan_builder
  SOURCES plan_builder.cpp
  PUBLIC kfuse_proto kfuse_runtime
  PRIVATE kfuse_nvrtc)
target_compile_options(kfuse_plan_builder PRIVATE -Og)

kfuse_test(runtime
  SOURCES cuda_test.cpp plan_test.cpp run_test.cpp
  PRIVATE kfuse_plan_builder kfuse_virtual_gpu)
# A real driver on LD_LIBRARY_PATH would come before the program's own run path.
set_tests_properties(runtime PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:kfuse_virtual_gpu>")
if(KFUSE_SANITIZERS STREQUAL "thread")
  # The test has an operator new of its own, as ThreadSanitizer's C++ runtime does.
  target_link_options(test_runtime PRIVATE -fno-sanitize-link-c++-runtime)
endif()
