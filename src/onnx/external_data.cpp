#include "onnx/external_data.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "onnx/diagnosis.h"
#include "onnx/text.h"

namespace lamina::onnx {
namespace {

namespace fs = std::filesystem;

std::size_t number_at(const Entries& entries, std::string_view key, std::size_t otherwise) {
  const auto found = entries.find(key);
  if (found == entries.end()) {
    return otherwise;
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

/// Both have had their links resolved.
bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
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
  std::error_code error;
  const fs::path folder = fs::absolute(*model_, error).parent_path();
  const fs::path model_target = fs::canonical(*model_, error);
  fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    // A link to a model finds the data that lies beside the model itself.
    std::error_code ignored;
    file = fs::canonical(model_target.parent_path() / relative, ignored);
  }
  if (file.empty()) {
    fail<InvalidModel>(
        "its external data file \"{}\" is missing ({}); copy it there from where the model came",
        to_text((folder / relative).native()), error.message());
  }
  // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
  if (!lies_in(file, fs::canonical(folder, error)) && !lies_in(file, model_target.parent_path())) {
    fail<InvalidModel>(
        "its external data \"{}\" is a link that leads outside the model's folder; put the file "
        "itself beside the model",
        to_text(location));
  }
  return file;
}

std::string_view ExternalData::content(std::string_view location) {
  auto found = files_.find(location);
  if (found == files_.end()) {
    found = files_.try_emplace(location, resolve(location)).first;
  }
  return found->second.bytes();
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
  const std::size_t offset = number_at(entries, "offset", 0);
  if (const std::size_t length = number_at(entries, "length", size); length != size) {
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
