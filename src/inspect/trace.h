// Runs in Chrome's trace-event format, which Perfetto opens.
#pragma once

#include "inspect/timing.h"

namespace lamina {

/// `steps` describes the plans of `timings`.
Json describe_trace(const Timings& timings, const Json& steps);

}  // namespace lamina
