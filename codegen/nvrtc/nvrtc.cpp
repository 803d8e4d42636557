#include "codegen/nvrtc/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <string_view>

#include "support/environment.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr NvrtcVersion kFirstWithMinimal{12, 4};
constexpr NvrtcVersion kFirstWithCache{12, 9};

absl::StatusOr<void*> open_library(const std::filesystem::path& path) {
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  return failed_precondition("cannot load NVRTC: {}", dlerror());
}

template <typename Function>
absl::Status bind_symbol(void* handle, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(handle, name));
  if (function == nullptr) return failed_precondition("cannot load NVRTC: {}", dlerror());
  return absl::OkStatus();
}

std::vector<std::string> common_options(NvrtcVersion version) {
  std::vector<std::string> options = {"-std=c++17", "-fmad=false"};
  if (version >= kFirstWithMinimal) options.emplace_back("-minimal");
  // kfuse has its own cache, and a hit in NVRTC's would leave the log without ptxas's figures.
  if (version >= kFirstWithCache) options.emplace_back("-no-cache");
  return options;
}

// The largest N of every "N`unit`" in ptxas's part of a log, or 0.
int largest_figure(std::string_view log, std::string_view unit) {
  int largest = 0;
  const size_t start = log.find("ptxas info");
  for (size_t end = log.find(unit, start); end != std::string_view::npos;
       end = log.find(unit, end + 1)) {
    const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
    int figure = 0;
    std::from_chars(&log[begin], &log[end], figure);
    largest = std::max(largest, figure);
  }
  return largest;
}

std::string without_closing_nul(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

// NVRTC 12.1 numbers these comments with a counter that runs on from one compilation to the next.
std::string without_call_numbers(std::string ptx) {
  constexpr std::string_view kComment = " // callseq ";
  for (size_t at = ptx.find(kComment); at != std::string::npos; at = ptx.find(kComment, at)) {
    ptx.erase(at, ptx.find('\n', at) - at);
  }
  return ptx;
}

}  // namespace

struct Nvrtc::Library {
  // One of a program's outputs: the function that gives its size, and the one that copies it.
  struct Output {
    decltype(&nvrtcGetPTXSize) size;
    decltype(&nvrtcGetPTX) copy;
  };

  absl::Status bind(void* handle) {
    absl::Status status = bind_symbol(handle, "nvrtcVersion", get_version);
    status.Update(bind_symbol(handle, "nvrtcGetErrorString", describe));
    status.Update(bind_symbol(handle, "nvrtcGetNumSupportedArchs", count_architectures));
    status.Update(bind_symbol(handle, "nvrtcGetSupportedArchs", get_architectures));
    status.Update(bind_symbol(handle, "nvrtcCreateProgram", create));
    status.Update(bind_symbol(handle, "nvrtcCompileProgram", compile));
    status.Update(bind_symbol(handle, "nvrtcDestroyProgram", destroy));
    status.Update(bind_symbol(handle, "nvrtcGetProgramLogSize", log.size));
    status.Update(bind_symbol(handle, "nvrtcGetProgramLog", log.copy));
    status.Update(bind_symbol(handle, "nvrtcGetPTXSize", ptx.size));
    status.Update(bind_symbol(handle, "nvrtcGetPTX", ptx.copy));
    status.Update(bind_symbol(handle, "nvrtcGetCUBINSize", cubin.size));
    status.Update(bind_symbol(handle, "nvrtcGetCUBIN", cubin.copy));
    return status;
  }

  absl::Status describe_itself() {
    KFUSE_RETURN_IF_ERROR(check(get_version(&version.major, &version.minor)));
    int count = 0;
    KFUSE_RETURN_IF_ERROR(check(count_architectures(&count)));
    architectures.resize(count);
    return check(get_architectures(architectures.data()));
  }

  absl::Status check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    return internal_error("NVRTC failed with {}", describe(result));
  }

  absl::StatusOr<std::string> read(nvrtcProgram program, const Output& output) const {
    size_t size = 0;
    KFUSE_RETURN_IF_ERROR(check(output.size(program, &size)));
    std::string bytes(size, '\0');
    KFUSE_RETURN_IF_ERROR(check(output.copy(program, bytes.data())));
    return bytes;
  }

  using Program = std::unique_ptr<_nvrtcProgram, std::function<void(nvrtcProgram)>>;

  absl::StatusOr<Program> run(const std::string& source,
                              const std::vector<std::string>& options) const {
    nvrtcProgram created = nullptr;
    KFUSE_RETURN_IF_ERROR(
        check(create(&created, source.c_str(), "kernel.cu", 0, nullptr, nullptr)));
    Program program(created, [this](nvrtcProgram done) { destroy(&done); });
    std::vector<const char*> arguments(options.size());
    std::ranges::transform(options, arguments.begin(), &std::string::c_str);
    const nvrtcResult result = compile(created, arguments.size(), arguments.data());
    if (result == NVRTC_SUCCESS) return program;
    KFUSE_ASSIGN_OR_RETURN(std::string text, read(created, log));
    return absl::Status(result == NVRTC_ERROR_COMPILATION ? absl::StatusCode::kInvalidArgument
                                                          : absl::StatusCode::kInternal,
                        fmt::format("NVRTC failed with {}:\n{}", describe(result),
                                    without_closing_nul(std::move(text))));
  }

  // No function gives the build, but the head of any PTX does: "release 13.0, V13.0.88".
  absl::Status find_build() {
    KFUSE_ASSIGN_OR_RETURN(const Program program, run("", common_options(version)));
    KFUSE_ASSIGN_OR_RETURN(const std::string text, read(program.get(), ptx));
    const size_t found = text.find(fmt::format("V{}.{}.", version.major, version.minor));
    if (found == std::string::npos) return failed_precondition("NVRTC's PTX names no build");
    build = text.substr(found + 1, text.find('\n', found) - found - 1);
    return absl::OkStatus();
  }

  NvrtcVersion version;
  std::string build;
  std::vector<int> architectures;

  decltype(&nvrtcVersion) get_version;
  decltype(&nvrtcGetErrorString) describe;
  decltype(&nvrtcGetNumSupportedArchs) count_architectures;
  decltype(&nvrtcGetSupportedArchs) get_architectures;
  decltype(&nvrtcCreateProgram) create;
  decltype(&nvrtcCompileProgram) compile;
  decltype(&nvrtcDestroyProgram) destroy;
  Output log, ptx, cubin;
};

absl::StatusOr<Nvrtc> Nvrtc::load(const std::filesystem::path& path) {
  KFUSE_ASSIGN_OR_RETURN(void* const handle, open_library(path));
  auto library = std::make_shared<Library>();
  KFUSE_RETURN_IF_ERROR(library->bind(handle));
  KFUSE_RETURN_IF_ERROR(library->describe_itself());
  const auto [major, minor] = library->version;
  if (library->version < kOldestNvrtc) {
    return failed_precondition("{} is NVRTC {}.{}, and kfuse needs {} or later",
                               quote(path.string()), major, minor, kOldestNvrtc.major);
  }
  // NVRTC opens its builtins by their bare name, which the loader finds if they are already loaded.
  const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  KFUSE_RETURN_IF_ERROR(open_library(path.parent_path() / builtins).status());
  KFUSE_RETURN_IF_ERROR(library->find_build());
  return Nvrtc(std::move(library));
}

NvrtcVersion Nvrtc::version() const { return library_->version; }

const std::string& Nvrtc::build() const { return library_->build; }

const std::vector<int>& Nvrtc::architectures() const { return library_->architectures; }

absl::StatusOr<KernelBinary> Nvrtc::compile(const std::string& source, int arch) const {
  const Library& nvrtc = *library_;
  if (!std::ranges::binary_search(nvrtc.architectures, arch)) {
    return invalid_argument("NVRTC {}.{} does not compile for sm_{}, only for sm_{}",
                            nvrtc.version.major, nvrtc.version.minor, arch,
                            fmt::join(nvrtc.architectures, ", sm_"));
  }
  std::vector<std::string> options = common_options(nvrtc.version);
  options.insert(options.end(), {fmt::format("-arch=sm_{}", arch), "--ptxas-options=--verbose"});
  KFUSE_ASSIGN_OR_RETURN(const Library::Program program, nvrtc.run(source, options));
  KFUSE_ASSIGN_OR_RETURN(const std::string log, nvrtc.read(program.get(), nvrtc.log));
  KFUSE_ASSIGN_OR_RETURN(std::string ptx, nvrtc.read(program.get(), nvrtc.ptx));
  KFUSE_ASSIGN_OR_RETURN(std::string cubin, nvrtc.read(program.get(), nvrtc.cubin));
  return KernelBinary{
      .ptx = without_call_numbers(without_closing_nul(std::move(ptx))),
      .cubin = std::move(cubin),
      .registers = largest_figure(log, " registers"),
      .spill_bytes =
          largest_figure(log, " bytes spill stores") + largest_figure(log, " bytes spill loads"),
      .shared_bytes = largest_figure(log, " bytes smem"),
  };
}

std::filesystem::path default_nvrtc_path() {
  const std::string path = environment_variable("KFUSE_NVRTC");
  return path.empty() ? KFUSE_NVRTC_LIBRARY : path;
}

}  // namespace kfuse
