// PTX as it is written: plain data whose names are views into the text, which must outlive it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kfuse::sim {

struct Type {
  enum Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat, kBrainFloat, kPredicate };

  Kind kind = kBits;
  uint8_t bits = 64;

  constexpr bool is_integer() const { return kind <= kSigned; }
  constexpr uint32_t bytes() const { return (bits + 7) / 8; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kF16{Type::kFloat, 16};
inline constexpr Type kBf16{Type::kBrainFloat, 16};
inline constexpr Type kF32{Type::kFloat, 32};
inline constexpr Type kF64{Type::kFloat, 64};

enum class Space : uint8_t {
  kGeneric,
  kRegister,
  kGlobal,
  kConst,
  kShared,
  kCluster,  // The shared memory of any block in the cluster.
  kLocal,
  kParam,
};

struct Operand {
  enum Kind : uint8_t {
    kName,     // `name`, `name+bits` or `!name`
    kInteger,  // `bits`
    kFloat32,  // `bits`
    kFloat64,  // `bits`
    kAddress,  // [`name`+`bits`]
    kList,     // {`items`} or (`items`)
    kPair,     // `items[0]`|`items[1]`
  };

  Kind kind = kName;
  bool negated = false;
  std::string_view name;
  uint64_t bits = 0;
  std::vector<Operand> items;
};

// A register, a numbered run of registers, a variable or a parameter.
struct Declaration {
  std::string_view name;
  Space space = Space::kRegister;
  Type type;
  uint32_t alignment = 1;
  uint32_t size = 0;        // The bytes, or 0 for an array declared with `[]`.
  uint64_t run_length = 0;  // N of `%r<N>`.
  std::vector<std::byte> initializer;
};

struct Statement;

// What stands between a pair of braces.
struct Body {
  std::vector<Declaration> declarations;
  std::vector<Statement> statements;
};

struct Statement {
  enum Kind : uint8_t { kInstruction, kLabel, kBody };

  Kind kind = kInstruction;
  uint32_t line = 0;
  std::string_view name;  // The label, or the opcode with its modifiers.
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  Body body;
};

struct Function {
  std::string_view name;
  uint32_t line = 0;
  bool is_kernel = false;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  std::optional<uint64_t> max_threads;  // From __launch_bounds__.
  std::vector<uint32_t> block_shape;    // From .reqntid.
  std::vector<uint32_t> cluster_shape;  // From __cluster_dims__.
  Body body;
};

struct SourceFile {
  std::vector<Declaration> variables;
  std::vector<Function> functions;  // A function that is merely declared is left out.
};

// The type or state space with this name, which has no leading dot.
std::optional<Type> type_named(std::string_view name);
std::optional<Space> space_named(std::string_view name);

// The bits of a literal as a value of `type`.
uint64_t literal_bits(const Operand& literal, Type type);

}  // namespace kfuse::sim
