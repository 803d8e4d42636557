// How far a compiled graph's results may differ from running each op by itself.
#pragma once

namespace kfuse {

// As kfuse.v1.Numerics explains them. Its FAST compiles as kDefault.
enum class Numerics { kDefault, kStrict };

}  // namespace kfuse
