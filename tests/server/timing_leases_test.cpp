// The leases of a server that is alone. tests/fleet has those that Redis keeps.
#include "server/timing_leases.h"

#include "tests/testing.h"

namespace kfuse {
namespace {

TEST_CASE("a timing lease is its holder's until that one gives it up") {
  TimingLeases leases(nullptr, std::chrono::hours(1));
  CHECK(leases.claim("softmax", "first"));
  CHECK(leases.claim("norm", "second"));
  CHECK(leases.claim("softmax", "first"));
  leases.release("softmax", "second");
  CHECK_FALSE(leases.claim("softmax", "second"));
  leases.release("softmax", "first");
  CHECK(leases.claim("softmax", "second"));
}

TEST_CASE("a timing lease whose term is over goes to the next who asks") {
  TimingLeases leases(nullptr, std::chrono::milliseconds(0));
  CHECK(leases.claim("softmax", "dead"));
  CHECK(leases.claim("softmax", "heir"));
}

}  // namespace
}  // namespace kfuse
