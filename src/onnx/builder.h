// From parsed messages to a graph.
#pragma once

#include "graph/graph.h"
#include "onnx/external_data.h"
#include "onnx/proto.h"

namespace lamina::onnx {

/// Gives the graph and the list of the file's nodes. The graph is valid and in order, with its
/// functions inlined and its operators in their newest form.
///
/// The branches of an If become nodes with `conditions`, and the If itself one node for each
/// output, which reads the condition and both candidates. The body of a loop stays a graph. What it
/// reads from outside is added to its inputs and to its node's, whose attribute `captures` counts
/// them.
Model build_model(const ModelProto& proto, ExternalData& external);

}  // namespace lamina::onnx
