#include "compiler/ir/place.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "support/status.h"

namespace kfuse {
namespace {

// Each is in the order of its enum.
constexpr auto kTargetNames =
    std::to_array<std::string_view>({"gpu", "kernels", "cpu", "framework"});
constexpr auto kLayoutNames = std::to_array<std::string_view>({"any", "nchw", "nhwc"});

// "any", each dtype at its number, and "tf32".
std::vector<std::string_view> precision_names() {
  std::vector<std::string_view> names = {"any"};
  for (int number = 1; number < static_cast<int>(DType::kOpaque); ++number) {
    names.push_back(name_of(static_cast<DType>(number)));
  }
  names.emplace_back("tf32");
  return names;
}

absl::StatusOr<int> find_word(std::string_view noun, std::string_view word,
                              std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, word);
  if (found != names.end()) return found - names.begin();
  return invalid_argument("a {} is one of {}, not {}", noun, fmt::join(names, ", "), quote(word));
}

absl::StatusOr<Place> parse_place(const std::string& text) {
  std::vector<std::string> words = absl::StrSplit(
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)), absl::MaxSplits('/', 2));
  words.resize(3, "any");
  KFUSE_ASSIGN_OR_RETURN(const int target, find_word("target", words[0], kTargetNames));
  KFUSE_ASSIGN_OR_RETURN(const int precision, find_word("precision", words[1], precision_names()));
  KFUSE_ASSIGN_OR_RETURN(const int layout, find_word("layout", words[2], kLayoutNames));
  const bool is_tf32 = words[1] == "tf32";
  return Place{static_cast<Place::Kind>(target),
               is_tf32 ? DType::kF32 : dtype_from_number(precision), is_tf32,
               static_cast<Place::ImageOrder>(layout)};
}

}  // namespace

absl::StatusOr<std::vector<Place>> parse_places(std::span<const std::string> texts) {
  std::vector<Place> places;
  for (const std::string& text : texts) {
    const absl::StatusOr<Place> place = parse_place(text);
    if (!place.ok()) return with_context(place.status(), "place " + quote(text));
    places.push_back(*place);
  }
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());
  return places;
}

std::string to_string(const Place& place) {
  const std::string_view precision = place.precision ? name_of(*place.precision) : "any";
  return fmt::format("{}/{}/{}", kTargetNames[static_cast<int>(place.target)],
                     place.allows_tf32 ? "tf32" : precision,
                     kLayoutNames[static_cast<int>(place.layout)]);
}

}  // namespace kfuse
