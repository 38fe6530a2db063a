#include "ops/image.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/random.h"

namespace lamina {
namespace {

constexpr std::array<PixelFormat, 5> kPixelFormats = {{{"grey", 1, 1, false},
                                                       {"rgb", 3, 3, false},
                                                       {"bgr", 3, 3, true},
                                                       {"rgba", 4, 3, false},
                                                       {"bgra", 4, 3, true}}};

/// A misspelt attribute would give a picture that is only slightly wrong.
void refuse_other_attributes(const Node& node, std::initializer_list<std::string_view> known) {
  for (const auto& [name, attribute] : node.attributes.all()) {
    if (std::ranges::count(known, name) == 0) {
      fail<InvalidModel>("it takes no attribute \"{}\", only {}", name,
                         fmt::format("{}", fmt::join(known, ", ")));
    }
  }
}

/// One number or a list. ONNX's helpers store a mean such as [124, 116, 104] as integers.
std::vector<float> listed_numbers(const Attributes& attributes, const std::string& name) {
  const Attribute& given = attributes.all().at(name);
  if (const auto* real = std::get_if<float>(&given)) {
    return {*real};
  }
  if (const auto* integer = std::get_if<int64_t>(&given)) {
    return {static_cast<float>(*integer)};
  }
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&given)) {
    return {integers->begin(), integers->end()};
  }
  return attributes.get<std::vector<float>>(name);
}

std::array<float, 3> for_each_colour(const Attributes& attributes, const std::string& name,
                                     float otherwise, const PixelFormat& format) {
  const std::vector<float> values =
      attributes.has(name) ? listed_numbers(attributes, name) : std::vector{otherwise};
  if (values.size() != 1 && std::ssize(values) != format.channels) {
    fail<InvalidModel>("the {} has {} values, but the format {} takes {}", name, values.size(),
                       format.name, format.channels == 1 ? "1" : "1 or 3");
  }
  for (const float value : values) {
    if (!std::isfinite(value)) {
      fail<InvalidModel>("the {} must be finite, not {}", name, value);
    }
  }
  return {values.front(), values[values.size() / 2], values.back()};
}

Tensor noise_table(const Attributes& attributes) {
  const float deviation = attributes.get<float>("noise_std", 0);
  const int64_t size = attributes.get<int64_t>("noise_size", 491);
  const int64_t seed = attributes.get<int64_t>("seed", 0);
  if (!std::isfinite(deviation) || deviation < 0) {
    fail<InvalidModel>("noise_std must be finite and not negative, but is {}", deviation);
  }
  if (size < 1 || size > ImageToTensor::kMostNoise) {
    fail<InvalidModel>("noise_size must be from 1 to {}, not {}", ImageToTensor::kMostNoise, size);
  }
  return deviation > 0 ? normal_table(static_cast<std::uint64_t>(seed), size, deviation) : Tensor();
}

/// Calls `visit(index in the planes, index in the pixels, channel, h W + w)` for each value.
template <class Visit>
void for_each_level(const ImageOperator& op, const Shape& planes, const Visit& visit) {
  const int64_t height = planes[2];
  const int64_t width = planes[3];
  int64_t index = 0;
  for (int64_t n = 0; n < planes[0]; ++n) {
    for (int c = 0; c < op.format.channels; ++c) {
      for (int64_t h = 0; h < height; ++h) {
        const int64_t row = n * height + (op.flip ? height - 1 - h : h);
        for (int64_t w = 0; w < width; ++w) {
          const int64_t byte = (row * width + w) * op.format.bytes + op.format.byte_of(c);
          visit(index++, byte, c, h * width + w);
        }
      }
    }
  }
}

}  // namespace

PixelFormat PixelFormat::named(std::string_view name) {
  for (const PixelFormat& format : kPixelFormats) {
    if (format.name == name) {
      return format;
    }
  }
  fail<InvalidModel>("the format \"{}\" is none of grey, rgb, bgr, rgba and bgra", name);
}

ImageOperator::ImageOperator(const Node& node)
    : format(PixelFormat::named(node.attributes.get<std::string>("format", "rgba"))),
      mean(for_each_colour(node.attributes, "mean", 0, format)),
      scale(for_each_colour(node.attributes, "scale", 1, format)),
      flip(flag(node.attributes, "flip")) {
  // Kernels flush denormals to zero.
  if (!std::ranges::all_of(scale, [](float value) { return std::isnormal(value); })) {
    throw InvalidModel("the scale must not be zero");
  }
}

ImageToTensor::ImageToTensor(const Node& node)
    : ImageOperator(node), noise(noise_table(node.attributes)) {
  refuse_other_attributes(node,
                          {"format", "mean", "scale", "flip", "noise_std", "noise_size", "seed"});
}

std::vector<TensorType> ImageToTensor::infer(const Arguments& inputs) const {
  const Fact& pixels = inputs[0];
  if (pixels.dtype != DType::uint8 && pixels.dtype != DType::float16) {
    fail<InvalidModel>("the pixels \"{}\" must be uint8 or float16, not {}", pixels.name,
                       name_of(pixels.dtype));
  }
  if (pixels.rank() != 4 || pixels.shape[3] != format.bytes) {
    fail<InvalidInput>("pixels of the format {} have the shape [N,H,W,{}], unlike {}", format.name,
                       format.bytes, pixels.label());
  }
  return one_output(DType::float32,
                    {pixels.shape[0], format.channels, pixels.shape[1], pixels.shape[2]});
}

void ImageToTensor::run(const Arguments& inputs, const Arguments& outputs) const {
  const std::vector<double> pixels = to_doubles(inputs[0].value);
  const double unit = inputs[0].dtype == DType::uint8 ? 1 : 255;
  auto* planes = outputs[0].value.data<float>();
  for_each_level(*this, outputs[0].shape, [&](int64_t index, int64_t byte, int c, int64_t place) {
    const double added = noise ? noise.data<float>()[(3 * place + c) % noise.size()] : 0;
    planes[index] = static_cast<float>((pixels[byte] * unit - mean[c]) * scale[c] + added);
  });
}

double ImageToTensor::flops(const Arguments& /*inputs*/, const Arguments& outputs) const {
  return (noise ? 3 : 2) * static_cast<double>(outputs[0].size());
}

TensorToImage::TensorToImage(const Node& node) : ImageOperator(node) {
  refuse_other_attributes(node, {"format", "mean", "scale", "flip"});
}

std::vector<TensorType> TensorToImage::infer(const Arguments& inputs) const {
  const Fact& planes = inputs[0];
  expect_floating(planes);
  if (planes.rank() != 4 || planes.shape[1] != format.channels) {
    fail<InvalidInput>("pixels of the format {} are made from the shape [N,{},H,W], unlike {}",
                       format.name, format.channels, planes.label());
  }
  return one_output(DType::uint8,
                    {planes.shape[0], planes.shape[2], planes.shape[3], format.bytes});
}

void TensorToImage::run(const Arguments& inputs, const Arguments& outputs) const {
  const std::vector<double> planes = to_doubles(inputs[0].value);
  auto* pixels = outputs[0].value.data<std::uint8_t>();
  std::fill_n(pixels, outputs[0].size(), 255);
  for_each_level(*this, inputs[0].shape, [&](int64_t index, int64_t byte, int c, int64_t) {
    // Not in double: integers must match exactly, and a tuned kernel could not match near a tie.
    const float level = static_cast<float>(planes[index]) / scale[c] + mean[c];
    pixels[byte] = level > 0 ? static_cast<std::uint8_t>(std::rint(std::min(level, 255.F))) : 0;
  });
}

double TensorToImage::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return 2 * static_cast<double>(inputs[0].size());
}

Family image_operators() {
  return {
      {"ai.lamina.ImageToTensor", 1, 1, 1, factory<ImageToTensor>},
      {"ai.lamina.TensorToImage", 1, 1, 1, factory<TensorToImage>},
  };
}

}  // namespace lamina
