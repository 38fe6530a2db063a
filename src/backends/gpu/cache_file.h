// The files of the program cache. Each holds one value, and the whole key that it belongs to.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lamina::gpu {

/// Its bytes are a line with the format's version, a line with the key's length, the key, the
/// value, and a checksum of all that in 16 hexadecimal digits.
class CacheFile {
 public:
  /// It is named by the key's hash, with `kind` as its extension.
  CacheFile(const std::filesystem::path& folder, std::string_view kind, std::string_view key);

  /// Nothing if the file is missing, damaged, or of another version or key.
  std::optional<std::string> read() const;

  /// Readers see the old file or the new one, whole. A failure is ignored.
  void write(std::string_view value) const;

 private:
  std::filesystem::path path_;
  std::string head_;
};

}  // namespace lamina::gpu
