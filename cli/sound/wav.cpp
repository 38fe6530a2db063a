#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "messages.h"
#include "sound/sound.h"

namespace lamina::cli {
namespace {

/// A string as libsndfile's file.
class SoundFile {
 public:
  SoundFile(std::string& bytes, int mode, SF_INFO& info) : bytes_(bytes) {
    SF_VIRTUAL_IO calls{length, seek, read, write, tell};
    handle_.reset(sf_open_virtual(&calls, mode, &info, this));
    if (!handle_) {
      refuse("it cannot be {} as WAV: {}", mode == SFM_READ ? "read" : "written",
             sf_strerror(nullptr));
    }
  }
  SoundFile(const SoundFile&) = delete;
  SoundFile& operator=(const SoundFile&) = delete;

  SNDFILE* get() const { return handle_.get(); }

 private:
  struct Close {
    void operator()(SNDFILE* file) const { sf_close(file); }
  };

  static SoundFile& of(void* self) { return *static_cast<SoundFile*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).bytes_); }
  static sf_count_t tell(void* self) { return of(self).position_; }

  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t origin = whence == SEEK_SET   ? 0
                              : whence == SEEK_CUR ? tell(self)
                                                   : length(self);
    constexpr sf_count_t kFar = sf_count_t{1} << 60;
    return of(self).position_ =
               std::clamp<sf_count_t>(origin + std::clamp(offset, -kFar, kFar), 0, kFar);
  }

  static sf_count_t read(void* to, sf_count_t count, void* self) {
    count = std::min(count, length(self) - tell(self));
    if (count <= 0) {
      return 0;
    }
    std::memcpy(to, of(self).bytes_.data() + tell(self), count);
    of(self).position_ += count;
    return count;
  }

  /// Only within the string or its capacity, since no exception may pass through C.
  static sf_count_t write(const void* from, sf_count_t count, void* self) {
    std::string& bytes = of(self).bytes_;
    const auto end = static_cast<std::size_t>(tell(self) + count);
    if (end > bytes.capacity()) {
      return 0;
    }
    bytes.resize(std::max(bytes.size(), end));
    std::memcpy(bytes.data() + tell(self), from, count);
    of(self).position_ += count;
    return count;
  }

  std::string& bytes_;
  sf_count_t position_ = 0;
  std::unique_ptr<SNDFILE, Close> handle_;
};

/// A chunk is four letters, a length of four bytes, and content padded to an even length.
constexpr std::size_t kChunkHeader = 8;

std::uint64_t number_at(std::string_view bytes, std::size_t place, int size) {
  const bool is_big_endian = bytes.starts_with("RIFX");
  std::uint64_t number = 0;
  for (int byte = 0; byte < size; ++byte) {
    number = number << 8 |
             static_cast<unsigned char>(bytes[place + (is_big_endian ? byte : size - 1 - byte)]);
  }
  return number;
}

std::size_t chunk_length(std::string_view bytes, std::size_t chunk) {
  return number_at(bytes, chunk + 4, 4);
}

/// A program that writes to a pipe cannot go back to fill in the length, so it leaves zero or a
/// number near the largest. Makes such a file's samples go on to its end. False if it is cut off.
bool mend_length(std::string& bytes) {
  constexpr std::size_t kLeastPlaceholder = 0x7F000000;
  // RF64 has the file's length and then that of the samples in a chunk of its own, in 64 bits.
  std::uint64_t wide_length = 0;
  for (std::size_t chunk = 12; chunk + kChunkHeader <= bytes.size();) {
    const std::size_t length = chunk_length(bytes, chunk);
    const std::size_t rest = bytes.size() - chunk - kChunkHeader;
    if (bytes.compare(chunk, 4, "ds64") == 0 && rest >= 16) {
      wide_length = number_at(bytes, chunk + kChunkHeader + 8, 8);
    } else if (bytes.compare(chunk, 4, "data") == 0) {
      const bool is_finished = chunk_length(bytes, 0) + kChunkHeader == bytes.size();
      if (length == 0 && !is_finished) {
        bytes.replace(chunk + 4, 4, 4, '\xFF');
      }
      return wide_length <= rest && (length <= rest || length >= kLeastPlaceholder);
    }
    chunk += kChunkHeader + length + length % 2;
  }
  // libsndfile gets past some wrong lengths, but not past a file that ends before its samples.
  if (bytes.find("data") == std::string::npos) {
    refuse("it is a WAV file that is cut off before its samples");
  }
  return true;
}

}  // namespace

bool is_wav(std::string_view bytes) {
  return (bytes.starts_with("RIFF") || bytes.starts_with("RIFX") || bytes.starts_with("RF64")) &&
         bytes.size() >= 12 && bytes.substr(8, 4) == "WAVE";
}

bool is_compressed_sound(std::string_view bytes) {
  // The last is the start of an MP3 frame.
  return bytes.starts_with("fLaC") || bytes.starts_with("OggS") || bytes.starts_with("ID3") ||
         bytes.starts_with("\xFF\xFB");
}

Sound decode_wav(std::string bytes, std::string_view path) {
  const bool is_whole = mend_length(bytes);
  SF_INFO info{};
  const SoundFile file(bytes, SFM_READ, info);
  Sound sound{info.samplerate, info.channels};
  // Block by block, so that memory follows the samples that exist rather than the header's count.
  std::vector<float> block(std::size_t{1024} * info.channels);
  while (const sf_count_t count = sf_read_float(file.get(), block.data(), std::ssize(block))) {
    sound.samples.insert(sound.samples.end(), block.begin(), block.begin() + count);
  }
  if (sf_error(file.get()) != SF_ERR_NO_ERROR) {
    refuse("it cannot be read as WAV: {}", sf_strerror(file.get()));
  }
  sound.samples.resize(sound.length() * sound.channels);
  if (sound.samples.empty()) {
    refuse("it holds no samples");
  }
  if (!is_whole) {
    remark("warning: \"{}\" is cut off; using the {} samples that it has", path, sound.length());
  }
  return sound;
}

std::string encode_wav(const Sound& sound) {
  constexpr std::size_t kRoomForHeader = 1024;
  std::vector<short> samples(sound.samples.size());
  std::ranges::transform(sound.samples, samples.begin(), [](float sample) {
    const float scaled = std::isnan(sample) ? 0 : sample * kFullScale16;
    return static_cast<short>(std::lrint(std::clamp(scaled, -kFullScale16, kFullScale16 - 1)));
  });
  const std::size_t size = samples.size() * sizeof(short) + kRoomForHeader;
  std::string bytes;
  bytes.reserve(size);
  const int container = size >> 32 == 0 ? SF_FORMAT_WAV : SF_FORMAT_RF64;
  SF_INFO info{
      .samplerate = sound.rate, .channels = sound.channels, .format = container | SF_FORMAT_PCM_16};
  {
    const SoundFile file(bytes, SFM_WRITE, info);
    if (sf_write_short(file.get(), samples.data(), std::ssize(samples)) != std::ssize(samples)) {
      refuse("it cannot be written as WAV: {}", sf_strerror(file.get()));
    }
  }
  return bytes;
}

}  // namespace lamina::cli
