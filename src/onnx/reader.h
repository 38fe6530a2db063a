// Reading ONNX files.
//
// The graph that comes out is sorted and valid, and every standard operator in it has the form
// that the newest opset gives it. Constant nodes have become constants. Operators are not bound
// yet, so a model loads whatever operators it uses. Nothing refers to the file afterwards.
#pragma once

#include <filesystem>
#include <string_view>

#include "graph/graph.h"

namespace lamina::onnx {

/// External data is looked for in the file's folder. Throws `InvalidModel` or `Unsupported`.
Model read_file(const std::filesystem::path& path, bool takes_fingerprint = false);

Model read_bytes(std::string_view bytes, bool takes_fingerprint = false);

}  // namespace lamina::onnx
