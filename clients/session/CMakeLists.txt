kfuse_library(kfuse_session
  SOURCES session.cpp specialize.cpp
  PUBLIC kfuse_client kfuse_formats)
