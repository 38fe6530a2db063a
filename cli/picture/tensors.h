// From a picture to a model's input, and from its output to a picture.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lamina/session.h"
#include "picture/picture.h"

namespace lamina::cli {

enum class Channels { rgb, bgr, grey };

/// A floating-point input gets (sample on the scale 0..range - mean) / deviation.
struct PictureOptions {
  /// Height and width, or the shorter side alone; empty to keep the size.
  Shape resize;
  Filter filter = Filter::bilinear;
  /// Height and width, or one side of a square; empty to keep it all.
  Shape crop;
  /// One value, or one for each of three channels in the model's order.
  std::vector<double> mean{0};
  std::vector<double> deviation{1};
  /// The value of white in a floating-point input or output.
  int range = 1;
  /// By default RGB, or grey for a model with one channel.
  std::optional<Channels> channels;
  /// The session's: these inputs and outputs are pixels of a known format.
  Named<Image> images;
  /// The flags that the user gave, such as "--crop".
  std::vector<std::string> flags;

  bool normalises() const { return mean != std::vector{0.0} || deviation != std::vector{1.0}; }
};

/// Warns of flags that have no effect, given whether a picture is `read` and one is `written`, and
/// of a mean or deviation that plainly belongs to the other range.
void warn_of_flags(const PictureOptions& options, bool read, bool written);

/// A batch of one, with the axis order and element type that `input` states.
Tensor to_tensor(Picture picture, const ValueInfo& input, const PictureOptions& options);

/// Refuses an output that cannot be one picture, whatever its unknown sizes turn out to be.
void check_is_picture(const ValueInfo& output);

/// Values beyond black and white are clipped. Mean and deviation are not undone.
Picture to_picture(const std::string& name, const Tensor& tensor, const PictureOptions& options);

}  // namespace lamina::cli
