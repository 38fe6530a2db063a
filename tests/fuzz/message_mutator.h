// Changing an ONNX file at random, and leaving it a protocol buffer.
#pragma once

#include <string>
#include <string_view>

namespace lamina::fuzz {

/// Drops, repeats or replaces one field at any depth. Empty if the bytes are no message.
std::string mutate_message(std::string_view bytes, unsigned seed);

}  // namespace lamina::fuzz
