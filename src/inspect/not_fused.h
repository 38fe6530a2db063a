// Why elementwise nodes ended in no producer's kernel.
#pragma once

#include "inspect/steps.h"
#include "runtime/program.h"

namespace lamina {

/// An object for each such node of the file, in the order of their steps.
Json describe_not_fused(const Model& model, const Target& target, const Plans& plans);

}  // namespace lamina
