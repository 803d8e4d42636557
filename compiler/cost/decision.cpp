#include "compiler/cost/decision.h"

#include <fmt/format.h>

namespace kfuse {

std::string to_string(const Decision& decision) {
  std::string text = decision.description + "\n";
  for (const Offer& offer : decision.offers) {
    text += fmt::format("  {} {} at {}: an estimated {:.1f} us, and {:.1f} us for its neighbours\n",
                        &offer == decision.offers.data() ? "by" : "not", name_of(offer.performer),
                        to_string(offer.place), offer.run_ns / 1e3, offer.neighbours_ns / 1e3);
  }
  return text;
}

}  // namespace kfuse
