// What stands behind the C API's handle of a model.
#pragma once

#include "clients/formats/model.h"

struct kfuse_model {  // NOLINT(readability-identifier-naming): a C name.
  kfuse::formats::Model model;
};
