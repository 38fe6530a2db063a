// Text from a file, made safe for messages, JSON and Python.
#pragma once

#include <string>
#include <string_view>

namespace lamina::onnx {

/// The same text, with U+FFFD for whatever is not valid UTF-8.
std::string to_text(std::string_view bytes);

}  // namespace lamina::onnx
