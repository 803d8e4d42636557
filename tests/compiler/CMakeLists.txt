kfuse_test(compiler
  SOURCES costs_test.cpp expect_test.cpp expr_test.cpp fusion_test.cpp memory_test.cpp
          passes_test.cpp recipe_test.cpp source_test.cpp transposes_test.cpp
  PRIVATE kfuse_compiler)
