#include "backends/gpu/cache_file.h"

#include <fmt/core.h>

#include <cstdint>
#include <fstream>
#include <random>

namespace lamina::gpu {
namespace {

constexpr int kCacheFormat = 1;
constexpr int kChecksumDigits = 16;
/// Far more than any kernel takes; a larger file is not worth reading.
constexpr int kLargestCacheFile = 64 << 20;

/// FNV-1a. It finds damage; a collision of names is found by the key, which the file holds whole.
std::string checksum_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace

CacheFile::CacheFile(const std::filesystem::path& folder, std::string_view kind,
                     std::string_view key)
    : path_(folder / fmt::format("{}.{}", checksum_of(key), kind)),
      head_(fmt::format("lamina {} {}\n{}\n{}", kind, kCacheFormat, key.size(), key)) {}

std::optional<std::string> CacheFile::read() const {
  // Opening a pipe would wait for a writer.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path_, ignored)) {
    return std::nullopt;
  }
  // The size is that of the open file, since another may take its name at any time.
  std::ifstream file(path_, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size < std::ssize(head_) + kChecksumDigits || size > kLargestCacheFile) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  file.seekg(0).read(bytes.data(), size);
  const std::string_view content(bytes.data(), size - kChecksumDigits);
  if (!content.starts_with(head_) || !bytes.ends_with(checksum_of(content))) {
    return std::nullopt;
  }
  return std::string(content.substr(head_.size()));
}

void CacheFile::write(std::string_view value) const {
  std::error_code error;
  std::filesystem::create_directories(path_.parent_path(), error);
  std::random_device random;
  std::filesystem::path draft = path_;
  draft += fmt::format(".{:08x}{:08x}.tmp", random(), random());

  const std::string content = head_ + std::string(value);
  std::ofstream file(draft, std::ios::binary);
  file << content << checksum_of(content);
  file.close();
  if (file) {
    std::filesystem::rename(draft, path_, error);
  }
  if (!file || error) {
    std::filesystem::remove(draft, error);
  }
}

}  // namespace lamina::gpu
