// Reading ONNX files.
//
// The graph that comes out is sorted and valid, and every standard operator in it has the form
// that the newest opset gives it. Constant nodes have become constants. Operators are not bound
// yet, so a model loads whatever operators it uses. Unless weights are mapped, nothing refers to
// the file afterwards.
#pragma once

#include <filesystem>
#include <string_view>

#include "graph/graph.h"

namespace lamina::onnx {

struct Reading {
  bool takes_fingerprint = false;
  /// For a file: constants that lie aligned in it or its external data stay there.
  bool maps_weights = false;
};

/// External data is looked for in the file's folder. Throws `InvalidModel` or `Unsupported`.
Model read_file(const std::filesystem::path& path, const Reading& reading = {});

Model read_bytes(std::string_view bytes, const Reading& reading = {});

}  // namespace lamina::onnx
