// The inputs of many runs, from a folder, a pattern or a list of files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lamina/value_info.h"

namespace lamina::cli {

struct Item {
  /// Its file, or that of the first input that has many.
  std::string path;
  /// Tells it from all others: the path below the folder, and without the extension if that will
  /// do.
  std::filesystem::path name;
  /// What `-i` would be for it alone.
  std::vector<std::string> files;
  /// Why it cannot run, if that is known already.
  std::string fault;
};

/// In the order of their names. Nothing if `files` are the arguments of one run, unless it
/// `expects_many`. Where several inputs have many files, those of one name belong together, and a
/// single file serves all items. Nothing below `excluded` counts.
std::optional<std::vector<Item>> collect_items(const std::vector<std::string>& files,
                                               const std::vector<ValueInfo>& needed,
                                               const std::vector<ValueInfo>& inputs,
                                               const std::filesystem::path& excluded,
                                               bool expects_many);

}  // namespace lamina::cli
