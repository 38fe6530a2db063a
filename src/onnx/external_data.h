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
  /// With the model's own `mapping`, `share` gives shares.
  ExternalData(std::filesystem::path model, const os::MappedFile* mapping)
      : model_(std::move(model)), mapping_(mapping) {}

  /// The `size` bytes that a tensor's entries point to, valid while this lives. Each file is mapped
  /// once, and must lie in the model's folder. Throws `InvalidModel`.
  std::string_view find(const Entries& entries, std::size_t size);

  /// Keeps these bytes of the model or its data mapped. Null if weights are to be copied.
  std::shared_ptr<void> share(std::string_view bytes) const;

  /// For `Model::external_files`.
  const std::map<std::string, std::string>& files() const { return paths_; }

 private:
  std::filesystem::path resolve(std::string_view location) const;
  std::string_view content(std::string_view location);

  std::optional<std::filesystem::path> model_;
  const os::MappedFile* mapping_ = nullptr;
  std::map<std::filesystem::path, os::MappedFile> files_;
  std::map<std::string, std::string> paths_;
};

}  // namespace lamina::onnx
