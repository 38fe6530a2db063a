#include "sound/tensors.h"

#include <algorithm>
#include <cmath>

#include "elements.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

/// Surround sound's. A longer axis is time, or something else than sound.
constexpr std::int64_t kMostChannels = 8;

/// Whether the axes end in time and channels, rather than in channels and time.
bool has_channels_last(const std::vector<Dimension>& axes, int channels) {
  if (axes.size() < 2 || (axes.size() == 2 && axes[0].name.starts_with("batch"))) {
    return false;
  }
  const auto& [size, name] = axes.back();
  const bool holds_channels =
      size ? *size <= 2 || size == channels : lower_case(name).find("channel") != std::string::npos;
  return holds_channels && axes[axes.size() - 2].size.value_or(kMostChannels + 1) > kMostChannels;
}

}  // namespace

Tensor sound_to_tensor(Sound sound, std::string_view path, const ValueInfo& input,
                       const SoundOptions& options) {
  const std::vector<Dimension> axes = input.shape.value_or(std::vector<Dimension>(2));
  if (axes.empty() || !(is_floating(input.dtype) || input.dtype == DType::int16)) {
    refuse("it is sound, which needs an axis of floats or int16, and the model takes {}",
           describe(input));
  }
  const std::size_t rank = axes.size();
  const bool channels_last = has_channels_last(axes, sound.channels);
  const std::size_t time_axis = rank - (channels_last ? 2 : 1);
  const std::size_t channel_axis = rank - (channels_last ? 1 : 2);
  const std::optional<std::int64_t> wanted = rank > 1 ? axes[channel_axis].size : 1;

  if (sound.channels > 1 && (options.mono || wanted == 1)) {
    remark("mixed the {} channels of \"{}\" into one", sound.channels, path);
    sound = to_mono(sound);
  } else if (sound.channels > 1 && !wanted) {
    remark("the {} channels of \"{}\" go along axis {}; --mono would mix them", sound.channels,
           path, channel_axis);
  }
  if (wanted.value_or(sound.channels) != sound.channels) {
    refuse("it has {} channel{}, and the model takes {}", sound.channels,
           sound.channels == 1 ? "" : "s", describe(input));
  }
  if (options.rate.value_or(sound.rate) != sound.rate) {
    remark("converted \"{}\" from {} to {} Hz", path, sound.rate, *options.rate);
    sound = resample(sound, *options.rate);
  }

  const std::int64_t length = sound.length();
  Shape shape(rank, 1);
  shape[time_axis] = length;
  if (rank > 1) {
    shape[channel_axis] = sound.channels;
  }
  Tensor tensor(input.dtype, shape);
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const float sample =
        sound.samples[channels_last ? index : index % length * sound.channels + index / length];
    set_element(tensor, index,
                is_floating(input.dtype) ? sample : std::nearbyint(sample * kFullScale16));
  }
  return tensor;
}

void check_is_sound(const ValueInfo& output) {
  if (output.dtype != DType::undefined && !is_floating(output.dtype) &&
      output.dtype != DType::int16) {
    refuse("the output {} is no sound, which is floats or int16; write it to a .npy file",
           describe(output));
  }
}

Sound tensor_to_sound(const std::string& name, const Tensor& tensor, int rate) {
  check_is_sound(info_of(name, tensor));
  Shape sizes = tensor.shape();
  std::erase(sizes, 1);
  const std::int64_t channels = sizes.size() == 2 ? std::min(sizes[0], sizes[1]) : 1;
  if (sizes.size() > 2 || channels > kMostChannels || tensor.size() == 0) {
    refuse(
        "the output {} is no sound, which has samples in up to {} channels; write it to a .npy "
        "file",
        describe(info_of(name, tensor)), kMostChannels);
  }
  const bool channels_last = sizes.size() == 2 && sizes[1] < sizes[0];
  Sound sound{rate, static_cast<int>(channels), std::vector<float>(tensor.size())};
  const std::int64_t length = sound.length();
  const float scale = is_floating(tensor.dtype()) ? 1 : kFullScale16;
  std::int64_t clipped = 0;
  std::int64_t undefined = 0;
  float peak = 0;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const float sample = static_cast<float>(element(tensor, index)) / scale;
    sound.samples[channels_last ? index : index % length * channels + index / length] = sample;
    clipped += std::abs(sample) > 1 ? 1 : 0;
    undefined += std::isnan(sample) ? 1 : 0;
    peak = std::fmax(peak, std::abs(sample));
  }
  if (clipped > 0) {
    remark("warning: clipped {} of the {} samples of \"{}\" to -1..1; the peak is {:.4g}", clipped,
           tensor.size(), name, peak);
  }
  if (undefined > 0) {
    remark("warning: {} samples of \"{}\" are NaN, and are written as silence", undefined, name);
  }
  return sound;
}

}  // namespace lamina::cli
