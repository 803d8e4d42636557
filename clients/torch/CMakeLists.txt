kfuse_library(kfuse_torch
  SOURCES aten.cpp direct_calls.cpp native_call.cpp outline.cpp program.cpp python.cpp run.cpp
  PUBLIC kfuse_proto kfuse_runtime
  PRIVATE ${CMAKE_DL_LIBS})
