// Writing a graph as an ONNX file.
#pragma once

#include <string>

#include "graph/graph.h"

namespace lamina::onnx {

/// With this key in a file's metadata, an initializer that is also listed as an input is that
/// input's sample, and no constant. Other engines take it for the input's default.
constexpr const char* kSamplesKey = "lamina.samples";

/// The file's bytes. The nodes are standard ones, with no epilogue, condition or subgraph. Inputs
/// and outputs have a type and fixed sizes, and names differ. Throws `Unsupported` beyond 2 GiB.
std::string write_model(const Model& model);

}  // namespace lamina::onnx
