// From a parsed model to its graph.
#pragma once

#include "graph/graph.h"
#include "onnx/external_data.h"
#include "onnx/proto.h"

namespace lamina::onnx {

/// The nodes of the main graph as the file lists them, Constant nodes and calls included.
std::vector<FileNode> list_nodes(const GraphProto& graph);

/// The main graph as reader.h promises it, with origins that index `list_nodes`.
///
/// What is inlined from a function is named "call/name" and has the call as its origin. In a
/// subgraph, a value from outside has no definition, and nodes have no origins.
Graph build_graph(const ModelProto& model, ExternalData& external);

}  // namespace lamina::onnx
