#include "onnx/text.h"

#include <nlohmann/json.hpp>

namespace lamina::onnx {

std::string to_text(std::string_view bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace lamina::onnx
