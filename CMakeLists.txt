cmake_minimum_required(VERSION 3.25)
project(kfuse VERSION 0.2.0 DESCRIPTION "A JIT kernel-fusion compiler run as a service" LANGUAGES C CXX)

option(KFUSE_BUILD_TESTS "Build the tests and the benchmarks" ${PROJECT_IS_TOP_LEVEL})

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Dependencies)
include(Targets)

# Each directory may depend only on those above it.
add_subdirectory(support)
add_subdirectory(proto)
add_subdirectory(compiler)
add_subdirectory(codegen)
add_subdirectory(cache)
add_subdirectory(server)
add_subdirectory(clients)

include(Install)

if(KFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
