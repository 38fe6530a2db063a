// Why the engine added a step that computes none of the file's nodes.
#pragma once

#include <string>

#include "runtime/plan.h"

namespace lamina {

/// In words. They call the plan's first step `first_step`.
std::string why_added(const Plan& plan, std::size_t index, std::size_t first_step);

}  // namespace lamina
