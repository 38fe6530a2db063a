// Loop, Scan and SequenceMap.
#pragma once

#include "runtime/executable.h"

namespace lamina {

/// Adds the facts of the node's outputs. Those of its inputs have their elements.
void run_loop(const Node& node, const Executable& body, Facts& facts, const RunControl& outer);

}  // namespace lamina
