#include "backends/gpu/drivers/cuda/compiler.h"

#include <array>
#include <memory>
#include <sstream>

#include "backends/gpu/drivers/library.h"
#include "base/error.h"
#include "base/os.h"

namespace lamina::gpu::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestRelease = 12;

/// Empty if the folder is missing.
std::vector<fs::path> entries_that_start(const fs::path& folder, std::string_view start) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(start)) {
      found.push_back(entry->path());
    }
  }
  return found;
}

/// Where pip may have put NVIDIA's packages: beside Lamina's module, or in the environment that has
/// its command or is active.
std::vector<fs::path> package_folders() {
  const fs::path above = binary_folder().parent_path();
  std::vector<fs::path> folders = {above};
  for (const fs::path& root : {above, fs::path(os::environment("VIRTUAL_ENV")),
                               fs::path(os::environment("CONDA_PREFIX"))}) {
    if (!root.empty()) {
      for (const fs::path& python : entries_that_start(root / "lib", "python3")) {
        folders.push_back(python / "site-packages");
      }
    }
  }
  std::istringstream listed(os::environment("PYTHONPATH"));
  for (std::string folder; std::getline(listed, folder, ':');) {
    if (!folder.empty()) {
      folders.emplace_back(folder);
    }
  }
  return folders;
}

/// The first is empty, and so stands for the loader's own search.
std::vector<fs::path> library_folders(int release) {
  std::vector<fs::path> folders(1);
  for (const fs::path& packages : package_folders()) {
    folders.push_back(packages / "nvidia" / fmt::format("cu{}", release) / "lib");
    folders.push_back(packages / "nvidia/cuda_nvrtc/lib");
  }
  for (const fs::path root : {os::environment("CUDA_HOME"), os::environment("CUDA_PATH"),
                              os::environment("CONDA_PREFIX"), std::string("/usr/local/cuda")}) {
    if (!root.empty()) {
      folders.insert(folders.end(), {root / "lib64", root / "lib"});
    }
  }
  return folders;
}

}  // namespace

Compiler Compiler::find(int newest_release) {
  if (const std::string given = os::environment("LAMINA_NVRTC"); !given.empty()) {
    return Compiler(given);
  }
  for (int release = newest_release; release >= kOldestRelease; --release) {
    for (const fs::path& folder : library_folders(release)) {
      try {
        return Compiler(folder / fmt::format("libnvrtc.so.{}", release));
      } catch (const DeviceError&) {
        continue;
      }
    }
  }
  fail<DeviceError>(
      "cannot find NVRTC (libnvrtc.so.{}): run `pip install {}`, or name its file in LAMINA_NVRTC",
      newest_release,
      newest_release == kOldestRelease ? "nvidia-cuda-nvrtc-cu12"
                                       : fmt::format("'nvidia-cuda-nvrtc=={}.*'", newest_release));
}

Compiler::Compiler(const fs::path& file) {
  const Library library({file.c_str()});
#define LAMINA_FIND(name, symbol, ...) library.find(#symbol, api_.name);
  LAMINA_NVRTC_FUNCTIONS(LAMINA_FIND)
#undef LAMINA_FIND
  // NVRTC opens this by its bare name, and the loader does not search a package's folder.
  const fs::path builtins = file.parent_path() / ("libnvrtc-builtins.so." + version());
  if (std::error_code ignored; file.has_parent_path() && fs::exists(builtins, ignored)) {
    const Library preloaded({builtins.c_str()});
  }
}

std::string Compiler::version() const {
  int major = 0;
  int minor = 0;
  api_.version(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

Compiler::Result Compiler::compile(const std::string& text, int architecture) const {
  Compilation compilation = nullptr;
  if (const Status status =
          api_.create(&compilation, text.c_str(), "kernel.cu", 0, nullptr, nullptr);
      status != kSuccess) {
    return {.log = fmt::format("NVRTC error {}", status)};
  }
  const std::unique_ptr<Compilation, decltype(api_.destroy)> owner(&compilation, api_.destroy);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options = {target.c_str(), "--std=c++17", "--disable-warnings",
                              "--ptxas-options=-v"};
  const Status status = api_.compile(compilation, options.size(), options.data());
  const auto fetch = [&](auto size_of_part, auto copy_part) {
    std::size_t size = 0;
    size_of_part(compilation, &size);
    std::string part(size, '\0');
    return size > 0 && copy_part(compilation, part.data()) == kSuccess ? part : std::string();
  };
  Result result{.log = fetch(api_.log_size, api_.log)};
  if (status == kSuccess) {
    result.binary = fetch(api_.binary_size, api_.binary);
  } else {
    result.log.insert(
        0, fmt::format("error {} of NVRTC {} for sm_{}: ", status, version(), architecture));
  }
  return result;
}

}  // namespace lamina::gpu::cuda
