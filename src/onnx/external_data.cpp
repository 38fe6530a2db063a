#include "onnx/external_data.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/error.h"
#include "onnx/diagnosis.h"
#include "onnx/text.h"

namespace lamina::onnx {
namespace {

namespace fs = std::filesystem;

/// As many as Linux follows.
constexpr std::size_t kMaxLinks = 40;

/// Zero if there is no such entry.
std::size_t number_at(const Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  if (found == entries.end()) {
    return 0;
  }
  const std::string_view text = found->second;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail<InvalidModel>("its external data has the {} \"{}\", which is not a count of bytes", key,
                       to_text(text));
  }
  return number;
}

/// The model's folder and, if the model is a link, the folder of each step to the file itself.
std::vector<fs::path> folders_of(const fs::path& model) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::path step = fs::absolute(model, error); !error && folders.size() <= kMaxLinks;) {
    folders.push_back(fs::canonical(step.parent_path(), error));
    if (!error) {
      step = folders.back() / fs::read_symlink(step, error);
    }
  }
  return folders;
}

/// Both have had their links resolved.
bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
}

/// In a Hugging Face cache, the model and its data are links into CACHE/REPOSITORY/blobs, where
/// large files are links in turn, into CACHE/blobs.
bool belongs_to(const fs::path& file, const fs::path& folder) {
  return lies_in(file, folder) || (folder.filename() == "blobs" &&
                                   lies_in(file, folder.parent_path().parent_path() / "blobs"));
}

}  // namespace

fs::path ExternalData::resolve(std::string_view location) const {
  const fs::path relative = location;
  if (relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end() ||
      location.find('\0') != std::string_view::npos) {
    fail<InvalidModel>(
        "its external data \"{}\" is outside the model's folder; save the model with its data "
        "beside it",
        to_text(location));
  }
  const std::vector<fs::path> folders = folders_of(*model_);
  for (const fs::path& place : folders) {
    std::error_code error;
    const fs::path file = fs::canonical(place / relative, error);
    if (error) {
      continue;
    }
    if (std::ranges::none_of(folders,
                             [&](const fs::path& folder) { return belongs_to(file, folder); })) {
      fail<InvalidModel>(
          "its external data \"{}\" is a link that leads outside the model's folder; put the file "
          "itself beside the model",
          to_text(location));
    }
    return file;
  }
  fail<InvalidModel>(
      "its external data file \"{}\" is missing; download or copy it into the model's folder",
      to_text(location));
}

std::string_view ExternalData::content(std::string_view location) {
  const fs::path key = fs::path(location).lexically_normal();
  auto found = files_.find(key);
  if (found == files_.end()) {
    const fs::path path = resolve(location);
    found = files_.try_emplace(key, path).first;
    paths_[to_text(key.native())] = to_text(path.native());
  }
  return found->second.bytes();
}

std::shared_ptr<void> ExternalData::share(std::string_view bytes) const {
  if (mapping_ == nullptr) {
    return nullptr;
  }
  for (const auto& [name, file] : files_) {
    const std::string_view all = file.bytes();
    if (std::less_equal()(all.data(), bytes.data()) &&
        std::less()(bytes.data(), all.data() + all.size())) {
      return file.share(bytes);
    }
  }
  return mapping_->share(bytes);
}

std::string_view ExternalData::find(const Entries& entries, std::size_t size) {
  const auto entry = entries.find("location");
  if (entry == entries.end() || entry->second.empty()) {
    throw InvalidModel("it is marked as external data, but names no file");
  }
  const std::string_view location = entry->second;
  if (!model_) {
    fail<InvalidModel>(
        "its elements are external data in \"{}\", which cannot be found from bytes in memory; "
        "load the model by its path",
        to_text(location));
  }
  const std::size_t offset = number_at(entries, "offset");
  // ONNX Runtime takes a length of zero as none.
  if (const std::size_t length = number_at(entries, "length"); length != 0 && length != size) {
    fail<InvalidModel>("its type and shape need {} bytes, but its external data has a length of {}",
                       size, length);
  }
  const std::string_view bytes = content(location);
  if (is_lfs_pointer(bytes)) {
    fail<InvalidModel>(
        "its external data file \"{}\" is a Git LFS pointer; fetch the data with `git lfs pull`",
        to_text(location));
  }
  if (offset > bytes.size() || size > bytes.size() - offset) {
    fail<InvalidModel>(
        "its external data file \"{}\" is too short: it has {} bytes, and {} are needed at offset "
        "{}; download or copy it again",
        to_text(location), bytes.size(), size, offset);
  }
  return bytes.substr(offset, size);
}

}  // namespace lamina::onnx
