#include "report_files.h"

#include <filesystem>

#include "files.h"
#include "messages.h"

namespace lamina::cli {
namespace {

struct FileInUse {
  std::filesystem::path path;
  std::string role;
};

/// Neither need exist yet.
bool are_one_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code error;
  const auto resolve = [&](const std::filesystem::path& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  };
  return std::filesystem::equivalent(a, b, error) ||
         (!resolve(a).empty() && resolve(a) == resolve(b));
}

std::vector<FileInUse> files_read(const Request& request) {
  std::vector<FileInUse> files{{request.model, "the model"}};
  if (request.baseline) {
    files.push_back({*request.baseline, "the baseline"});
  }
  for (const auto& [arguments, role] : {std::pair(&request.inputs.files, "an input"),
                                        std::pair(&request.settings.scales, "the scales"),
                                        std::pair(&request.expected, "an expected output")}) {
    // Each is [NAME=]FILE, and both parts may hold that sign.
    for (const std::string& text : *arguments) {
      files.push_back({text, role});
      for (auto sign = text.find('='); sign != std::string::npos; sign = text.find('=', sign + 1)) {
        files.push_back({text.substr(sign + 1), role});
      }
    }
  }
  return files;
}

void check_beside(const std::vector<FileInUse>& in_use, std::string_view flag,
                  const std::string& path) {
  if (path.empty()) {
    refuse("{} needs a file's name", flag);
  }
  for (const FileInUse& other : in_use) {
    if (are_one_file(path, other.path)) {
      refuse("{} \"{}\" would replace {}", flag, path, other.role);
    }
  }
  check_writable_file(path);
}

}  // namespace

void check_written_file(const Request& request, std::string_view flag, const std::string& path) {
  check_beside(files_read(request), flag, path);
}

void check_report_files(const Request& request) {
  std::vector<FileInUse> in_use = files_read(request);
  for (const auto& [flag, path] :
       {std::pair("--reduce", request.reduce), std::pair("--trace", request.trace),
        std::pair("--html", request.html)}) {
    if (!path) {
      continue;
    }
    check_beside(in_use, flag, *path);
    in_use.push_back({*path, fmt::format("the file of {}", flag)});
  }
}

}  // namespace lamina::cli
