// Reading whole files, and writing them so that no reader ever sees a part of one.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lamina::cli {

/// A pipe will do. Refuses with the path and the system's reason.
std::string read_file(const std::filesystem::path& path);

/// Whether anything is there; false too if that cannot be found out.
bool is_present(const std::filesystem::path& path);

/// Refuses unless a regular file could be put at `path` now.
void check_writable_file(const std::filesystem::path& path);

/// Refuses unless `path` is a folder that takes new files, or could be made one.
void check_writable_folder(const std::filesystem::path& path);

/// While any lives, Ctrl-C and a request to end wait.
class HeldSignals {
 public:
  HeldSignals();
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
};

/// Content written beside its destination. Until `commit`, the destination is as it was, and
/// destroying this leaves no trace. Nor does Ctrl-C.
class StagedFile {
 public:
  StagedFile(std::filesystem::path destination, std::string_view content);
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  void commit();

 private:
  HeldSignals held_;
  std::filesystem::path destination_;
  std::filesystem::path temporary_;
};

}  // namespace lamina::cli
