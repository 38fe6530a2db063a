// Writes an integer plan as C99.
#pragma once

#include "lamina/session.h"
#include "runtime/plan.h"
#include "runtime/stream_model.h"

namespace lamina::int16 {

/// The plan is a raw session's. `types` are those of its inputs. Throws `Unsupported` if a
/// step is not in integers, and `InvalidInput` for a prefix that C does not allow.
CSource export_c(const Plan& plan, std::span<const StreamInput> inputs,
                 std::span<const TensorType> types, std::span<const ValueInfo> outputs,
                 const std::string& prefix);

}  // namespace lamina::int16
