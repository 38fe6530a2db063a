#include "ops/geometry.h"

#include <algorithm>

#include "ops/checks.h"

namespace lamina {
namespace {

/// The limit of a stride, dilation or pad. Its product with any size stays within 63 bits.
constexpr int64_t kMaxStep = int64_t{1} << 20;

Shape read_list(const Attributes& attributes, std::string_view name, int64_t least, int64_t most) {
  Shape values = attributes.get<Shape>(name, {});
  for (const int64_t value : values) {
    within(name, value, least, most);
  }
  return values;
}

void expect_length(std::string_view name, Sizes values, std::size_t length) {
  if (!values.empty() && values.size() != length) {
    fail<InvalidInput>("the attribute \"{}\" is {}, but the input's spatial axes need {} values",
                       name, to_string(values), length);
  }
}

int64_t entry(Sizes values, std::size_t index, int64_t otherwise) {
  return values.empty() ? otherwise : values[index];
}

/// From the first tap to the last.
int64_t extent(const WindowAxis& axis) {
  return (axis.kernel - 1) * axis.dilation + 1;
}

/// All that does not depend on the direction.
Geometry lay_out(const Window& window, Sizes input, Sizes kernel) {
  const std::size_t count = input.size();
  if (count > 3) {
    fail<Unsupported>("the input has {} spatial axes; Lamina takes one to three", count);
  }
  if (kernel.size() != count || std::ranges::count(kernel, 0) != 0) {
    fail<InvalidInput>("the kernel {} does not suit an input of spatial size {}", to_string(kernel),
                       to_string(input));
  }
  if (!window.kernel_shape.empty() && !std::ranges::equal(window.kernel_shape, kernel)) {
    fail<InvalidInput>("the attribute \"kernel_shape\" is {}, but the weight's kernel is {}",
                       to_string(window.kernel_shape), to_string(kernel));
  }
  check_shape(kernel);
  expect_length("strides", window.strides, count);
  expect_length("dilations", window.dilations, count);
  expect_length("pads", window.pads, 2 * count);

  const Sizes pads = window.auto_pad == AutoPad::none ? Sizes(window.pads) : Sizes();
  Geometry geometry;
  for (std::size_t i = 0; i < count; ++i) {
    geometry.axes[3 - count + i] = {.input = input[i],
                                    .kernel = kernel[i],
                                    .stride = entry(window.strides, i, 1),
                                    .dilation = entry(window.dilations, i, 1),
                                    .pad_begin = entry(pads, i, 0),
                                    .pad_end = entry(pads, count + i, 0)};
  }
  return geometry;
}

bool is_same(AutoPad auto_pad) {
  return auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower;
}

/// An odd cell goes to the end for SAME_UPPER and else to the beginning. A shortfall lies at the
/// end.
void share_padding(WindowAxis& axis, int64_t total, AutoPad auto_pad) {
  axis.pad_begin = std::max<int64_t>(auto_pad == AutoPad::same_upper ? total : total + 1, 0) / 2;
  axis.pad_end = total - axis.pad_begin;
}

void check_output(const Geometry& geometry) {
  check_shape(
      std::array{geometry.depth().output, geometry.height().output, geometry.width().output});
}

}  // namespace

Window::Window(const Attributes& attributes)
    : kernel_shape(read_list(attributes, "kernel_shape", 1, kMaxElements)),
      strides(read_list(attributes, "strides", 1, kMaxStep)),
      dilations(read_list(attributes, "dilations", 1, kMaxStep)),
      pads(read_list(attributes, "pads", 0, kMaxStep)),
      output_padding(read_list(attributes, "output_padding", 0, kMaxStep)),
      output_shape(read_list(attributes, "output_shape", 1, kMaxElements)),
      auto_pad(static_cast<AutoPad>(
          choice(attributes, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}))),
      ceil_mode(flag(attributes, "ceil_mode")) {}

Geometry Window::forward(Sizes input, Sizes kernel) const {
  Geometry geometry = lay_out(*this, input, kernel);
  for (WindowAxis& axis : std::span(geometry.axes).last(input.size())) {
    if (is_same(auto_pad)) {
      axis.output = divide_up(axis.input, axis.stride);
      const int64_t needed = (axis.output - 1) * axis.stride + extent(axis) - axis.input;
      share_padding(axis, std::max<int64_t>(needed, 0), auto_pad);
      continue;
    }
    const bool round_up = ceil_mode && auto_pad == AutoPad::none;
    const int64_t padded = axis.pad_begin + axis.input + axis.pad_end;
    const int64_t room = padded - extent(axis) + (round_up ? axis.stride - 1 : 0);
    if (room < 0) {
      fail<InvalidInput>(
          "the kernel spans {} cells, but the input of spatial size {} has only {} with its "
          "padding",
          extent(axis), to_string(input), padded);
    }
    axis.output = room / axis.stride + 1;
    if (round_up && axis.position(axis.output - 1, 0) >= axis.input) {
      --axis.output;
    }
  }
  check_output(geometry);
  return geometry;
}

Geometry Window::transposed(Sizes input, Sizes kernel) const {
  Geometry geometry = lay_out(*this, input, kernel);
  const std::size_t count = input.size();
  // Some exporters put the batch and the channels in front.
  const Sizes wanted = Sizes(output_shape).subspan(output_shape.size() == count + 2 ? 2 : 0);
  expect_length("output_shape", wanted, count);
  expect_length("output_padding", output_padding, count);

  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis& axis = geometry.axes[3 - count + i];
    const int64_t extra = entry(output_padding, i, 0);
    const int64_t full = (axis.input - 1) * axis.stride + extent(axis) + extra;
    if (!wanted.empty() || is_same(auto_pad)) {
      share_padding(axis, full - entry(wanted, i, axis.input * axis.stride), auto_pad);
    }
    axis.output = full - axis.pad_begin - axis.pad_end;
    axis.pad_end -= extra;
    if (axis.input == 0 || axis.output < 1) {
      fail<InvalidInput>("an input of spatial size {} leaves no output once the padding is cut",
                         to_string(input));
    }
  }
  check_output(geometry);
  return geometry;
}

Shape Geometry::output_shape(int64_t batch, int64_t channels, int64_t rank) const {
  Shape shape = {batch, channels};
  for (const WindowAxis& axis : std::span(axes).last(rank - 2)) {
    shape.push_back(axis.output);
  }
  return shape;
}

}  // namespace lamina
