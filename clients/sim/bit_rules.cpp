// Moves, logic, shifts and bit fields.

#include <algorithm>

#include "clients/sim/lanewise.h"
#include "clients/sim/rules.h"

namespace kfuse::sim {
namespace {

// Operands: the whole, then its parts from the lowest.
void pack_parts(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int width = instruction.mode.type.bits / instruction.mode.count;
  const uint64_t part_mask = low_bits(width);
  Lanes whole{};
  for (int i = 0; i < instruction.mode.count; ++i) {
    const Lanes& part = warp[instruction.operands[i + 1]];
    for (int lane = 0; lane < kWarpSize; ++lane) {
      whole[lane] |= (part[lane] & part_mask) << (i * width);
    }
  }
  warp.write(instruction.operands[0], whole, lanes);
}

// Operands: the parts from the lowest, then the whole.
void unpack_parts(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int width = instruction.mode.type.bits / instruction.mode.count;
  Lanes rest = warp[instruction.operands[instruction.mode.count]];
  for (int i = 0; i < instruction.mode.count; ++i) {
    warp.write(instruction.operands[i], rest, lanes);
    for (uint64_t& bits : rest) bits >>= width;
  }
}

void copy_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.write(instruction.operands[0], warp[instruction.operands[1]], lanes);
}

void decode_move(Decoder& decoder) {
  const Type type = decoder.take_type();
  const size_t count = std::max(decoder.list_size(0), decoder.list_size(1));
  if (count == 0) return decoder.emit_plain(copy_lanes, 1, {.type = type});
  if (count != 2 && count != 4) return decoder.refuse();
  const bool unpacks = decoder.list_size(0) > 0;
  Slots slots = decoder.results(unpacks ? count : 1);
  for (const Slot source : decoder.sources(unpacks ? 1 : count, {})) slots.push_back(source);
  decoder.emit(unpacks ? unpack_parts : pack_parts, slots,
               {.type = type, .count = static_cast<uint8_t>(count)});
}

// An address is the same in its state space and as a generic address.
void decode_convert_address(Decoder& decoder) {
  decoder.take("to");
  decoder.take_space();
  decoder.emit_plain(copy_lanes, 1, {.type = decoder.take_type()});
}

// The rule for an instruction with one type, `kSources` sources and no other modifier.
template <int kSources, typename Operation>
constexpr auto plain_rule(Operation) {
  return +[](Decoder& decoder) {
    decoder.emit_plain(lift(Operation()), kSources, {.type = decoder.take_type()});
  };
}

void decode_shift_right(Decoder& decoder) {
  const auto make = []<typename T>(T) {
    return lift([](T a, uint32_t count) {
      constexpr uint32_t kLargest = 8 * sizeof(T) - 1;
      return std::is_signed_v<T> || count <= kLargest ? a >> std::min(count, kLargest) : 0;
    });
  };
  decoder.emit_plain(for_integer(decoder.take_type(), make), 2);
}

template <bool kLeft>
Handler funnel_shift() {
  return lift([](uint32_t low, uint32_t high, uint32_t count, Mode mode) {
    const uint64_t both = uint64_t{high} << 32 | low;
    count = mode.saturate ? std::min(count, 32U) : count % 32;
    return kLeft ? both << count >> 32 : both >> count;
  });
}

void decode_funnel_shift(Decoder& decoder) {
  const bool left = decoder.take("l");
  const bool clamp = decoder.take("clamp");
  if (!(left || decoder.take("r")) || !(clamp || decoder.take("wrap"))) decoder.refuse();
  decoder.emit_plain(left ? funnel_shift<true>() : funnel_shift<false>(), 3,
                     {.type = decoder.take_type(), .saturate = clamp});
}

void decode_bit_mask(Decoder& decoder) {
  const auto field = [](uint32_t position, uint32_t length, Mode mode) {
    const auto limited = [&](uint32_t x) { return mode.saturate ? std::min(x, 32U) : x % 32; };
    return low_bits(limited(length)) << limited(position);
  };
  const bool clamp = decoder.take("clamp");
  if (!(clamp || decoder.take("wrap")) || !decoder.take("b32")) return decoder.refuse();
  decoder.emit_plain(lift(field), 2, {.saturate = clamp});
}

uint64_t extract_field(uint64_t bits, uint8_t position, uint8_t length, Type type) {
  if (length == 0) return 0;
  if (position >= type.bits) {
    return type.kind == Type::kSigned ? -(bits >> (type.bits - 1) & 1) : 0;
  }
  return extend(bits >> position, {type.kind, std::min<uint8_t>(length, type.bits - position)});
}

uint64_t insert_field(uint64_t field, uint64_t bits, uint8_t position, uint8_t length) {
  if (position >= 64) return bits;
  const uint64_t mask = low_bits(length) << position;
  return (bits & ~mask) | (field << position & mask);
}

// Each nibble of `selector` picks one of eight bytes, or with its top bit, that byte's sign.
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t both = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint32_t byte = both >> (8 * (selector & 7)) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

uint32_t apply_truth_table(uint32_t a, uint32_t b, uint32_t c, uint8_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

uint64_t reverse_bits(uint64_t bits, Type type) {
  uint64_t result = 0;
  for (int i = 0; i < type.bits; ++i) result = result << 1 | (bits >> i & 1);
  return result;
}

// The position of the highest bit that differs from the sign, or -1.
int highest_significant_bit(uint64_t bits, Type type) {
  bits = extend(bits, type);
  if (type.kind == Type::kSigned && static_cast<int64_t>(bits) < 0) bits = ~bits;
  return 63 - std::countl_zero(bits);
}

void decode_find_bit(Decoder& decoder) {
  const auto position = [](uint64_t a, Mode mode) { return highest_significant_bit(a, mode.type); };
  const auto shift = [](uint64_t a, Mode mode) {
    const int bit = highest_significant_bit(a, mode.type);
    return bit < 0 ? bit : mode.type.bits - 1 - bit;
  };
  decoder.emit_plain(decoder.take("shiftamt") ? lift(shift) : lift(position), 1,
                     {.type = decoder.take_type()});
}

constexpr Rule kBitRules[] = {
    {"mov", decode_move},
    {"cvta", decode_convert_address},
    {"and", plain_rule<2>([](uint64_t a, uint64_t b) { return a & b; })},
    {"or", plain_rule<2>([](uint64_t a, uint64_t b) { return a | b; })},
    {"xor", plain_rule<2>([](uint64_t a, uint64_t b) { return a ^ b; })},
    {"not", plain_rule<1>([](uint64_t a) { return ~a; })},
    {"cnot", plain_rule<1>([](uint64_t a, Mode mode) { return extend(a, mode.type) == 0; })},
    {"lop3", plain_rule<4>([](uint32_t a, uint32_t b, uint32_t c, uint8_t table) {
       return apply_truth_table(a, b, c, table);
     })},
    {"selp", plain_rule<3>([](uint64_t a, uint64_t b, uint64_t predicate) {
       return b ^ ((a ^ b) & -(predicate & 1));
     })},
    {"shl", plain_rule<2>([](uint64_t a, uint32_t count) { return count < 64 ? a << count : 0; })},
    {"shr", decode_shift_right},
    {"shf", decode_funnel_shift},
    {"bfe", plain_rule<3>([](uint64_t a, uint8_t position, uint8_t length, Mode mode) {
       return extract_field(a, position, length, mode.type);
     })},
    {"bfi", plain_rule<4>([](uint64_t field, uint64_t a, uint8_t position, uint8_t length) {
       return insert_field(field, a, position, length);
     })},
    {"bmsk", decode_bit_mask},
    {"prmt", plain_rule<3>([](uint32_t low, uint32_t high, uint32_t selector) {
       return permute_bytes(low, high, selector);
     })},
    {"popc",
     plain_rule<1>([](uint64_t a, Mode mode) { return std::popcount(extend(a, mode.type)); })},
    {"clz", plain_rule<1>([](uint64_t a, Mode mode) {
       return mode.type.bits - 1 - highest_significant_bit(a, mode.type);
     })},
    {"brev", plain_rule<1>([](uint64_t a, Mode mode) { return reverse_bits(a, mode.type); })},
    {"bfind", decode_find_bit},
};

}  // namespace

std::span<const Rule> bit_rules() { return kBitRules; }

}  // namespace kfuse::sim
