// How a window moves over one, two or three axes: for convolution, pooling and their transposes.
#pragma once

#include <array>

#include "base/shape.h"
#include "graph/attributes.h"

namespace lamina {

/// Tap k of output o reads input `o stride + k dilation - pad_begin`. For a transposed operator,
/// that formula with an input in place of o gives the output that it adds to, and a negative pad
/// lengthens the output.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  int64_t position(int64_t index, int64_t tap) const {
    return index * stride + tap * dilation - pad_begin;
  }
};

/// Always depth, height and width: the axes that a tensor lacks come first, with size one.
struct Geometry {
  std::array<WindowAxis, 3> axes;

  const WindowAxis& depth() const { return axes[0]; }
  const WindowAxis& height() const { return axes[1]; }
  const WindowAxis& width() const { return axes[2]; }
  int64_t input_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  /// The shape of an output with `rank` axes in all.
  Shape output_shape(int64_t batch, int64_t channels, int64_t rank) const;
};

enum class AutoPad { none, valid, same_upper, same_lower };

/// A node's window attributes. An empty list stands for the default.
struct Window {
  Window() = default;
  explicit Window(const Attributes& attributes);

  /// From the spatial sizes of the input and of the kernel.
  Geometry forward(Sizes input, Sizes kernel) const;
  Geometry transposed(Sizes input, Sizes kernel) const;

  Shape kernel_shape;
  Shape strides;
  Shape dilations;
  /// All beginnings, then all ends.
  Shape pads;
  Shape output_padding;
  Shape output_shape;
  AutoPad auto_pad = AutoPad::none;
  bool ceil_mode = false;
};

}  // namespace lamina
