// `Options::images`: puts ImageToTensor behind an input, and TensorToImage before an output.
// The pixels take over the name. The new nodes have no origin in the file.
#pragma once

#include "graph/graph.h"
#include "lamina/session.h"

namespace lamina {

/// Comes before the other options, so that they too mean the pixels by an input's name.
void take_pixels(Model& model, const Options& options);

/// Comes once the outputs are chosen. Refuses a name that is neither an input's nor an output's.
void give_pixels(Graph& graph, const Options& options);

}  // namespace lamina
