kfuse_library(kfuse_ir
  SOURCES ir/expr.cpp ir/expr_division.cpp ir/graph.cpp ir/kernel.cpp ir/matrices.cpp ir/primitive.cpp
          ir/shape.cpp ir/window.cpp
  PUBLIC kfuse_support)

kfuse_library(kfuse_source
  SOURCES source/canonical_hash.cpp source/read_graph.cpp source/read_parts.cpp
          source/size_parser.cpp
  PUBLIC kfuse_ir kfuse_proto)

kfuse_library(kfuse_reference
  SOURCES reference/contractions.cpp reference/evaluate.cpp reference/expect.cpp reference/fold.cpp
  PUBLIC kfuse_ir)

add_subdirectory(ops)
add_subdirectory(dialects)

kfuse_library(kfuse_passes
  SOURCES passes/assign_storage.cpp passes/relax.cpp passes/rewrite.cpp passes/simplify.cpp
          passes/split_totals.cpp passes/transposes.cpp passes/update_in_place.cpp passes/widen.cpp
  PUBLIC kfuse_reference)

kfuse_library(kfuse_dispatch
  SOURCES dispatch/choose.cpp dispatch/conversion_costs.cpp dispatch/expansions.cpp
          dispatch/host_steps.cpp dispatch/implement.cpp dispatch/place.cpp dispatch/registry.cpp
  PUBLIC kfuse_dialects kfuse_passes)

kfuse_library(kfuse_schedule
  SOURCES schedule/crossed.cpp schedule/describe.cpp schedule/flatten.cpp schedule/limits.cpp
          schedule/overwrites.cpp schedule/parameters.cpp schedule/pointwise.cpp schedule/rewrites.cpp
          schedule/rows.cpp schedule/scatter.cpp schedule/schedule.cpp schedule/sweeps.cpp
          schedule/transfers.cpp schedule/vectorize.cpp
  PUBLIC kfuse_ir)

kfuse_library(kfuse_fusion
  SOURCES fusion/anchors.cpp fusion/axis_transform.cpp fusion/bundles.cpp fusion/dependences.cpp
          fusion/lineup.cpp fusion/lower.cpp fusion/merge.cpp fusion/pattern.cpp fusion/planner.cpp
          fusion/recipe.cpp fusion/recipe_text.cpp fusion/site.cpp fusion/timeline.cpp
  PUBLIC kfuse_schedule
  PRIVATE kfuse_source)

kfuse_library(kfuse_compiler
  SOURCES pipeline.cpp program/fused_steps.cpp program/in_place.cpp program/memory.cpp
          program/program.cpp
  PUBLIC kfuse_dispatch kfuse_fusion)

add_subdirectory(explain)
