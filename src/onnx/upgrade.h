// Bringing the operators of older opsets to the form that the newest gives them.
#pragma once

#include <cstdint>

#include "onnx/draft.h"

namespace lamina::onnx {

constexpr std::int64_t kNewestOpset = 29;

/// Throws `Unsupported` if the standard operator's definition in that opset is too old or too new.
void check_opset(const Node& node, std::int64_t opset);

/// Also expands the operators that are written in terms of others (see `expansion.h`).
/// A node may become several, which share its origins; nodes that were in order stay so.
/// Softmax, LogSoftmax and Hardmax before opset 13 get the attribute `to_last_axis`.
void upgrade(Draft& draft);

}  // namespace lamina::onnx
