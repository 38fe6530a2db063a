// What became of the file's nodes that are in no step.
#pragma once

#include "inspect/steps.h"

namespace lamina {

/// An object for each, in the file's order.
Json describe_not_run(const Model& model, const Plans& plans);

}  // namespace lamina
