// The reports of `explain` and `bench`, as text for people.
#pragma once

#include "figures.h"

namespace lamina::cli {

void print_explanation(const Json& report);

/// The report is a profile with `load_ms` and `first_run_ms`.
void print_bench(const Json& report, bool with_steps);

}  // namespace lamina::cli
