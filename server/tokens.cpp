#include "server/tokens.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <vector>

#include "support/digest.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr size_t kLongestNamespace = 64;
constexpr size_t kShortestToken = 16;

bool is_namespace(std::string_view text) {
  return text.size() <= kLongestNamespace && std::ranges::all_of(text, [](char letter) {
           return absl::ascii_isalnum(letter) || letter == '-' || letter == '_';
         });
}

}  // namespace

absl::StatusOr<Tokens> Tokens::read(const std::filesystem::path& file) {
  KFUSE_ASSIGN_OR_RETURN(const std::vector<Line> lines, read_lines(file));
  Tokens tokens;
  tokens.admits_everybody_ = false;
  tokens.namespaces_.clear();
  for (const Line& line : lines) {
    const auto refuse = [&](const std::string& cause) {
      return invalid_argument("{}, line {}: {}", quote(file.native()), line.number, cause);
    };
    const std::vector<std::string> words =
        absl::StrSplit(line.text, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.size() != 2) return refuse("it is not NAMESPACE TOKEN");
    if (!is_namespace(words[0])) {
      return refuse(
          fmt::format("a namespace is up to {} letters, digits, - and _", kLongestNamespace));
    }
    if (words[1].size() < kShortestToken) {
      return refuse(fmt::format("a token has at least {} characters", kShortestToken));
    }
    if (!tokens.owners_.emplace(sha256(words[1]).bytes(), words[0]).second) {
      return refuse("an earlier line has the same token");
    }
    tokens.namespaces_.insert(words[0]);
  }
  return tokens;
}

absl::StatusOr<Tenant> Tokens::tenant_of(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (admits_everybody_) return Tenant{std::string(kDefaultNamespace)};
  if (!absl::StartsWithIgnoreCase(to_absl(authorization), to_absl(kScheme))) {
    return absl::UnauthenticatedError(
        "this server needs a token: set KFUSE_TOKEN, or send `authorization: Bearer TOKEN`");
  }
  const auto found = owners_.find(to_absl(sha256(authorization.substr(kScheme.size())).bytes()));
  if (found == owners_.end()) return absl::UnauthenticatedError("the token is not known here");
  return Tenant{found->second, namespaces_.size() == 1};
}

}  // namespace kfuse
