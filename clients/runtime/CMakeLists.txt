kfuse_library(kfuse_runtime
  SOURCES binding.cpp cublas.cpp cuda_device.cpp cuda_driver.cpp cuda_limits.cpp cuda_status.cpp
    cuda_timing.cpp device.cpp gemm.cpp host_program.cpp layout.cpp plan.cpp sim_device.cpp steps.cpp
    tensor_run.cpp verify.cpp
  PUBLIC kfuse_sim kfuse_support
  PRIVATE kfuse_cuda_headers kfuse_proto kfuse_reference ${CMAKE_DL_LIBS})
