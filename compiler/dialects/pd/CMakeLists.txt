target_sources(kfuse_dialects PRIVATE
  arguments.cpp contraction_ops.cpp elementwise.cpp formulas.cpp pd.cpp reductions.cpp views.cpp
  pir/activations.cpp pir/fills.cpp pir/images.cpp pir/indexing.cpp pir/operands.cpp
  pir/pointwise.cpp pir/reductions.cpp pir/views.cpp)
