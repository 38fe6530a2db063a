// Tensors whose elements lie in files beside the model.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "base/os.h"
#include "onnx/proto.h"

namespace lamina::onnx {

class ExternalData {
 public:
  /// For a model that has no folder: `find` then refuses everything.
  ExternalData() = default;
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  /// The `size` bytes that a tensor's entries point to, valid while this lives. Each file is mapped
  /// once, and must lie in the model's folder. Throws `InvalidModel`.
  std::string_view find(const Entries& entries, std::size_t size);

 private:
  std::filesystem::path resolve(std::string_view location) const;
  std::string_view content(std::string_view location);

  std::optional<std::filesystem::path> model_;
  std::map<std::filesystem::path, os::MappedFile> files_;
};

}  // namespace lamina::onnx
