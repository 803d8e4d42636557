kfuse_library(kfuse_ops
  SOURCES builder.cpp builder_views.cpp contractions.cpp formulas.cpp pooling.cpp selection.cpp
          shape_values.cpp size_equations.cpp stretches.cpp
  PUBLIC kfuse_reference)
