// The commands of `kfuse`. Each prints to stdout only once all else has succeeded.
#pragma once

#include <absl/status/status.h>

#include "clients/cli/flags.h"

namespace kfuse::cli {

absl::Status compile_command(const Flags& flags);
absl::Status explain_command(const Flags& flags);
absl::Status fetch_command(const Flags& flags);
absl::Status run_command(const Flags& flags);
absl::Status tune_command(const Flags& flags);

}  // namespace kfuse::cli
