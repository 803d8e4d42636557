// Makes an instruction's handler of a function on one lane's values.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <utility>

#include "clients/sim/program.h"
#include "clients/sim/warp.h"

namespace kfuse::sim {

// The only NaN that a GPU's single-precision arithmetic gives.
inline constexpr uint32_t kCanonicalNan = 0x7fffffff;

template <typename T>
T from_bits(uint64_t bits) {
  if constexpr (std::same_as<T, bool>) {
    return (bits & 1) != 0;
  } else if constexpr (std::same_as<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::same_as<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <typename T>
uint64_t to_bits(T value) {
  if constexpr (std::same_as<T, float>) {
    return std::isnan(value) ? kCanonicalNan : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::same_as<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// The low `count` bits set, for a count from 0 to 64.
inline uint64_t low_bits(uint32_t count) {
  return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0};
}

// Extends the low bits of a value to 64, with the sign if `type` is signed.
inline uint64_t extend(uint64_t bits, Type type) {
  const uint64_t sign = uint64_t{type.kind == Type::kSigned} << (type.bits - 1);
  return ((bits & low_bits(type.bits)) ^ sign) - sign;
}

// What .sat does to a float: clamps it to [0, 1], and makes NaN 0.
template <typename T>
T saturate(T value) {
  return value > 0 ? std::min(value, T{1}) : T{0};
}

template <typename T>
T flush_subnormal(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
}

// A NaN loses to a number, and -0 is less than +0.
template <bool kMaximum, typename T>
T extreme_number(T a, T b) {
  if (std::isnan(a)) return b;
  if (a == b) return std::signbit(a) == kMaximum ? b : a;
  return (kMaximum ? b > a : b < a) ? b : a;
}

template <typename Function, typename Signature = decltype(&Function::operator())>
struct Lanewise;

template <typename Function, typename Result, typename... Arguments>
struct Lanewise<Function, Result (Function::*)(Arguments...) const> {
  [[gnu::flatten]] static void run(Warp& warp, const Instruction& instruction, Mask lanes) {
    run_on(warp, instruction, lanes, std::index_sequence_for<Arguments...>());
  }

  // Idle lanes are computed too, and dropped: a loop with no test in it becomes vector code.
  template <size_t... kIndex>
  static void run_on(Warp& warp, const Instruction& instruction, Mask lanes,
                     std::index_sequence<kIndex...>) {
    const Mode mode = instruction.mode;
    const std::array sources = {warp[instruction.operands[kIndex + 1]].data()...};
    Lanes results;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      results[lane] = to_bits(Function()(argument<Arguments>(sources[kIndex][lane], mode)...));
    }
    warp.write(instruction.operands[0], results, lanes);
  }

  template <typename T>
  static T argument(uint64_t bits, Mode mode) {
    if constexpr (std::same_as<T, Mode>) {
      return mode;
    } else {
      return from_bits<T>(bits);
    }
  }
};

// `function` captures nothing and is defined for every value. Its parameters are the instruction's
// sources, whose types say how to read them, and optionally its Mode at the end.
template <typename Function>
Handler lift(Function) {
  return Lanewise<Function>::run;
}

// Each of these calls `make` with a zero of the C++ type for `type`, or gives null if it has none.

template <typename Make>
Handler for_integer(Type type, Make make) {
  if (!type.is_integer()) return nullptr;
  const bool is_signed = type.kind == Type::kSigned;
  switch (type.bits) {
    case 16: return is_signed ? make(int16_t{}) : make(uint16_t{});
    case 32: return is_signed ? make(int32_t{}) : make(uint32_t{});
    case 64: return is_signed ? make(int64_t{}) : make(uint64_t{});
    default: return nullptr;
  }
}

template <typename Make>
Handler for_float(Type type, Make make) {
  if (type == kF32) return make(float{});
  return type == kF64 ? make(double{}) : nullptr;
}

}  // namespace kfuse::sim
