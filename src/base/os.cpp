#include "base/os.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/shape.h"

namespace lamina::os {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::string read_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// Version 2 keeps "quota period" in one file, version 1 in two. No quota reads "max" or -1.
int64_t cores_of(const std::filesystem::path& group) {
  std::istringstream text(read_text(group / "cpu.max") + read_text(group / "cpu.cfs_quota_us") +
                          read_text(group / "cpu.cfs_period_us"));
  int64_t quota = 0;
  int64_t period = 0;
  text >> quota >> period;
  return quota > 0 && period > 0 ? divide_up(quota, period) : 0;
}

/// No limit reads "max" in version 2, and as a vast number in version 1.
int64_t memory_of(const std::filesystem::path& group) {
  int64_t bytes = 0;
  std::istringstream(read_text(group / "memory.max") +
                     read_text(group / "memory.limit_in_bytes")) >>
      bytes;
  return bytes;
}

/// The least that `quota_of` finds for the process's groups and their ancestors, or 0.
int64_t tightest_quota(const std::string& membership, const std::filesystem::path& root,
                       int64_t (*quota_of)(const std::filesystem::path&)) {
  int64_t least = 0;
  std::istringstream lines(membership);
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    for (std::filesystem::path path = group;; path = path.parent_path()) {
      if (const int64_t quota = quota_of(root / controllers / path.relative_path()); quota > 0) {
        least = least == 0 ? quota : std::min(least, quota);
      }
      if (!path.has_relative_path()) {
        break;
      }
    }
  }
  return least;
}

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // MXCSR: flush to zero, denormals are zero.

std::uint64_t float_mode() {
  return _mm_getcsr();
}

void set_float_mode(std::uint64_t mode) {
  _mm_setcsr(static_cast<unsigned>(mode));
}
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = std::uint64_t{1} << 24;  // FPCR.FZ

std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

void set_float_mode(std::uint64_t mode) {
  asm volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "Lamina runs on x86-64 and AArch64"
#endif

}  // namespace

std::shared_ptr<void> allocate(std::size_t bytes) {
  // Kernels stride through megabytes, more than the TLB covers in small pages.
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment, std::max<size_t>(bytes, 1)) != 0) {
    fail<DeviceError>("out of memory: cannot allocate {} bytes", bytes);
  }
  if (huge) {
    madvise(memory, bytes, MADV_HUGEPAGE);
  }
  return {memory, std::free};
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto refuse = [&](std::string_view reason) {
    fail<InvalidModel>("cannot read \"{}\": {}", path.string(), reason);
  };
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    refuse(std::generic_category().message(errno));
  }
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    refuse(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  size_ = status.st_size;
  if (size_ > 0) {
    void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (address == MAP_FAILED) {
      refuse(std::generic_category().message(errno));
    }
    mapping_.reset(address, [size = size_](void* mapped) { munmap(mapped, size); });
  }
}

int quota_cores(const std::string& membership, const std::filesystem::path& root) {
  return static_cast<int>(tightest_quota(membership, root, cores_of));
}

std::int64_t quota_bytes(const std::string& membership, const std::filesystem::path& root) {
  return tightest_quota(membership, root, memory_of);
}

std::int64_t usable_memory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  const auto swap = static_cast<int64_t>(machine.totalswap * machine.mem_unit);
  const auto memory = static_cast<int64_t>(machine.totalram * machine.mem_unit);
  const int64_t quota = quota_bytes(read_text("/proc/self/cgroup"), "/sys/fs/cgroup");
  return (quota > 0 ? std::min(memory, quota) : memory) + swap;
}

std::int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  const int quota = quota_cores(read_text("/proc/self/cgroup"), "/sys/fs/cgroup");
  return std::max(1, quota > 0 ? std::min(cores, quota) : cores);
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) {
      return line.substr(line.find(": ") + 2);
    }
  }
  return "unnamed processor";
}

std::int64_t level2_cache_bytes() {
  // Arm systems report none; 512 KiB is the smallest on a current server or laptop core.
  const std::int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : 512 << 10;
}

bool request_tile_registers() {
#if defined(__x86_64__)
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::filesystem::path user_cache_folder() {
  if (const std::string folder = environment("XDG_CACHE_HOME"); !folder.empty()) {
    return folder;
  }
  const std::filesystem::path home = environment("HOME");
  return home.empty() ? home : home / ".cache";
}

void after_fork(void (*handler)()) {
  pthread_atfork(nullptr, nullptr, handler);
}

void relax() {
#if defined(__x86_64__)
  _mm_pause();
#else
  asm volatile("yield");
#endif
}

std::uint64_t FloatMode::current() {
  return float_mode();
}

FloatMode::FloatMode(std::uint64_t mode) : saved_(float_mode()) {
  set_float_mode(mode);
}

FloatMode::~FloatMode() {
  set_float_mode(saved_);
}

FlushDenormals::FlushDenormals() : FloatMode(float_mode() | kFlushBits) {}

}  // namespace lamina::os
