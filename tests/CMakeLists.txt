find_package(Catch2 CONFIG REQUIRED)

if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  add_library(kfuse_test_main ALIAS Catch2::Catch2WithMain)
else()
  add_library(kfuse_test_main STATIC main.cpp)
  target_link_libraries(kfuse_test_main PUBLIC Catch2::Catch2)
  target_compile_options(kfuse_test_main PRIVATE -O0)
endif()

# kfuse_test(<name> SOURCES <file>... PRIVATE <library>...) builds test_<name> and registers it.
# Tests are not optimised: that halves their compile time, and the libraries do the work.
function(kfuse_test name)
  kfuse_executable(test_${name} ${ARGN})
  target_link_libraries(test_${name} PRIVATE kfuse_test_main)
  target_compile_options(test_${name} PRIVATE -Og)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

add_subdirectory(support)
add_subdirectory(compiler)
add_subdirectory(codegen)
add_subdirectory(random)
add_subdirectory(cache)
add_subdirectory(server)
add_subdirectory(virtual_gpu)
add_subdirectory(clients)
add_subdirectory(dispatch)
add_subdirectory(fuzz)
