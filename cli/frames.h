// Feeding whole files to a stream, a frame at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lamina/session.h"

namespace lamina::cli {

/// Cuts the inputs into frames of `length` along time, pads the last with zeros, and joins each
/// output along time. An input without a time axis goes whole into every frame.
Named<Tensor> run_in_frames(Stream& stream, const Named<Tensor>& inputs, std::int64_t length,
                            const Named<std::int64_t>& context);

/// The frames that `run_in_frames` would feed. Without a length, files that are too long for the
/// model are cut to its own, and those with one axis more are stacks of frames.
std::vector<Named<Tensor>> cut_into_frames(const Stream& stream, const Named<Tensor>& inputs,
                                           std::optional<std::int64_t> length,
                                           const Named<std::int64_t>& context);

/// `count` places from `start` along an axis, with zeros wherever the tensor has none.
Tensor window_of(const Tensor& tensor, std::size_t axis, std::int64_t start, std::int64_t count);

}  // namespace lamina::cli
