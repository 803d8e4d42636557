// Arithmetic on 16-bit floats, single or in pairs. Each result is found as a double, in a way that
// leaves its rounding to 16 bits the only one that shows.

#include <cmath>
#include <functional>

#include "clients/sim/float_format.h"
#include "clients/sim/rules.h"

namespace kfuse::sim {
namespace {

// The inexact one of the two doubles beside the result whose last bit is odd. It is never a tie of
// a narrower format. The product is exact.
double fma_rounded_to_odd(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double part_of_c = sum - product;
  const double lost = (product - (sum - part_of_c)) + (c - part_of_c);
  if (!std::isfinite(sum) || lost == 0 || (to_bits(sum) & 1) != 0) return sum;
  return std::nextafter(sum, std::copysign(INFINITY, lost));
}

template <typename Format, typename Operation, typename... Bits>
uint32_t on_each_half(Mode mode, Bits... sources) {
  uint32_t results = 0;
  for (int shift = 0; shift < 16 * mode.count; shift += 16) {
    double value = Operation()(Format::to_double(sources >> shift & 0xffff)...);
    if (mode.saturate) value = saturate(value);
    if (mode.relu && value <= 0) value = 0;
    results |= Format::from_double(value, Rounding::kNearest) << shift;
  }
  return results;
}

template <typename Format, int kSources, typename Operation>
Handler half_handler() {
  if constexpr (kSources == 1) {
    return lift([](uint32_t a, Mode mode) { return on_each_half<Format, Operation>(mode, a); });
  } else if constexpr (kSources == 2) {
    return lift([](uint32_t a, uint32_t b, Mode mode) {
      return on_each_half<Format, Operation>(mode, a, b);
    });
  } else {
    return lift([](uint32_t a, uint32_t b, uint32_t c, Mode mode) {
      return on_each_half<Format, Operation>(mode, a, b, c);
    });
  }
}

template <int kSources, typename Operation>
void emit_half(Decoder& decoder, Operation) {
  std::optional<Mode> mode = take_half_type(decoder);
  if (!mode) return decoder.refuse();
  decoder.take("rn");
  mode->saturate = mode->type == kF16 && decoder.take("sat");
  mode->relu = kSources == 3 && decoder.take("relu");
  decoder.emit_plain(mode->type == kF16 ? half_handler<Half, kSources, Operation>()
                                        : half_handler<BrainHalf, kSources, Operation>(),
                     kSources, *mode);
}

template <int kSources, typename Operation>
constexpr auto half_rule(Operation) {
  return +[](Decoder& decoder) { emit_half<kSources>(decoder, Operation()); };
}

template <bool kMaximum>
void decode_half_extreme(Decoder& decoder) {
  const auto number = [](double a, double b) { return extreme_number<kMaximum>(a, b); };
  const auto number_or_nan = [](double a, double b) {
    return std::isunordered(a, b) ? a + b : extreme_number<kMaximum>(a, b);
  };
  decoder.take("NaN") ? emit_half<2>(decoder, number_or_nan) : emit_half<2>(decoder, number);
}

constexpr Rule kHalfRules[] = {
    {"add", half_rule<2>(std::plus())},
    {"sub", half_rule<2>(std::minus())},
    {"mul", half_rule<2>(std::multiplies())},
    {"fma", half_rule<3>([](double a, double b, double c) { return fma_rounded_to_odd(a, b, c); })},
    {"min", decode_half_extreme<false>},
    {"max", decode_half_extreme<true>},
    {"neg", half_rule<1>(std::negate())},
    {"abs", half_rule<1>([](double a) { return std::abs(a); })},
};

}  // namespace

std::span<const Rule> half_rules() { return kHalfRules; }

std::optional<Mode> take_half_type(Decoder& decoder) {
  const std::optional<size_t> index = decoder.take_one_of({"f16", "bf16", "f16x2", "bf16x2"});
  if (!index) return std::nullopt;
  return Mode{.type = *index % 2 == 0 ? kF16 : kBf16,
              .count = static_cast<uint8_t>(1 + *index / 2)};
}

}  // namespace kfuse::sim
