// Ends a formula at its first error.
//
// This is the compiler's one use of an exception. Formulas read as arithmetic, which leaves no
// place to test a status between their steps, and yet no step may run on an operand that is not
// what it expects. So whatever runs a formula does so within attempt(), and gets a status.
#pragma once

#include <stdexcept>
#include <type_traits>
#include <utility>

#include "support/status.h"

namespace kfuse {
namespace failure_internal {

// Only attempt() catches it. Its text is for a test that builds a graph outside one.
struct Thrown : std::runtime_error {
  explicit Thrown(absl::Status error)
      : std::runtime_error(error.ToString()), status(std::move(error)) {}

  absl::Status status;
};

}  // namespace failure_internal

// `error` is not OK. INVALID_ARGUMENT means that the graph is wrong, and UNIMPLEMENTED that kfuse
// cannot compile it, or cannot prove it right for every value of the symbols.
[[noreturn]] inline void fail(absl::Status error) {
  throw failure_internal::Thrown(std::move(error));
}

// Fails unless `status` is OK.
inline void ensure(absl::Status status) {
  if (!status.ok()) fail(std::move(status));
}

// What `formula` returns, or the error with which it failed. Its builder stays usable either way,
// and keeps the nodes that were added before the error.
template <typename Formula>
auto attempt(const Formula& formula) {
  using Returned = std::invoke_result_t<const Formula&>;
  using Result =
      std::conditional_t<std::is_void_v<Returned>, absl::Status, absl::StatusOr<Returned>>;
  try {
    if constexpr (std::is_void_v<Returned>) {
      formula();
      return Result();
    } else {
      return Result(formula());
    }
  } catch (const failure_internal::Thrown& thrown) {
    return Result(thrown.status);
  }
}

}  // namespace kfuse
