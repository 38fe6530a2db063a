// Where `-o` puts a run's outputs.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "lamina/named.h"
#include "lamina/value_info.h"
#include "picture/tensors.h"

namespace lamina::cli {

/// One .npy, .png, .jpg or .wav file, or a folder with a NAME.npy for each output.
class Destination {
 public:
  /// Refuses now, before the time of a run is spent, what could not be written. Writes nothing.
  Destination(const std::filesystem::path& path, const std::vector<ValueInfo>& outputs);

  /// Refuses a path whose extension names no format.
  static void check_format(const std::filesystem::path& path) { format_of(path); }

  /// Replaces no file until all are written in full. Only sound needs a rate.
  void write(const Named<Tensor>& outputs, const PictureOptions& options, int rate) const;

  /// The file of each output.
  const Named<std::string>& files() const { return files_; }

  bool is_picture() const { return format_ == Format::png || format_ == Format::jpeg; }
  bool is_sound() const { return format_ == Format::wav; }

 private:
  enum class Format { npy, png, jpeg, wav, folder };

  static Format format_of(const std::filesystem::path& path);
  std::string encode(const std::string& name, const Tensor& tensor, const PictureOptions& options,
                     int rate) const;

  std::filesystem::path path_;
  Format format_;
  Named<std::string> files_;
};

}  // namespace lamina::cli
