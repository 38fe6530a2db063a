#include "picture/picture.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "messages.h"

namespace lamina::cli {
namespace {

/// More than the largest camera sensor has.
constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;

/// How to find an upright pixel in the stored picture: swap its axes, then count from the far end.
struct Turn {
  bool transposed;
  bool from_bottom;
  bool from_right;
};

constexpr std::array<Turn, 8> kTurns{{
    {false, false, false},
    {false, false, true},
    {false, true, true},
    {false, true, false},
    {true, false, false},
    {true, true, false},
    {true, true, true},
    {true, false, true},
}};

/// ITU-R BT.601, which Pillow and OpenCV use.
float luma(const float* rgb) {
  return static_cast<float>(0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]);
}

}  // namespace

Picture::Picture(Size size, int channels) : size_(size), channels_(channels) {
  check_size(size);
  samples_.resize(size.height * size.width * channels);
}

void check_size(Size size) {
  if (size.height < 1 || size.width < 1 || size.height > kMostPixels / size.width) {
    refuse("a picture cannot be {}x{}: it may have from 1 to {} pixels", size.height, size.width,
           kMostPixels);
  }
}

std::vector<std::uint8_t> to_bytes(const Picture& picture) {
  std::vector<std::uint8_t> bytes(picture.samples().size());
  std::ranges::transform(picture.samples(), bytes.begin(),
                         [](float sample) { return static_cast<std::uint8_t>(std::rint(sample)); });
  return bytes;
}

bool has_transparency(const Picture& picture) {
  const std::vector<float>& samples = picture.samples();
  const int channels = picture.channels();
  for (std::size_t at = channels - 1; picture.has_alpha() && at < samples.size(); at += channels) {
    if (samples[at] < Picture::kWhite) {
      return true;
    }
  }
  return false;
}

Picture with_channels(const Picture& picture, int channels) {
  const bool coloured = picture.channels() >= 3;
  Picture result(picture.size(), channels);
  for (std::int64_t y = 0; y < picture.height(); ++y) {
    for (std::int64_t x = 0; x < picture.width(); ++x) {
      const float* from = picture.pixel(y, x);
      float* to = result.pixel(y, x);
      if (channels == 1) {
        to[0] = coloured ? luma(from) : from[0];
        continue;
      }
      for (int channel = 0; channel < 3; ++channel) {
        to[channel] = from[coloured ? channel : 0];
      }
      if (channels == 4) {
        to[3] = picture.has_alpha() ? from[picture.channels() - 1] : Picture::kWhite;
      }
    }
  }
  return result;
}

Picture orient(Picture picture, int orientation) {
  if (orientation == 1) {
    return picture;
  }
  const Turn turn = kTurns.at(orientation - 1);
  Picture result(turn.transposed ? Size{picture.width(), picture.height()} : picture.size(),
                 picture.channels());
  for (std::int64_t y = 0; y < result.height(); ++y) {
    for (std::int64_t x = 0; x < result.width(); ++x) {
      const std::int64_t row = turn.transposed ? x : y;
      const std::int64_t column = turn.transposed ? y : x;
      std::copy_n(picture.pixel(turn.from_bottom ? picture.height() - 1 - row : row,
                                turn.from_right ? picture.width() - 1 - column : column),
                  picture.channels(), result.pixel(y, x));
    }
  }
  return result;
}

Picture crop_centre(const Picture& picture, Size size) {
  // A half rounds to even, as in torchvision, with which most classifiers are evaluated.
  const std::int64_t top = std::llrint(static_cast<double>(picture.height() - size.height) / 2);
  const std::int64_t left = std::llrint(static_cast<double>(picture.width() - size.width) / 2);
  Picture result(size, picture.channels());
  for (std::int64_t y = 0; y < size.height; ++y) {
    std::copy_n(picture.pixel(top + y, left), size.width * picture.channels(), result.pixel(y, 0));
  }
  return result;
}

}  // namespace lamina::cli
