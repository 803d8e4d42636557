#include "support/files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

#include "support/status.h"

namespace kfuse {
namespace {

namespace fs = std::filesystem;

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

std::error_code last_error() { return {errno, std::generic_category()}; }

absl::Status file_error(std::string_view action, const fs::path& path, std::error_code error) {
  const bool is_missing = error == std::errc::no_such_file_or_directory;
  return {is_missing ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          fmt::format("cannot {} {}: {}", action, quote(path.native()), error.message())};
}

using Producer = absl::FunctionRef<std::error_code(std::FILE*)>;

enum class Readers : uint8_t { kAsBefore, kUserAlone };

std::error_code write_bytes(const fs::path& path, int flags, mode_t mode, Producer produce) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, mode);
  File file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"));
  if (!file) return last_error();
  if (const std::error_code error = produce(file.get())) return error;
  return std::fclose(file.release()) == 0 ? std::error_code() : last_error();
}

std::error_code replace_file(const fs::path& path, fs::file_status old, Readers readers,
                             Producer produce) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) return error;
  const fs::path draft =
      target.parent_path() / fmt::format(".kfuse-{:08x}", std::random_device()());
  const bool is_private = readers == Readers::kUserAlone;
  error =
      write_bytes(draft, O_CREAT | O_EXCL, is_private ? S_IRUSR | S_IWUSR : DEFFILEMODE, produce);
  if (!error && fs::exists(old) && !is_private) fs::permissions(draft, old.permissions(), error);
  if (!error) fs::rename(draft, target, error);
  if (error && error != std::errc::file_exists) std::remove(draft.c_str());
  return error;
}

absl::Status write_pieces(const fs::path& path, Readers readers,
                          absl::FunctionRef<absl::Status(ByteSink)> produce) {
  absl::Status produced;
  const auto fill = [&](std::FILE* file) {
    std::error_code error;
    produced = produce([&](std::string_view bytes) {
      if (!error && std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size()) {
        error = last_error();
      }
    });
    return produced.ok() ? error : std::make_error_code(std::errc::operation_canceled);
  };
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  const bool is_special = fs::exists(old) && !fs::is_regular_file(old);
  error = is_special ? write_bytes(path, 0, 0, fill) : replace_file(path, old, readers, fill);
  return error && produced.ok() ? file_error("write", path, error) : produced;
}

}  // namespace

absl::StatusOr<std::string> read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) return file_error("read", path, last_error());
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) return file_error("read", path, last_error());
  return bytes;
}

absl::StatusOr<std::string> read_file_range(const fs::path& path, uint64_t offset, uint64_t size) {
  std::error_code error;
  const uint64_t length = fs::file_size(path, error);
  if (error) return file_error("read", path, error);
  if (offset > length || size > length - offset) {
    return data_loss("{} is cut off: it has {} bytes, and {} are wanted from offset {}",
                     quote(path.native()), length, size, offset);
  }
  std::string bytes(size, '\0');
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file || std::fseek(file.get(), static_cast<int64_t>(offset), SEEK_SET) != 0 ||
      std::fread(bytes.data(), 1, size, file.get()) != size) {
    return file_error("read", path, last_error());
  }
  return bytes;
}

absl::Status write_file(const fs::path& path, std::string_view bytes) {
  return write_pieces(path, Readers::kAsBefore, [&](ByteSink write) {
    write(bytes);
    return absl::OkStatus();
  });
}

absl::Status write_private_file(const fs::path& path,
                                absl::FunctionRef<absl::Status(ByteSink)> produce) {
  return write_pieces(path, Readers::kUserAlone, produce);
}

absl::StatusOr<std::vector<Line>> read_lines(const fs::path& path) {
  KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
  std::vector<Line> lines;
  int number = 0;
  for (const absl::string_view whole :
       absl::StrSplit(absl::StripPrefix(bytes, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    const std::string_view text = to_std(absl::StripAsciiWhitespace(whole));
    const auto is_plain = [](char c) { return absl::ascii_isprint(c) || c == '\t'; };
    if (text.starts_with('#') && text.find('\r') == std::string_view::npos) continue;
    if (!std::ranges::all_of(text, is_plain)) {
      return invalid_argument(
          "{}, line {}: it is not plain text; save the file as UTF-8, with "
          "ASCII outside comments and lines that end in LF or CRLF",
          quote(path.native()), number);
    }
    if (!text.empty()) lines.push_back({number, std::string(text)});
  }
  return lines;
}

absl::Status make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? file_error("make the folder", path, error) : absl::OkStatus();
}

fs::path file_for_name(const fs::path& folder, std::string_view name, std::string_view extension) {
  std::string escaped;
  for (const char c : name) {
    const bool is_plain = c != '/' && c != '%' && !absl::ascii_iscntrl(c);
    escaped += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<int>(c));
  }
  return folder / escaped.append(extension);
}

}  // namespace kfuse
