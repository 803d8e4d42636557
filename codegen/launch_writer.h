// Writes the step of a plan that launches a generated kernel.
#pragma once

#include "codegen/plan_tables.h"

namespace kfuse {

void write_launch(const Launch& launch, PlanTables& tables, v1::Step& step);

}  // namespace kfuse
