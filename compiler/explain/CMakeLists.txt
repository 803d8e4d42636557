kfuse_library(kfuse_explain
  SOURCES difference.cpp dot.cpp estimates.cpp steps.cpp text.cpp
  PUBLIC kfuse_compiler)
