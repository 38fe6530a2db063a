#include "destination.h"

#include <list>
#include <set>

#include "files.h"
#include "messages.h"
#include "npy.h"
#include "picture/codecs.h"
#include "sound/tensors.h"
#include "text.h"

namespace lamina::cli {
namespace {

namespace fs = std::filesystem;

/// File systems allow 255 bytes, and a number and an extension may follow.
constexpr std::size_t kLongestStem = 240;

/// A name for a visible file in the folder itself, whatever the model calls its output.
std::string safe_stem(std::string name) {
  if (name.size() > kLongestStem) {
    std::size_t length = kLongestStem;
    while (length > 0 && (name[length] & 0xC0) == 0x80) {  // Inside a UTF-8 character.
      --length;
    }
    name.resize(length);
  }
  for (char& letter : name) {
    if (letter == '/' || letter == '\\' || static_cast<unsigned char>(letter) < ' ') {
      letter = '_';
    }
  }
  return name.empty() || name.starts_with('.') ? "_" + name : name;
}

/// Distinct even where the file system ignores case. Names that need no change choose first.
Named<std::string> files_in(const fs::path& folder, const std::vector<ValueInfo>& outputs) {
  Named<std::string> files;
  std::set<std::string> taken;
  for (const ValueInfo& output : outputs) {
    if (safe_stem(output.name) == output.name && taken.insert(lower_case(output.name)).second) {
      files.add(output.name, folder / (output.name + ".npy"));
    }
  }
  for (const ValueInfo& output : outputs) {
    if (files.find(output.name) == nullptr) {
      std::string stem = safe_stem(output.name);
      for (int number = 2; !taken.insert(lower_case(stem)).second; ++number) {
        stem = fmt::format("{}-{}", safe_stem(output.name), number);
      }
      files.add(output.name, folder / (stem + ".npy"));
    }
  }
  return files;
}

}  // namespace

Destination::Destination(const fs::path& path, const std::vector<ValueInfo>& outputs)
    : path_(path), format_(format_of(path)) {
  if (format_ == Format::folder) {
    check_writable_folder(path);
    files_ = files_in(path, outputs);
  } else if (outputs.size() == 1) {
    files_.add(outputs[0].name, path);
  } else {
    refuse("-o {} holds one output, and the model gives {}; name a folder, or pick with --outputs",
           path.string(), names_of(outputs));
  }
  if (is_picture()) {
    about_file(path.string(), [&] { check_is_picture(outputs[0]); });
  } else if (is_sound()) {
    about_file(path.string(), [&] { check_is_sound(outputs[0]); });
  }
  if (format_ != Format::folder || is_present(path)) {
    for (const auto& [name, file] : files_) {
      check_writable_file(file);
    }
  }
}

Destination::Format Destination::format_of(const fs::path& path) {
  if (path.empty()) {
    refuse("-o needs a path");
  }
  if (path == "-") {
    refuse("-o cannot write to standard output; name a file, or leave out -o for a summary");
  }
  const std::string extension = lower_case(path.extension());
  if (std::error_code ignored; extension.empty() || fs::is_directory(path, ignored)) {
    return Format::folder;
  }
  if (extension == ".npy") {
    return Format::npy;
  }
  if (extension == ".png") {
    return Format::png;
  }
  if (extension == ".jpg" || extension == ".jpeg") {
    return Format::jpeg;
  }
  if (extension == ".wav") {
    return Format::wav;
  }
  refuse("-o {}: the file must be .npy, .png, .jpg or .wav; for a new folder, end the name with /",
         path.string());
}

std::string Destination::encode(const std::string& name, const Tensor& tensor,
                                const PictureOptions& options, int rate) const {
  if (is_sound()) {
    return about_file(path_.string(),
                      [&] { return encode_wav(tensor_to_sound(name, tensor, rate)); });
  }
  if (!is_picture()) {
    return encode_npy(tensor);
  }
  return about_file(path_.string(), [&] {
    Picture picture = to_picture(name, tensor, options);
    // Such pixels are opaque, so nothing is lost.
    if (format_ == Format::jpeg && picture.has_alpha() && options.images.find(name) != nullptr) {
      picture = with_channels(picture, 3);
    }
    return format_ == Format::png ? encode_png(picture) : encode_jpeg(picture);
  });
}

void Destination::write(const Named<Tensor>& outputs, const PictureOptions& options,
                        int rate) const {
  if (format_ == Format::folder) {
    fs::create_directories(path_);
  }
  std::list<StagedFile> staged;
  for (const auto& [name, file] : files_) {
    // A link is followed where the user named it, but not where the model did.
    const bool follow = format_ != Format::folder && fs::is_symlink(file);
    staged.emplace_back(follow ? fs::weakly_canonical(file) : fs::path(file),
                        encode(name, outputs.at(name), options, rate));
  }
  for (StagedFile& file : staged) {
    file.commit();
  }
}

}  // namespace lamina::cli
