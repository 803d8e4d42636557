// setp, set and slct.

#include "clients/sim/float_format.h"
#include "clients/sim/lanewise.h"
#include "clients/sim/rules.h"

namespace kfuse::sim {
namespace {

// The rows of a comparison's truth table.
constexpr uint8_t kLess = 1;
constexpr uint8_t kEqual = 2;
constexpr uint8_t kGreater = 4;
constexpr uint8_t kUnordered = 8;

constexpr std::pair<std::string_view, uint8_t> kComparisons[] = {
    {"eq", kEqual},
    {"ne", kLess | kGreater},
    {"lt", kLess},
    {"le", kLess | kEqual},
    {"gt", kGreater},
    {"ge", kGreater | kEqual},
    {"lo", kLess},
    {"ls", kLess | kEqual},
    {"hi", kGreater},
    {"hs", kGreater | kEqual},
    {"equ", kUnordered | kEqual},
    {"neu", kUnordered | kLess | kGreater},
    {"ltu", kUnordered | kLess},
    {"leu", kUnordered | kLess | kEqual},
    {"gtu", kUnordered | kGreater},
    {"geu", kUnordered | kGreater | kEqual},
    {"num", kLess | kEqual | kGreater},
    {"nan", kUnordered},
};

uint8_t take_comparison(Decoder& decoder) {
  for (const auto& [name, table] : kComparisons) {
    if (decoder.take(name)) return table;
  }
  decoder.refuse();
  return 0;
}

void emit_comparison(Decoder& decoder, uint8_t table, Type type, Slots slots) {
  if (type == kF32 && decoder.take("ftz")) {
    slots = {slots[0], emit_flush(decoder, slots[1], type), emit_flush(decoder, slots[2], type)};
  }
  const auto make = []<typename T>(T) {
    return lift([](T a, T b, Mode mode) {
      const int row = (a < b) * kLess + (a == b) * kEqual + (a > b) * kGreater;
      return (mode.table & (row != 0 ? row : kUnordered)) != 0;
    });
  };
  decoder.emit(type.is_integer() ? for_integer(type, make) : for_float(type, make), slots,
               {.table = table});
}

// Operands: the results for a comparison and for its negation, the comparison, a predicate to
// combine each with, and the value of true. Row 2 * comparison + predicate of the table decides.
void combine_comparison(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto& slots = instruction.operands;
  for (const int lane : EachLane(lanes)) {
    const uint64_t row = 2 * (warp[slots[2]][lane] & 1) + (warp[slots[3]][lane] & 1);
    warp[slots[0]][lane] = (instruction.mode.table >> row & 1) * warp[slots[4]][lane];
    warp[slots[1]][lane] = instruction.mode.table >> (row ^ 2) & 1;
  }
}

// Of pairs, the first predicate compares the lower halves and the second the upper ones.
void decode_half_comparison(Decoder& decoder, Mode mode) {
  const Handler widen = lift([](uint32_t pair, uint32_t shift, Mode half) {
    const uint16_t bits = pair >> shift;
    return half.type == kF16 ? Half::to_double(bits) : BrainHalf::to_double(bits);
  });
  const uint8_t table = take_comparison(decoder);
  const auto [lower, upper] = decoder.result_pair();
  if (mode.count == 1 && upper != kSink) return decoder.refuse();
  const Slots sources = {decoder.source(), decoder.source()};
  for (int k = 0; k < mode.count; ++k) {
    Slots slots = {k == 0 ? lower : upper};
    for (const Slot source : sources) {
      slots.push_back(decoder.temporary());
      decoder.emit(widen, {slots.back(), source, decoder.literal(uint64_t{16} * k)}, mode);
    }
    emit_comparison(decoder, table, kF64, slots);
  }
}

// `set` is `setp` with a number for true.
void decode_set(Decoder& decoder) {
  uint64_t truth = 1;
  if (decoder.opcode() == "set") {
    const Type result_type = decoder.take_type();
    if (result_type.bits != 32) decoder.refuse();
    truth = result_type == kF32 ? to_bits(1.0F) : UINT32_MAX;
  } else if (const std::optional<Mode> halves = take_half_type(decoder)) {
    return decode_half_comparison(decoder, *halves);
  }
  const Type type = decoder.take_type();
  const std::optional<size_t> logic = decoder.take_one_of({"and", "or", "xor"});
  const auto [result, negation] = decoder.result_pair();
  const bool is_plain = truth == 1 && !logic && negation == kSink;
  const Slot outcome = is_plain ? result : decoder.temporary();
  emit_comparison(decoder, take_comparison(decoder), type,
                  {outcome, decoder.source(type), decoder.source(type)});
  if (is_plain) return;
  constexpr uint8_t kLogicTables[] = {0b1000, 0b1110, 0b0110};
  decoder.emit(combine_comparison,
               {result, negation, outcome, logic ? decoder.source() : decoder.literal(1),
                decoder.literal(truth)},
               {.table = kLogicTables[logic.value_or(0)]});
}

void decode_select_by_sign(Decoder& decoder) {
  const Type type = decoder.take_type();
  const Type sign_type = decoder.take_type();
  const Slots slots = {decoder.result(), decoder.source(type), decoder.source(type),
                       decoder.temporary()};
  emit_comparison(decoder, kGreater | kEqual, sign_type,
                  {slots[3], decoder.source(sign_type), decoder.literal(0)});
  decoder.emit(lift([](uint64_t a, uint64_t b, bool first) { return first ? a : b; }), slots);
}

constexpr Rule kComparisonRules[] = {
    {"setp", decode_set},
    {"set", decode_set},
    {"slct", decode_select_by_sign},
};

}  // namespace

std::span<const Rule> comparison_rules() { return kComparisonRules; }

}  // namespace kfuse::sim
