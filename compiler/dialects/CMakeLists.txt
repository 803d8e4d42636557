kfuse_library(kfuse_dialects
  SOURCES builder.cpp builder_views.cpp contractions.cpp convert.cpp dialect.cpp formulas.cpp
          pooling.cpp selection.cpp shape_values.cpp size_equations.cpp stretches.cpp
          unnamed_sizes.cpp
  PUBLIC kfuse_reference kfuse_source)

add_subdirectory(aten)
add_subdirectory(onnx)
add_subdirectory(pd)
