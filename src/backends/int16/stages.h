// From a run of integer nodes to steps.
#pragma once

#include "backends/int16/kernels/kernels.h"
#include "backends/int16/settings.h"
#include "runtime/plan_builder.h"

namespace lamina::int16 {

constexpr std::string_view kName = "int16";

/// A step is one primitive. Views and conversions go with the step that gives their input, or else
/// with the next.
void add_stages(std::span<const Node* const> partition, PlanBuilder& builder,
                const Kernels& kernels, const Settings& settings);

}  // namespace lamina::int16
