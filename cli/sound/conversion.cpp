#include <algorithm>
#include <cmath>
#include <numbers>

#include "sound/sound.h"

namespace lamina::cli {
namespace {

/// Of the sinc, on each side. Under a Blackman window the edge of the band is then a tenth of it
/// wide, and what lies beyond is 70 dB down.
constexpr int kCrossings = 56;
constexpr double kCutoff = 0.95;
constexpr int kStepsPerCrossing = 512;

std::vector<double> windowed_sinc() {
  std::vector<double> table(kCrossings * kStepsPerCrossing + 2);
  table[0] = 1;
  for (int step = 1; step < kCrossings * kStepsPerCrossing; ++step) {
    const double x = std::numbers::pi * step / kStepsPerCrossing;
    const double window =
        0.42 + 0.5 * std::cos(x / kCrossings) + 0.08 * std::cos(2 * x / kCrossings);
    table[step] = std::sin(x) / x * window;
  }
  return table;
}

}  // namespace

Sound to_mono(const Sound& sound) {
  Sound mono{sound.rate, 1, std::vector<float>(sound.length())};
  for (std::int64_t index = 0; index < std::ssize(sound.samples); ++index) {
    mono.samples[index / sound.channels] +=
        sound.samples[index] / static_cast<float>(sound.channels);
  }
  return mono;
}

Sound resample(const Sound& sound, int rate) {
  const std::int64_t length = (sound.length() * rate + sound.rate - 1) / sound.rate;
  Sound result{rate, sound.channels, std::vector<float>(length * sound.channels)};
  const std::vector<double> table = windowed_sinc();
  const double pitch = static_cast<double>(sound.rate) / rate;
  const double band = kCutoff * std::min(1.0, 1 / pitch);
  const double reach = kCrossings / band;
  std::vector<double> sums(sound.channels);
  for (std::int64_t moment = 0; moment < length; ++moment) {
    const double centre = static_cast<double>(moment) * pitch;
    const auto first = static_cast<std::int64_t>(std::max(0.0, std::ceil(centre - reach)));
    const auto last = std::min(sound.length() - 1, static_cast<std::int64_t>(centre + reach));
    std::ranges::fill(sums, 0);
    for (std::int64_t source = first; source <= last; ++source) {
      const double place =
          std::abs(static_cast<double>(source) - centre) * band * kStepsPerCrossing;
      const auto step = static_cast<std::size_t>(place);
      const double weight =
          table[step] + (table[step + 1] - table[step]) * (place - static_cast<double>(step));
      for (int channel = 0; channel < sound.channels; ++channel) {
        sums[channel] += weight * sound.samples[source * sound.channels + channel];
      }
    }
    for (int channel = 0; channel < sound.channels; ++channel) {
      result.samples[moment * sound.channels + channel] = static_cast<float>(sums[channel] * band);
    }
  }
  return result;
}

}  // namespace lamina::cli
