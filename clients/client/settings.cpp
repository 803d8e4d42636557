#include "clients/client/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "cache/folder.h"
#include "clients/client/address.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/pem.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr double kDefaultTimeoutSeconds = 300;
constexpr double kMaxTimeoutSeconds = 1'000'000;
// gRPC's servers take 8 KiB of metadata in all.
constexpr size_t kMaxWordBytes = 4096;

// An option if it was given, and else its variable.
struct Setting {
  Setting(const std::string& given, const char* option, const char* variable)
      : name(given.empty() ? variable : option),
        value(given.empty() ? environment_variable(variable) : given) {}

  bool is_set() const { return !value.empty(); }

  std::string name;
  std::string value;
};

// Names the setting in place of its file, since a secret may have been given for the file's name.
absl::Status file_failure(const Setting& file, const absl::Status& error) {
  return invalid_argument(
      "{}: {}", file.name,
      absl::StrReplaceAll(error.message(), {{quote(file.value), "the file that it names"}}));
}

// What metadata can carry, without the space around it.
absl::StatusOr<std::string> read_word(const std::string& text, std::string_view name) {
  std::string word(absl::StripAsciiWhitespace(text));
  if (word.empty()) return invalid_argument("{} is blank", name);
  if (word.size() > kMaxWordBytes || !std::ranges::all_of(word, absl::ascii_isgraph)) {
    return invalid_argument("{} must hold one word of at most {} printable ASCII characters", name,
                            kMaxWordBytes);
  }
  return word;
}

absl::StatusOr<std::string> read_token(const ClientOptions& options) {
  Setting token(options.token, "token", "KFUSE_TOKEN");
  Setting file(options.token_file, "token_file", "KFUSE_TOKEN_FILE");
  if (!options.token.empty() || !options.token_file.empty()) {  // Either overrides both variables.
    token.value = options.token;
    file.value = options.token_file;
  }
  if (token.is_set() && file.is_set()) {
    return invalid_argument("{} and {} are both set: choose one", token.name, file.name);
  }
  if (token.is_set()) return read_word(token.value, token.name);
  if (!file.is_set()) return "";
  const absl::StatusOr<std::vector<Line>> lines = read_lines(file.value);
  if (!lines.ok()) return file_failure(file, lines.status());
  if (lines->size() == 1) return read_word(lines->front().text, file.name);
  return invalid_argument("{} must hold one token, and has {} lines", file.name, lines->size());
}

absl::StatusOr<std::string> certificates_in(const Setting& file) {
  absl::StatusOr<std::string> text = read_certificates(file.value);
  return text.ok() ? text : file_failure(file, text.status());
}

absl::StatusOr<TlsSettings> read_tls(const ClientOptions& options) {
  const Setting authority(options.tls_ca, "tls_ca", "KFUSE_TLS_CA");
  const Setting certificate(options.tls_client_cert, "tls_client_cert", "KFUSE_TLS_CLIENT_CERT");
  const Setting key(options.tls_client_key, "tls_client_key", "KFUSE_TLS_CLIENT_KEY");
  for (const auto& [given, needed] : {std::pair{&certificate, &key}, std::pair{&key, &certificate},
                                      std::pair{&certificate, &authority}}) {
    if (given->is_set() && !needed->is_set()) {
      return invalid_argument("{} is set, so {} must be too", given->name, needed->name);
    }
  }
  TlsSettings tls;
  if (!authority.is_set()) return tls;
  KFUSE_ASSIGN_OR_RETURN(tls.authority, certificates_in(authority));
  if (!certificate.is_set()) return tls;
  KFUSE_ASSIGN_OR_RETURN(tls.certificate, certificates_in(certificate));
  const absl::StatusOr<TlsIdentity> identity = read_identity(certificate.value, key.value);
  if (!identity.ok()) return file_failure(key, identity.status());
  tls.key = identity->key;
  return tls;
}

absl::StatusOr<std::chrono::nanoseconds> read_timeout(double given) {
  const Setting timeout(given == 0 ? "" : fmt::to_string(given), "timeout", "KFUSE_TIMEOUT");
  double seconds = kDefaultTimeoutSeconds;
  const bool is_number = !timeout.is_set() || absl::SimpleAtod(timeout.value, &seconds);
  if (is_number && seconds > 0 && seconds <= kMaxTimeoutSeconds) {
    return std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
  }
  return invalid_argument("{} is a number of seconds above 0 and at most {}, not {}", timeout.name,
                          kMaxTimeoutSeconds, quote(timeout.value));
}

absl::StatusOr<bool> read_switch(const char* variable, bool otherwise) {
  const std::string value = environment_variable(variable);
  if (value == "0" || value == "1") return value == "1";
  if (value.empty()) return otherwise;
  return invalid_argument("{} is 0 or 1, not {}", variable, quote(value));
}

absl::Status check_token_is_hidden(const ClientSettings& settings) {
  constexpr const char* kLeave = "KFUSE_ALLOW_PLAINTEXT_TOKEN";
  KFUSE_ASSIGN_OR_RETURN(const bool is_allowed, read_switch(kLeave, false));
  if (is_allowed || settings.token.empty() || !settings.tls.authority.empty() ||
      is_on_this_host(settings.address)) {
    return absl::OkStatus();
  }
  return invalid_argument(
      "the token would travel to {} in the clear: turn TLS on with KFUSE_TLS_CA, or set {}=1 if "
      "the "
      "network is encrypted by other means",
      quote(settings.address), kLeave);
}

}  // namespace

absl::StatusOr<ClientSettings> read_client_settings(const std::string& address,
                                                    const ClientOptions& options) {
  ClientSettings settings{.address = Setting(address, "address", "KFUSE_SERVER").value,
                          .private_server = options.private_server};
  KFUSE_ASSIGN_OR_RETURN(settings.timeout, read_timeout(options.timeout_seconds));
  if (const Setting pin(options.compiler_hash, "compiler_hash", "KFUSE_COMPILER_HASH");
      pin.is_set()) {
    KFUSE_ASSIGN_OR_RETURN(settings.compiler_hash, read_word(pin.value, pin.name));
  }
  if (settings.address.empty()) return settings;
  KFUSE_ASSIGN_OR_RETURN(settings.token, read_token(options));
  KFUSE_ASSIGN_OR_RETURN(settings.tls, read_tls(options));
  KFUSE_RETURN_IF_ERROR(check_token_is_hidden(settings));
  KFUSE_ASSIGN_OR_RETURN(const bool has_local_cache, read_switch("KFUSE_LOCAL_CACHE", true));
  if (has_local_cache) settings.local_cache_folder = default_cache_folder().value_or("");
  return settings;
}

}  // namespace kfuse
