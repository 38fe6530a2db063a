#include "collection.h"

#include <glob.h>

#include <algorithm>
#include <map>
#include <memory>
#include <span>

#include "files.h"
#include "inputs.h"
#include "messages.h"

namespace lamina::cli {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<fs::path>;

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool stands_for_many(const std::string& text) {
  return is_folder(text) || (!is_present(text) && text.find_first_of("*?[") != std::string::npos);
}

bool is_excluded(const fs::path& path, const fs::path& excluded) {
  std::error_code ignored;
  const bool is_same = fs::equivalent(path, excluded, ignored);
  if (is_same && !fs::is_empty(path, ignored)) {
    remark("warning: the files in \"{}\" are no inputs, since -o writes there", path.string());
  }
  return is_same;
}

/// All below it that is not hidden. A folder that cannot be listed stands as a file, to be named.
void add_folder(const fs::path& folder, const fs::path& excluded, Paths& paths) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().native().starts_with('.') ||
        is_excluded(entry->path(), excluded)) {
      continue;
    }
    if (!is_folder(entry->path())) {
      paths.push_back(entry->path());
    } else if (!entry->is_symlink(ignored)) {
      add_folder(entry->path(), excluded, paths);
    } else {
      remark("warning: \"{}\" is a link to a folder, and is not followed", entry->path().string());
    }
  }
  if (error) {
    paths.push_back(folder);
  }
}

Paths matches_of(const std::string& pattern) {
  if (pattern.find("**") != std::string::npos) {
    refuse("-i {}: a pattern takes no **; name the folder, for all the files below it", pattern);
  }
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  glob(pattern.c_str(), 0, nullptr, &found);
  const std::span names(found.gl_pathv, found.gl_pathc);
  return {names.begin(), names.end()};
}

fs::path whole_path(const fs::path& path) {
  return fs::absolute(path).lexically_normal();
}

/// Shortens `folder` until `other` lies in it.
void meet(std::optional<fs::path>& folder, const fs::path& other) {
  const fs::path own = folder.value_or(other);
  const auto end = std::mismatch(own.begin(), own.end(), other.begin(), other.end()).first;
  folder.emplace();
  std::for_each(own.begin(), end, [&](const fs::path& part) { *folder /= part; });
}

/// The files of one input, by name.
std::map<fs::path, fs::path> named_files(const std::vector<std::string>& arguments,
                                         const fs::path& excluded) {
  Paths paths;
  std::optional<fs::path> root;
  for (const std::string& argument : arguments) {
    const std::size_t before = paths.size();
    const bool is_pattern = stands_for_many(argument) && !is_folder(argument);
    for (const fs::path& path : is_pattern ? matches_of(argument) : Paths{argument}) {
      if (is_pattern && is_excluded(path, excluded)) {
        continue;
      }
      is_folder(path) ? add_folder(path, excluded, paths) : paths.push_back(path);
      meet(root, (is_folder(path) ? whole_path(path / "") : whole_path(path)).parent_path());
    }
    if (paths.size() == before) {
      refuse("-i {}: {}", argument, is_pattern ? "no file matches" : "the folder has no files");
    }
  }
  std::map<fs::path, fs::path> files;
  for (const fs::path& path : paths) {
    files.emplace(whole_path(path).lexically_relative(*root), path);
  }
  // A name keeps its extension if another file, or a folder, would otherwise have the same.
  std::map<fs::path, int> claims;
  for (const auto& [name, path] : files) {
    ++claims[fs::path(name).replace_extension()];
    for (fs::path part = name; part.has_relative_path(); part = part.parent_path()) {
      ++claims[part];
    }
  }
  std::map<fs::path, fs::path> named;
  for (const auto& [name, path] : files) {
    const fs::path stem = fs::path(name).replace_extension();
    named.emplace(claims[stem] == 1 ? stem : name, path);
  }
  return named;
}

/// Each input's arguments, without its name.
using Arguments = std::vector<std::pair<std::string, std::vector<std::string>>>;

/// Those without a name go to the other inputs in order, or all to the only one that is left.
std::optional<Arguments> sort_arguments(const std::vector<std::string>& files,
                                        const std::vector<ValueInfo>& needed,
                                        const std::vector<ValueInfo>& inputs) {
  std::map<std::string, std::vector<std::string>> lists;
  std::vector<std::string> unnamed;
  for (const std::string& file : files) {
    const ValueInfo* input = is_present(file) ? nullptr : named_input(file, inputs);
    (input != nullptr ? lists[input->name] : unnamed)
        .push_back(input != nullptr ? file.substr(input->name.size() + 1) : file);
  }
  const auto is_repeated = [](const auto& list) { return list.second.size() > 1; };
  if (inputs.size() > 1 && std::ranges::any_of(lists, is_repeated)) {
    return std::nullopt;
  }
  std::vector<ValueInfo> open = needed;
  std::erase_if(open, [&](const ValueInfo& input) { return lists.contains(input.name); });
  // While there are enough inputs, further files may be a stream's state.
  if (open.size() == 1 && unnamed.size() + lists.size() > inputs.size()) {
    lists[open[0].name] = unnamed;
  } else if (unnamed.size() <= open.size()) {
    for (std::size_t index = 0; index < unnamed.size(); ++index) {
      lists[open[index].name] = {unnamed[index]};
    }
  } else {
    return std::nullopt;
  }
  Arguments sorted;
  for (const ValueInfo& input : inputs) {
    if (lists.contains(input.name)) {
      sorted.emplace_back(input.name, lists[input.name]);
    }
  }
  return sorted;
}

}  // namespace

std::optional<std::vector<Item>> collect_items(const std::vector<std::string>& files,
                                               const std::vector<ValueInfo>& needed,
                                               const std::vector<ValueInfo>& inputs,
                                               const fs::path& excluded, bool expects_many) {
  std::vector<std::string> shared;
  Named<std::map<fs::path, fs::path>> many;
  const Arguments sorted = sort_arguments(files, needed, inputs).value_or(Arguments());
  const auto has_many = [](const auto& entry) {
    return entry.second.size() > 1 || stands_for_many(entry.second[0]);
  };
  // A shell's pattern may have had just one match.
  const bool takes_first = expects_many && std::ranges::none_of(sorted, has_many);
  for (const auto& entry : sorted) {
    const auto& [input, list] = entry;
    if (has_many(entry) || (takes_first && many.empty())) {
      many.add(input, named_files(list, excluded));
    } else {
      shared.push_back(input + "=" + list[0]);
    }
  }
  if (many.empty()) {
    return std::nullopt;
  }
  std::map<fs::path, std::string> paths;
  for (const auto& [input, named] : many) {
    paths.insert(named.begin(), named.end());
  }
  std::vector<Item> items;
  for (const auto& [name, path] : paths) {
    Item& item = items.emplace_back(Item{path, name, shared});
    for (const auto& [input, named] : many) {
      const auto found = named.find(name);
      if (std::error_code ignored; found == named.end()) {
        item.fault = fmt::format("the input \"{}\" has no file of the same name", input);
      } else if (fs::is_other(found->second, ignored)) {
        item.fault = "it is no regular file";  // Reading a pipe could wait for ever.
      } else {
        item.files.push_back(input + "=" + found->second.string());
      }
    }
  }
  return items;
}

}  // namespace lamina::cli
