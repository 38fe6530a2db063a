// Which sample rate the model is meant for, since ONNX has no field that says so.
#pragma once

#include <optional>

#include "lamina/session.h"
#include "sound/tensors.h"

namespace lamina::cli {

/// Warns if the sound's rate is not the one in a constant, an input or the metadata that is named
/// like "sample_rate". Gives the rate for an output, if anything tells it.
std::optional<int> settle_rate(std::optional<int> heard, const SoundOptions& options,
                               const Named<Constant>& constants, const Named<Tensor>& inputs,
                               const std::map<std::string, std::string>& metadata);

}  // namespace lamina::cli
