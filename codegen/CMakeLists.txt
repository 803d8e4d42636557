add_subdirectory(nvrtc)

include(Embed)
kfuse_embed("${KFUSE_GENERATED_DIR}/codegen/embedded_sources.inc"
  cuda/types.cuh cuda/arithmetic.cuh cuda/functions.cuh cuda/memory.cuh cuda/atomics.cuh
  cuda/online.cuh cuda/random.cuh cuda/teams.cuh templates/divided_loop.cu.in
  templates/edges.cu.in templates/element_loop.cu.in templates/module.cu.in templates/part.cu.in
  templates/partials.cu.in templates/persistent.cu.in templates/pieces.cu.in
  templates/pointwise.cu.in templates/pointwise_tail.cu.in templates/held_loop.cu.in
  templates/row.cu.in templates/rows.cu.in templates/streamed_loop.cu.in templates/tiles.cu.in)

kfuse_library(kfuse_codegen
  SOURCES divisions.cpp emit.cpp pointwise_writer.cpp sources.cpp spelling.cpp statements.cpp
          sweep_writer.cpp
  PUBLIC kfuse_schedule)
target_include_directories(kfuse_codegen SYSTEM PRIVATE "${KFUSE_GENERATED_DIR}")
