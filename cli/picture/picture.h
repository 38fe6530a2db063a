// A picture in memory, and what is done to one before a model sees it.
#pragma once

#include <cstdint>
#include <vector>

namespace lamina::cli {

struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// Rows of pixels. By their number, a pixel's channels are grey, grey and alpha, RGB or RGBA.
/// Samples run from 0 to 255, with a fraction where the source has more than 8 bits.
class Picture {
 public:
  static constexpr float kWhite = 255;

  /// Black. Refuses as `check_size` does.
  Picture(Size size, int channels);

  Size size() const { return size_; }
  std::int64_t height() const { return size_.height; }
  std::int64_t width() const { return size_.width; }
  int channels() const { return channels_; }
  bool has_alpha() const { return channels_ % 2 == 0; }

  float* pixel(std::int64_t y, std::int64_t x) { return &samples_[(y * width() + x) * channels_]; }
  const float* pixel(std::int64_t y, std::int64_t x) const {
    return &samples_[(y * width() + x) * channels_];
  }
  const std::vector<float>& samples() const { return samples_; }

 private:
  Size size_;
  int channels_;
  std::vector<float> samples_;
};

/// Refuses an empty picture, and one too large to be meant: a few bytes can claim any size.
void check_size(Size size);

/// The samples, rounded to 8 bits.
std::vector<std::uint8_t> to_bytes(const Picture& picture);

bool has_transparency(const Picture& picture);

/// As grey (1), RGB (3) or RGBA (4). Alpha is dropped, not blended; a new one is opaque.
Picture with_channels(const Picture& picture, int channels);

/// Upright, given the orientation from 1 to 8 that EXIF records.
Picture orient(Picture picture, int orientation);

/// The middle part, which must fit.
Picture crop_centre(const Picture& picture, Size size);

enum class Filter { bilinear, bicubic };

/// Antialiased, as in Pillow: the filter widens by the factor that the picture shrinks.
Picture resize(const Picture& picture, Size size, Filter filter);

}  // namespace lamina::cli
