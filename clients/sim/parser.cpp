#include "clients/sim/parser.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <memory>
#include <utility>

#include "clients/sim/lexer.h"
#include "support/status.h"

namespace kfuse::sim {
namespace {

constexpr int kMaxBraceDepth = 32;
constexpr uint32_t kMaxAlignment = 1024;

template <typename T, typename... Base>
std::optional<T> whole_number(std::string_view text, Base... base) {
  T value{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base...);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

std::optional<Operand> read_literal(std::string_view text) {
  const auto literal = [](Operand::Kind kind, std::optional<uint64_t> bits) {
    return bits ? std::optional(Operand{.kind = kind, .bits = *bits}) : std::nullopt;
  };
  if (text.ends_with('U')) text.remove_suffix(1);
  if (text.size() > 2 && text[0] == '0') {
    const std::string_view digits = text.substr(2);
    switch (absl::ascii_tolower(text[1])) {
      case 'f': return literal(Operand::kFloat32, whole_number<uint32_t>(digits, 16));
      case 'd': return literal(Operand::kFloat64, whole_number<uint64_t>(digits, 16));
      case 'x': return literal(Operand::kInteger, whole_number<uint64_t>(digits, 16));
      case 'b': return literal(Operand::kInteger, whole_number<uint64_t>(digits, 2));
      default: break;
    }
  }
  if (text.find_first_of(".eE") == std::string_view::npos) {
    return literal(Operand::kInteger, whole_number<uint64_t>(text, text[0] == '0' ? 8 : 10));
  }
  const std::optional<double> value = whole_number<double>(text);
  return value ? literal(Operand::kFloat64, std::bit_cast<uint64_t>(*value)) : std::nullopt;
}

// A recursive-descent parser. The first error is kept and ends the input, so that every rule
// unwinds without checks of its own.
class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text), token_(lexer_.next()) {}

  absl::StatusOr<SourceFile> parse_file() {
    parse_header();
    SourceFile file;
    while (token_.kind != Token::kEnd) {
      if (accept(".visible") || accept(".extern") || accept(".weak") || accept_pragma() ||
          skip_debug_information())
        continue;
      if (token_.text == ".entry" || token_.text == ".func") {
        parse_function(file.functions);
      } else {
        parse_declarations(file.variables);
      }
    }
    KFUSE_RETURN_IF_ERROR(status_);
    return file;
  }

 private:
  void parse_header() {
    expect(".version");
    expect(Token::kNumber, "a version");
    expect(".target");
    do {
      expect(Token::kName, "a target");
    } while (accept(","));
    expect(".address_size");
    expect("64");
  }

  void parse_function(std::vector<Function>& functions) {
    Function function{.line = token_.line, .is_kernel = advance() == ".entry"};
    if (!function.is_kernel) function.results = parse_parameters();
    function.name = expect(Token::kName, "a function's name");
    function.parameters = parse_parameters();
    parse_attributes(function);
    if (accept(";")) return;
    expect("{");
    function.body = parse_body(0);
    functions.push_back(std::move(function));
  }

  std::vector<Declaration> parse_parameters() {
    std::vector<Declaration> parameters;
    if (!accept("(") || accept(")")) return parameters;
    do {
      if (token_.text != ".param") fail("'.param'");
      parameters.push_back(parse_declarator(parse_specifiers()));
    } while (accept(","));
    expect(")");
    return parameters;
  }

  void parse_attributes(Function& function) {
    while (true) {
      if (accept(".maxntid")) {
        function.max_threads = 1;
        do {
          *function.max_threads *= parse_count(UINT16_MAX);
        } while (accept(","));
      } else if (accept(".reqntid")) {
        function.block_shape = parse_shape();
      } else if (accept(".reqnctapercluster")) {
        function.cluster_shape = parse_shape();
      } else if (accept(".minnctapersm") || accept(".maxnreg")) {
        parse_count(UINT16_MAX);
      } else if (!accept(".noreturn") && !accept(".explicitcluster") && !accept_pragma()) {
        return;
      }
    }
  }

  std::vector<uint32_t> parse_shape() {
    std::vector<uint32_t> shape;
    do {
      shape.push_back(parse_count(UINT16_MAX));
    } while (shape.size() < 3 && accept(","));
    return shape;
  }

  // These directives end with no semicolon.
  bool skip_debug_information() {
    if (accept(".file")) {
      parse_count(UINT32_MAX);
      expect(Token::kString, "a file's name");
      while (accept(",")) expect(Token::kNumber, "a file's time or size");
    } else if (accept(".loc")) {
      skip_source_position();
      if (!accept(",")) return true;
      expect("function_name");
      parse_name();
      expect(",");
      expect("inlined_at");
      skip_source_position();
    } else if (accept(".section")) {
      expect(Token::kDirective, "a section's name");
      expect("{");
      while (token_.kind != Token::kEnd && token_.text != "}") advance();
      expect("}");
    } else {
      return false;
    }
    return true;
  }

  // A file, a line and a column.
  void skip_source_position() {
    for (int k = 0; k < 3; ++k) parse_count(UINT32_MAX);
  }

  bool accept_pragma() {
    if (!accept(".pragma")) return false;
    expect(Token::kString, "a string");
    expect(";");
    return true;
  }

  // After the opening brace.
  Body parse_body(int depth) {
    if (depth == kMaxBraceDepth) fail("fewer nested braces");
    Body body;
    while (status_.ok() && !accept("}")) {
      if (accept_pragma() || skip_debug_information()) continue;
      if (token_.kind == Token::kDirective) {
        parse_declarations(body.declarations);
      } else if (const uint32_t line = token_.line; accept("{")) {
        body.statements.push_back(
            {.kind = Statement::kBody, .line = line, .body = parse_body(depth + 1)});
      } else if (!accept(";")) {
        body.statements.push_back(parse_statement());
      }
    }
    return body;
  }

  void parse_declarations(std::vector<Declaration>& declarations) {
    const Declaration specifiers = parse_specifiers();
    do {
      declarations.push_back(parse_declarator(specifiers));
      if (accept("=")) parse_initializer(declarations.back());
    } while (accept(","));
    expect(";");
  }

  // The part of a declaration before its name: `.shared .align 4 .b8`.
  Declaration parse_specifiers() {
    Declaration declaration;
    declaration.space = expect_directive(space_named, "a declaration");
    if (accept(".align")) declaration.alignment = parse_count(kMaxAlignment);
    declaration.type = expect_directive(type_named, "a type");
    declaration.size = declaration.type.bytes();
    declaration.alignment = std::max(declaration.alignment, declaration.size);
    if (accept(".ptr")) {
      if (token_.kind == Token::kDirective && space_named(token_.text.substr(1))) advance();
      if (accept(".align")) parse_count(kMaxAlignment);
    }
    return declaration;
  }

  Declaration parse_declarator(Declaration declaration) {
    declaration.name = expect(Token::kName, "a name");
    if (accept("<")) {
      declaration.run_length = parse_count(UINT32_MAX);
      expect(">");
    }
    while (accept("[")) {
      const uint64_t limit = kMaxVariableBytes / std::max(declaration.size, 1U);
      declaration.size *= token_.text == "]" ? 0 : parse_count(limit);
      expect("]");
    }
    return declaration;
  }

  void parse_initializer(Declaration& declaration) {
    const bool braced = accept("{");
    do {
      if (declaration.initializer.size() >= declaration.size) fail("the initializer's end");
      const uint64_t bits = literal_bits(parse_literal(), declaration.type);
      for (uint32_t i = 0; i < declaration.type.bytes(); ++i) {
        declaration.initializer.push_back(static_cast<std::byte>(bits >> (8 * i)));
      }
    } while (braced && accept(","));
    if (braced) expect("}");
  }

  Statement parse_statement() {
    Statement statement{.line = token_.line};
    if (accept("@")) statement.guard = parse_name();
    statement.name = expect(Token::kName, "an instruction");
    if (!statement.guard && accept(":")) {
      statement.kind = Statement::kLabel;
    } else if (!accept(";")) {
      do {
        statement.operands.push_back(parse_operand());
      } while (accept(","));
      expect(";");
    }
    return statement;
  }

  Operand parse_operand() {
    if (accept("{")) return parse_list("}");
    if (accept("(")) return parse_list(")");
    if (accept("[")) {
      Operand address = parse_name();
      address.kind = Operand::kAddress;
      expect("]");
      return address;
    }
    Operand first = parse_scalar();
    if (!accept("|")) return first;
    return {.kind = Operand::kPair, .items = {std::move(first), parse_name()}};
  }

  Operand parse_list(std::string_view closer) {
    Operand list{.kind = Operand::kList};
    if (accept(closer)) return list;
    do {
      list.items.push_back(parse_scalar());
    } while (accept(","));
    expect(closer);
    return list;
  }

  Operand parse_scalar() {
    return token_.kind == Token::kNumber || token_.text == "-" ? parse_literal() : parse_name();
  }

  Operand parse_name() {
    Operand operand{.negated = accept("!"), .name = expect(Token::kName, "an operand")};
    if (accept("+")) operand.bits = parse_literal().bits;
    return operand;
  }

  Operand parse_literal() {
    const bool negative = accept("-");
    std::optional<Operand> literal;
    if (token_.kind == Token::kNumber) literal = read_literal(token_.text);
    if (!literal) {
      fail("a number");
      return {};
    }
    advance();
    if (negative && literal->kind == Operand::kInteger) literal->bits = -literal->bits;
    if (negative && literal->kind == Operand::kFloat32) literal->bits ^= uint64_t{1} << 31;
    if (negative && literal->kind == Operand::kFloat64) literal->bits ^= uint64_t{1} << 63;
    return *literal;
  }

  uint64_t parse_count(uint64_t limit) {
    const std::optional<uint64_t> count = whole_number<uint64_t>(token_.text);
    if (!count || *count > limit) {
      fail(fmt::format("a number up to {}", limit));
      return 0;
    }
    advance();
    return *count;
  }

  template <typename T>
  T expect_directive(std::optional<T> (*named)(std::string_view), std::string_view what) {
    std::optional<T> value;
    if (token_.kind == Token::kDirective) value = named(token_.text.substr(1));
    if (!value) fail(what);
    advance();
    return value.value_or(T{});
  }

  std::string_view expect(Token::Kind kind, std::string_view what) {
    if (token_.kind != kind) fail(what);
    return advance();
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail(fmt::format("'{}'", text));
  }

  bool accept(std::string_view text) {
    if (token_.text != text) return false;
    advance();
    return true;
  }

  std::string_view advance() { return std::exchange(token_, lexer_.next()).text; }

  void fail(std::string_view expected) {
    status_.Update(invalid_argument("PTX line {}: expected {}, found {}", token_.line, expected,
                                    token_.kind == Token::kEnd ? "the end" : quote(token_.text)));
    lexer_ = Lexer("");
    token_ = {};
  }

  Lexer lexer_;
  Token token_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<SourceFile> parse_ptx(std::string_view text) { return Parser(text).parse_file(); }

}  // namespace kfuse::sim
