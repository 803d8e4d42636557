kfuse_library(kfuse_tuning SOURCES arena.cpp contests.cpp PUBLIC kfuse_compiler)
