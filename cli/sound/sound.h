// Sound as plain samples, and WAV files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lamina::cli {

struct Sound {
  std::int64_t length() const { return std::ssize(samples) / channels; }

  /// Samples a second.
  int rate = 0;
  int channels = 1;
  /// Each moment's channels lie together. Full scale is -1 to 1.
  std::vector<float> samples;
};

/// What 16-bit samples are divided by, so that they survive the way through floats.
constexpr float kFullScale16 = 32768;

bool is_wav(std::string_view bytes);

/// FLAC, Ogg or MP3, which are not read.
bool is_compressed_sound(std::string_view bytes);

/// Of a file that is cut off it gives what is there, with a warning that names `path`.
Sound decode_wav(std::string bytes, std::string_view path);

/// 16 bits, which every program reads. Samples are clipped, and NaN is silence.
std::string encode_wav(const Sound& sound);

/// The mean of the channels.
Sound to_mono(const Sound& sound);

/// Keeps 90% of the band that both rates can hold, and removes what lies beyond it.
Sound resample(const Sound& sound, int rate);

}  // namespace lamina::cli
