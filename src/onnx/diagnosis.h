// Telling the user what a file is, when it is not an ONNX model.
#pragma once

#include <string_view>

namespace lamina::onnx {

bool is_lfs_pointer(std::string_view bytes);

/// What the bytes are and what to do about it, or nothing if they are of no known kind. Meant for
/// bytes that have failed as a model: a valid model may bear another format's mark by chance.
std::string_view diagnose(std::string_view bytes);

}  // namespace lamina::onnx
