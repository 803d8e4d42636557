// Single- and double-precision arithmetic, on the host's IEEE 754 unit.
//
// An .approx instruction gives the host's result, which lies within the error that PTX allows but
// is not a GPU's bit for bit.

#include <cfenv>
#include <cmath>

#include "clients/sim/lanewise.h"
#include "clients/sim/rules.h"

namespace kfuse::sim {
namespace {

void set_host_rounding(Warp&, const Instruction& instruction, Mask) {
  constexpr int kHostModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[static_cast<int>(instruction.mode.rounding)]);
}

Handler flush_handler(Type type) {
  return for_float(type,
                   []<typename T>(T) { return lift([](T a) { return flush_subnormal(a); }); });
}

// Emits an operation, with its .ftz, .sat and rounding as steps around it.
void emit_float(Decoder& decoder, Handler handler, Type type, int source_count) {
  const Rounding rounding = decoder.take_rounding().value_or(Rounding::kNearest);
  const bool flush = decoder.take("ftz");
  const Slot result = decoder.result();
  Slots operands = {result};
  for (int i = 0; i < source_count; ++i) {
    const Slot source = decoder.source(type);
    operands.push_back(flush ? emit_flush(decoder, source, type) : source);
  }
  if (rounding != Rounding::kNearest) decoder.emit(set_host_rounding, {}, {.rounding = rounding});
  decoder.emit(handler, operands);
  if (rounding != Rounding::kNearest) decoder.emit(set_host_rounding, {});
  if (flush) decoder.emit(flush_handler(type), {result, result});
  if (type == kF32 && decoder.take("sat")) {
    decoder.emit(lift([](float a) { return saturate(a); }), {result, result});
  }
}

template <typename Operation>
Handler unary_handler(Type type, Operation) {
  return for_float(type,
                   []<typename T>(T) { return lift([](T a) -> T { return Operation()(a); }); });
}

template <typename Operation>
Handler binary_handler(Type type, Operation) {
  return for_float(
      type, []<typename T>(T) { return lift([](T a, T b) -> T { return Operation()(a, b); }); });
}

template <typename Operation>
constexpr auto unary_rule(Operation) {
  return +[](Decoder& decoder) {
    const Type type = decoder.take_type();
    decoder.take("approx");
    emit_float(decoder, unary_handler(type, Operation()), type, 1);
  };
}

template <typename Operation>
constexpr auto binary_rule(Operation) {
  return +[](Decoder& decoder) {
    const Type type = decoder.take_type();
    emit_float(decoder, binary_handler(type, Operation()), type, 2);
  };
}

double upper_half(double value) { return from_bits<double>(to_bits(value) & ~low_bits(32)); }

// rcp and rsqrt, whose .approx.ftz.f64 forms read and write only the upper 32 bits.
template <typename Operation>
constexpr auto reciprocal_rule(Operation) {
  return +[](Decoder& decoder) {
    const Type type = decoder.take_type();
    if (decoder.take("approx") && type == kF64 && decoder.take("ftz")) {
      const auto coarse = [](double a) {
        if (std::isnan(a)) return from_bits<double>(uint64_t{kCanonicalNan} << 32);
        return upper_half(flush_subnormal<double>(Operation()(flush_subnormal(upper_half(a)))));
      };
      return decoder.emit_plain(lift(coarse), 1, {.type = type});
    }
    emit_float(decoder, unary_handler(type, Operation()), type, 1);
  };
}

void decode_fma(Decoder& decoder) {
  const Type type = decoder.take_type();
  const auto make = []<typename T>(T) {
    return lift([](T a, T b, T c) { return std::fma(a, b, c); });
  };
  emit_float(decoder, for_float(type, make), type, 3);
}

void decode_float_divide(Decoder& decoder) {
  const Type type = decoder.take_type();
  // The fast form multiplies by a reciprocal, which underflows to zero for the largest divisors.
  const auto fast = [](float a, float b) {
    return std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b;
  };
  const bool is_fast = type == kF32 && decoder.take("approx");
  decoder.take("full");
  emit_float(decoder, is_fast ? lift(fast) : binary_handler(type, std::divides()), type, 2);
}

template <bool kMaximum>
void decode_extreme(Decoder& decoder) {
  const Type type = decoder.take_type();
  const auto number = [](auto a, auto b) { return extreme_number<kMaximum>(a, b); };
  const auto number_or_nan = [](auto a, auto b) {
    return std::isunordered(a, b) ? a + b : extreme_number<kMaximum>(a, b);
  };
  emit_float(
      decoder,
      decoder.take("NaN") ? binary_handler(type, number_or_nan) : binary_handler(type, number),
      type, 2);
}

// On bits, so that a NaN keeps its payload. The sign is the first source's.
void decode_copysign(Decoder& decoder) {
  const auto with_sign = [](uint64_t sign, uint64_t magnitude, Mode mode) {
    const uint64_t rest = low_bits(mode.type.bits - 1);
    return (sign & ~rest) | (magnitude & rest);
  };
  decoder.emit_plain(lift(with_sign), 2, {.type = decoder.take_type()});
}

// The rows of the truth table: NaN, infinite, subnormal, and normal, which in PTX takes in zero.
void decode_test_class(Decoder& decoder) {
  constexpr uint8_t kTables[] = {0b0001, 0b0010, 0b0100, 0b1000, 0b1100, 0b1110};
  const std::optional<size_t> test =
      decoder.take_one_of({"notanumber", "infinite", "subnormal", "normal", "finite", "number"});
  if (!test) return decoder.refuse();
  const auto make = []<typename T>(T) {
    return lift([](T a, Mode mode) {
      const int row = std::isnan(a) ? 0 : std::isinf(a) ? 1 : flush_subnormal(a) != a ? 2 : 3;
      return mode.table >> row & 1;
    });
  };
  const Type type = decoder.take_type();
  decoder.emit_plain(for_float(type, make), 1, {.type = type, .table = kTables[*test]});
}

constexpr Rule kFloatRules[] = {
    {"add", binary_rule(std::plus())},
    {"sub", binary_rule(std::minus())},
    {"mul", binary_rule(std::multiplies())},
    {"fma", decode_fma},
    {"mad", decode_fma},
    {"div", decode_float_divide},
    {"min", decode_extreme<false>},
    {"max", decode_extreme<true>},
    {"neg", unary_rule(std::negate())},
    {"abs", unary_rule([](auto a) { return std::abs(a); })},
    {"sqrt", unary_rule([](auto a) { return std::sqrt(a); })},
    {"rcp", reciprocal_rule([](auto a) { return 1 / a; })},
    {"rsqrt", reciprocal_rule([](double a) { return 1 / std::sqrt(a); })},
    {"ex2", unary_rule([](auto a) { return std::exp2(a); })},
    {"lg2", unary_rule([](auto a) { return std::log2(a); })},
    {"sin", unary_rule([](auto a) { return std::sin(a); })},
    {"cos", unary_rule([](auto a) { return std::cos(a); })},
    {"tanh", unary_rule([](auto a) { return std::tanh(a); })},
    {"copysign", decode_copysign},
    {"testp", decode_test_class},
};

}  // namespace

std::span<const Rule> float_rules() { return kFloatRules; }

Slot emit_flush(Decoder& decoder, Slot source, Type type) {
  const Slot flushed = decoder.temporary();
  decoder.emit(flush_handler(type), {flushed, source});
  return flushed;
}

}  // namespace kfuse::sim
