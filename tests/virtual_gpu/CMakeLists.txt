# scripts/virtual-gpu runs a command on this library. A program that calls only the driver and
# cuBLAS needs no more than $<TARGET_FILE_DIR:kfuse_virtual_gpu> on LD_LIBRARY_PATH.
add_library(kfuse_virtual_gpu SHARED
  contexts.cpp cublas.cpp devices.cpp events.cpp libraries.cpp memory.cpp model.cpp modules.cpp
  runtime.cpp)
target_link_libraries(kfuse_virtual_gpu
  PUBLIC kfuse_cuda_headers PRIVATE kfuse_options kfuse_sim kfuse_support)
target_precompile_headers(kfuse_virtual_gpu REUSE_FROM kfuse_precompiled)
set_target_properties(kfuse_virtual_gpu PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/virtual-gpu")
# The loader sees that both names are one file, so cuBLAS shares the driver's state.
add_custom_command(TARGET kfuse_virtual_gpu POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E create_symlink "$<TARGET_FILE_NAME:kfuse_virtual_gpu>"
    "${PROJECT_BINARY_DIR}/virtual-gpu/libcublas.so.13")
