# Tests link these objects rather than libkfuse, because they use kfuse's protobuf messages too,
# which a process can hold only once.
add_library(kfuse_c_api OBJECT compile.cpp given_tensors.cpp handles.cpp messages.cpp model.cpp
  run.cpp torch.cpp)
target_include_directories(kfuse_c_api PUBLIC include)
target_link_libraries(kfuse_c_api
  PRIVATE kfuse_options kfuse_session kfuse_torch)
target_precompile_headers(kfuse_c_api REUSE_FROM kfuse_precompiled)
set_source_files_properties(handles.cpp PROPERTIES
  COMPILE_DEFINITIONS KFUSE_VERSION="${PROJECT_VERSION}")

add_library(kfuse SHARED)
add_library(kfuse::kfuse ALIAS kfuse)
target_sources(kfuse PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/kfuse/kfuse.h)
target_link_libraries(kfuse PRIVATE kfuse_c_api)
# It is never unloaded: gRPC's threads and protobuf's registry point into it.
target_link_options(kfuse PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  LINKER:--as-needed LINKER:-z,nodelete)
# A sanitizer's own functions are in the program that loads the library.
if(NOT KFUSE_SANITIZERS)
  target_link_options(kfuse PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(kfuse PROPERTIES
  VERSION "${PROJECT_VERSION}" SOVERSION 0 LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
