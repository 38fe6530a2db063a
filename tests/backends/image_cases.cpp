// Camera frames: the operators of the domain ai.lamina.

#include <algorithm>
#include <limits>

#include "backends/cases.h"
#include "base/elements.h"
#include "base/shape.h"
#include "ops/image.h"

namespace lamina::test {
namespace {

PixelFormat any_pixel_format(TestModel& m) {
  return PixelFormat::named(m.pick({"grey", "rgb", "bgr", "rgba", "bgra"}));
}

/// Now and then a row is longer than a kernel takes at once.
Shape any_frame(TestModel& m, const PixelFormat& format) {
  const bool is_wide = m.one_in(6);
  return {m.between(1, 3), format.channels, m.between(1, is_wide ? 3 : 19),
          is_wide ? m.between(500, 1100) : m.between(1, 41)};
}

Attributes any_packing(TestModel& m, const PixelFormat& format) {
  return {{"format", std::string(format.name)},
          {"flip", m.between(0, 1)},
          {"mean", m.sizes(format.channels, 90, 160)}};
}

std::string any_pixels(TestModel& m, const Shape& frame, const PixelFormat& format, DType dtype) {
  const Tensor pixels(dtype, {frame[0], frame[2], frame[3], format.bytes});
  store(to_doubles(m.uniform(pixels.shape(), 0, dtype == DType::uint8 ? 255.9F : 1)), pixels);
  return m.input(pixels);
}

std::string unpacked_frame(TestModel& m, DType dtype) {
  const PixelFormat format = any_pixel_format(m);
  Attributes attributes = any_packing(m, format);
  attributes.set("scale", m.pick({1 / 255.F, 1 / 58.F, -1 / 128.F}));
  if (m.one_in(2)) {
    attributes.set("noise_std", 0.5F);
    attributes.set("noise_size", m.pick<int64_t>({1, 3, 7, 491, 5000}));
    attributes.set("seed", m.between(0, 9));
  }
  return m.node("ai.lamina.ImageToTensor", {any_pixels(m, any_frame(m, format), format, dtype)},
                attributes);
}

void image_to_tensor(TestModel& m) {
  std::string x = unpacked_frame(m, DType::uint8);
  x = m.one_in(2) ? x : add_random_epilogue(m, x);
  if (m.one_in(2)) {
    x = m.node("Conv", {x, m.constant(Shape{5, m.shape_of(x)[1], 3, 3})}, {{"pads", Shape(4, 1)}});
  }
  m.output(x);
}

void half_image_to_tensor(TestModel& m) {
  m.output(unpacked_frame(m, DType::float16));
}

/// Each level is a quarter or more from a tie, which even 16 bits of storage do not cross.
void tensor_to_image(TestModel& m) {
  const PixelFormat format = any_pixel_format(m);
  const Shape frame = any_frame(m, format);
  Attributes attributes = any_packing(m, format);
  const Shape means = attributes.get<Shape>("mean");
  const Shape scales = m.sizes(format.channels, 1, 7);
  attributes.set("scale", scales);

  // Axis i of the planes is axis order[i] of the feed.
  const Shape order = m.pick({Shape{0, 1, 2, 3}, Shape{0, 3, 1, 2}, m.permutation(4)});
  Shape stored(4);
  for (size_t axis = 0; axis < 4; ++axis) {
    stored[order[axis]] = frame[axis];
  }
  const int64_t channel_stride = dense_strides(stored)[order[1]];
  const Tensor feed = m.uniform(stored, -0.25F, 0.25F);
  for (int64_t index = 0; index < feed.size(); ++index) {
    const int64_t c = index / channel_stride % format.channels;
    float& value = feed.data<float>()[index];
    value += static_cast<float>(m.between(-30, 285) - means[c]);
    value *= static_cast<float>(scales[c]);
  }
  std::string x = m.node("Transpose", {m.input(feed)}, {{"perm", order}});
  if (m.one_in(4)) {
    x = m.node("Slice", {x, m.integers({-1}), m.integers({-1'000'000}),
                         m.integers({m.between(2, 3)}), m.integers({-1})});
  }
  m.output(m.node("ai.lamina.TensorToImage", {x}, attributes));
}

void non_finite_to_image(TestModel& m) {
  using Limits = std::numeric_limits<float>;
  const PixelFormat format = any_pixel_format(m);
  const Tensor feed(DType::float32, any_frame(m, format));
  std::generate_n(feed.data<float>(), feed.size(), [&] {
    return m.pick({Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 6e4F, 7.F});
  });
  m.output(m.node("ai.lamina.TensorToImage", {m.input(feed)}, any_packing(m, format)));
}

/// The levels come back whole, and so far from a tie.
void image_to_image(TestModel& m) {
  const PixelFormat from = any_pixel_format(m);
  const PixelFormat to =
      from.channels == 1 ? from : PixelFormat::named(m.pick({"rgb", "bgr", "rgba", "bgra"}));
  const std::string pixels = any_pixels(m, any_frame(m, from), from, DType::uint8);
  Attributes unpacking = any_packing(m, from);
  Attributes packing = any_packing(m, to);
  const Shape scales = m.sizes(from.channels, 1, 7);
  unpacking.set("scale", scales);
  packing.set("scale", scales);
  const std::string planes = m.node("ai.lamina.ImageToTensor", {pixels}, unpacking);
  m.output(m.node("ai.lamina.TensorToImage", {planes}, packing));
}

void planar_yuv(TestModel& m) {
  const Shape shape{m.between(1, 3), m.between(1, 5), m.between(1, 13), m.between(1, 21)};
  const auto list = [&](float low, float high) {
    const Tensor values = m.uniform(m.one_in(2) ? Shape{shape[1]} : Shape{1, shape[1]}, low, high);
    return m.one_in(4) ? m.input(values) : m.constant(values);
  };
  m.output(m.node("ai.lamina.NormalizePlanarYUV",
                  {m.input_in_any_layout(shape), list(-1, 1), list(0.5F, 2)}));
}

void instance_moments(TestModel& m) {
  Shape shape = m.sizes(m.between(3, 5), 2, 9);
  shape[0] = m.between(1, 3);
  shape[1] = m.between(1, 21);
  const Names results = m.nodes(
      "ai.lamina.InstanceNormalization",
      {m.input_in_any_layout(shape), m.constant(Shape{shape[1]}), m.constant(Shape{shape[1]})}, 3,
      {{"epsilon", 1e-2F}});
  const int64_t wanted = m.between(1, 7);
  for (size_t index = 0; index < results.size(); ++index) {
    if ((wanted >> index & 1) != 0) {
      m.output(results[index]);
    }
  }
}

}  // namespace

std::vector<Case> image_cases() {
  return {
      {"image_to_tensor", image_to_tensor, "image_to_tensor"},
      {"half_image_to_tensor", half_image_to_tensor, "image_to_tensor", 2},
      {"tensor_to_image", tensor_to_image, "tensor_to_image"},
      {"non_finite_to_image", non_finite_to_image, "tensor_to_image", 4},
      {"image_to_image", image_to_image, "tensor_to_image", 2},
      {"planar_yuv", planar_yuv, "elementwise", 2},
      {"instance_moments", instance_moments, "instance_normalization"},
  };
}

}  // namespace lamina::test
