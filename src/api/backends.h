// The one place that lists the backends.
#pragma once

#include "inspect/reports.h"
#include "lamina/session.h"
#include "runtime/program.h"

namespace lamina {

/// Checks the options and makes the backends that they ask for.
Target make_target(const Options& options);

Machine describe_machine(const Target& target);

}  // namespace lamina
