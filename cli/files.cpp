#include "files.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "messages.h"

namespace lamina::cli {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void cannot(std::string_view action, const fs::path& path, int error = errno) {
  refuse("cannot {} \"{}\": {}", action, path.string(), std::generic_category().message(error));
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// Refuses a path that cannot even be looked up, such as one with too long a name.
fs::file_type type_of(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::none) {
    cannot("write", path, error.value());
  }
  return type;
}

void check_takes_files(const fs::path& folder, const fs::path& wanted) {
  if (type_of(folder) != fs::file_type::directory) {
    refuse("cannot write \"{}\": there is no folder \"{}\"", wanted.string(), folder.string());
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0) {
    cannot("write", wanted);
  }
}

/// A mask would hold them for this thread alone, and a worker would take them.
constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP};
std::array<void (*)(int), kEndingSignals.size()> usual_handlers;
std::atomic<int> waiting_signal = 0;
int signal_holders = 0;

}  // namespace

HeldSignals::HeldSignals() {
  if (signal_holders++ == 0) {
    for (std::size_t index = 0; index < kEndingSignals.size(); ++index) {
      usual_handlers[index] =
          std::signal(kEndingSignals[index], [](int number) { waiting_signal = number; });
    }
  }
}

HeldSignals::~HeldSignals() {
  if (--signal_holders == 0) {
    for (std::size_t index = 0; index < kEndingSignals.size(); ++index) {
      std::signal(kEndingSignals[index], usual_handlers[index]);
    }
    if (const int number = waiting_signal.exchange(0)) {
      std::raise(number);
    }
  }
}

std::string read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) {
    cannot("read", path);
  }
  std::string content;
  std::array<char, 1 << 16> block;
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) {
      cannot("read", path);
    }
    content.append(block.data(), count);
  }
  return content;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

void check_writable_file(const fs::path& path) {
  check_takes_files(folder_of(path), path);
  const fs::file_type type = type_of(path);
  if (type == fs::file_type::not_found) {
    return;
  }
  if (type != fs::file_type::regular) {
    refuse("cannot write \"{}\": something other than a file has that name", path.string());
  }
  if (access(path.c_str(), W_OK) != 0) {
    cannot("write", path);
  }
}

void check_writable_folder(const fs::path& path) {
  fs::path nearest = fs::absolute(path);
  while (type_of(nearest) == fs::file_type::not_found) {
    nearest = nearest.parent_path();
  }
  if (type_of(nearest) != fs::file_type::directory) {
    refuse("cannot write into \"{}\": \"{}\" is not a folder", path.string(), nearest.string());
  }
  check_takes_files(nearest, path);
}

StagedFile::StagedFile(fs::path destination, std::string_view content)
    : destination_(std::move(destination)),
      temporary_(folder_of(destination_) /
                 fmt::format(".lamina-{}-{:x}", getpid(), std::random_device()())) {
  const File file(std::fopen(temporary_.c_str(), "wbx"));
  if (!file) {
    cannot("write", destination_);
  }
  std::error_code ignored;
  if (const fs::file_status old = fs::status(destination_, ignored); fs::exists(old)) {
    fs::permissions(temporary_, old.permissions(), ignored);
  }
  if (std::fwrite(content.data(), 1, content.size(), file.get()) != content.size() ||
      std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) {
    const int error = errno;
    fs::remove(temporary_, ignored);
    cannot("write", destination_, error);
  }
}

StagedFile::~StagedFile() {
  std::error_code ignored;
  fs::remove(temporary_, ignored);
}

void StagedFile::commit() {
  if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    cannot("write", destination_);
  }
}

}  // namespace lamina::cli
