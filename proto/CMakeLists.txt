find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# kfuse_protoc(<variable> <root> <file.proto> [GRPC]) generates C++ and appends the sources to
# <variable>. Generated code lives under KFUSE_GENERATED_DIR, which is a system include directory.
# The file may import those of this folder.
set(KFUSE_GENERATED_DIR "${PROJECT_BINARY_DIR}/generated" CACHE INTERNAL "")
file(MAKE_DIRECTORY "${KFUSE_GENERATED_DIR}")
add_custom_target(kfuse_generated)
function(kfuse_protoc variable root file)
  string(REGEX REPLACE "\\.proto$" "" stem "${KFUSE_GENERATED_DIR}/${file}")
  set(sources "${stem}.pb.cc")
  set(options "--cpp_out=${KFUSE_GENERATED_DIR}")
  if("GRPC" IN_LIST ARGN)
    set(sources "${stem}.grpc.pb.cc")
    set(options "--grpc_out=${KFUSE_GENERATED_DIR}" "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}")
  endif()
  list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
  add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc "-I${root}" "-I${PROJECT_SOURCE_DIR}/proto" ${options}
            "${root}/${file}"
    DEPENDS "${root}/${file}"
    VERBATIM)
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  string(MAKE_C_IDENTIFIER "generate_${file}${ARGN}" target)
  add_custom_target(${target} DEPENDS ${sources})
  add_dependencies(kfuse_generated ${target})
  set(${variable} ${${variable}} ${sources} PARENT_SCOPE)
endfunction()

foreach(name graph plan service)
  kfuse_protoc(messages "${CMAKE_CURRENT_SOURCE_DIR}" kfuse/v1/${name}.proto)
endforeach()

kfuse_library(kfuse_proto
  SOURCES ${messages} graph_format.cpp plan_format.cpp
  PUBLIC kfuse_support protobuf::libprotobuf)
target_include_directories(kfuse_proto SYSTEM PUBLIC "${KFUSE_GENERATED_DIR}")
add_dependencies(kfuse_proto kfuse_generated)
