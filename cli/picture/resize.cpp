#include <algorithm>
#include <cmath>

#include "picture/picture.h"

namespace lamina::cli {
namespace {

double reach_of(Filter filter) {
  return filter == Filter::bilinear ? 1 : 2;
}

double weight_at(Filter filter, double distance) {
  const double d = std::abs(distance);
  if (d >= reach_of(filter)) {
    return 0;
  }
  if (filter == Filter::bilinear) {
    return 1 - d;
  }
  // Keys' cubic with a = -1/2.
  return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : ((-0.5 * d + 2.5) * d - 4) * d + 2;
}

/// The neighbouring samples that make one new sample, with weights that sum to one.
struct Taps {
  std::int64_t first;
  std::vector<double> weights;
};

std::vector<Taps> taps_for(std::int64_t old_size, std::int64_t new_size, Filter filter) {
  const double scale = static_cast<double>(old_size) / new_size;
  const double widening = std::max(scale, 1.0);
  const double reach = reach_of(filter) * widening;
  std::vector<Taps> all(new_size);
  for (std::int64_t index = 0; index < new_size; ++index) {
    const double centre = (index + 0.5) * scale;
    Taps& taps = all[index];
    taps.first = std::max<std::int64_t>(std::llround(centre - reach), 0);
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + reach), old_size);
    double sum = 0;
    for (std::int64_t source = taps.first; source < end; ++source) {
      sum += taps.weights.emplace_back(weight_at(filter, (source + 0.5 - centre) / widening));
    }
    for (double& weight : taps.weights) {
      weight /= sum;
    }
  }
  return all;
}

enum class Axis { vertical, horizontal };

Picture resize_axis(const Picture& picture, Axis axis, std::int64_t size, Filter filter) {
  const bool vertical = axis == Axis::vertical;
  Picture result(vertical ? Size{size, picture.width()} : Size{picture.height(), size},
                 picture.channels());
  const std::vector<Taps> all =
      taps_for(vertical ? picture.height() : picture.width(), size, filter);
  const std::int64_t stride = picture.channels() * (vertical ? picture.width() : 1);
  for (std::int64_t y = 0; y < result.height(); ++y) {
    for (std::int64_t x = 0; x < result.width(); ++x) {
      const Taps& taps = all[vertical ? y : x];
      const float* first = vertical ? picture.pixel(taps.first, x) : picture.pixel(y, taps.first);
      for (int channel = 0; channel < picture.channels(); ++channel) {
        double sum = 0;
        for (std::size_t tap = 0; tap < taps.weights.size(); ++tap) {
          sum += taps.weights[tap] * first[tap * stride + channel];
        }
        result.pixel(y, x)[channel] = std::clamp<float>(sum, 0, Picture::kWhite);
      }
    }
  }
  return result;
}

}  // namespace

Picture resize(const Picture& picture, Size size, Filter filter) {
  check_size(size);
  return resize_axis(resize_axis(picture, Axis::horizontal, size.width, filter), Axis::vertical,
                     size.height, filter);
}

}  // namespace lamina::cli
