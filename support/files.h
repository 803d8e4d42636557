// Reads and writes whole files. Errors name the path and the system's reason.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse {

absl::StatusOr<std::string> read_file(const std::filesystem::path& path);

// `size` bytes of a regular file, from `offset`. Allocates only if the file holds them.
absl::StatusOr<std::string> read_file_range(const std::filesystem::path& path, uint64_t offset,
                                            uint64_t size);

// Replaces a regular file in one step, so that a failure leaves the old one whole. A link is
// followed, and a device or a pipe is written in place.
absl::Status write_file(const std::filesystem::path& path, std::string_view bytes);

// The same, for a file that only the user can read at any moment, and for bytes that `produce`
// hands over in pieces. If it fails, so does this.
using ByteSink = absl::FunctionRef<void(std::string_view)>;
absl::Status write_private_file(const std::filesystem::path& path,
                                absl::FunctionRef<absl::Status(ByteSink)> produce);

struct Line {
  int number = 0;  // From 1.
  std::string text;
};

// The lines of a settings file, without the spaces around them and without a byte-order mark. Those
// that are empty or start with # are left out. The others must be printable ASCII. Errors quote no
// line, so that the file may hold secrets.
absl::StatusOr<std::vector<Line>> read_lines(const std::filesystem::path& path);

// Makes a folder and its parents, unless they are there.
absl::Status make_folder(const std::filesystem::path& path);

// The file in `folder` for a name that came from a model or a plan. `/`, `%` and control characters
// become %XX, so that no name leaves the folder and no two share a file.
std::filesystem::path file_for_name(const std::filesystem::path& folder, std::string_view name,
                                    std::string_view extension);

}  // namespace kfuse
