// All that the library asks of the operating system and the processor's control state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace lamina::os {

/// A cache line, and the widest vector.
constexpr std::size_t kAlignment = 64;

/// Uninitialised, aligned, and never null. Throws `DeviceError` when memory runs out.
std::shared_ptr<void> allocate(std::size_t bytes);

/// A regular file's content, mapped read-only for as long as this lives.
class MappedFile {
 public:
  /// Throws `InvalidModel` with the path and the system's reason.
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return {static_cast<const char*>(mapping_.get()), size_}; }

  /// Points at some of `bytes`, and keeps them mapped.
  std::shared_ptr<void> share(std::string_view part) const {
    return {mapping_, const_cast<char*>(part.data())};
  }

 private:
  std::shared_ptr<void> mapping_;
  std::size_t size_ = 0;
};

/// The cores that this process may use, given its affinity and its control group's quota.
int usable_cores();

/// The cores that a control group's CPU quota pays for, or 0 if it has none. `membership` is the
/// text of /proc/self/cgroup, and `root` is where the hierarchy is mounted.
int quota_cores(const std::string& membership, const std::filesystem::path& root);

/// The machine's bytes of memory, or the control group's limit if that is less, and its swap.
std::int64_t usable_memory();

/// That limit, or 0 if there is none. The arguments are those of `quota_cores`.
std::int64_t quota_bytes(const std::string& membership, const std::filesystem::path& root);

/// A steady clock that is quick to read, and moves in steps of a few milliseconds.
std::int64_t coarse_milliseconds();

std::string processor_name();

/// Bytes in one core's second-level cache.
std::int64_t level2_cache_bytes();

/// Asks that this process may use AMX, and says whether it may. Its signal handlers then need 8 KiB
/// more of their stacks.
bool request_tile_registers();

/// The environment variable's value; empty if it is not set.
std::string environment(const char* name);

/// The folder for the user's caches; empty if the environment names none.
std::filesystem::path user_cache_folder();

/// Calls `handler` in the child after each fork.
void after_fork(void (*handler)());

/// Tells the processor that this thread is spinning.
void relax();

/// While it lives, this thread has that mode of floating-point arithmetic.
class FloatMode {
 public:
  static std::uint64_t current();

  explicit FloatMode(std::uint64_t mode);
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  std::uint64_t saved_;
};

/// The mode that takes denormal numbers as zero: they can cost a hundred cycles each.
class FlushDenormals : public FloatMode {
 public:
  FlushDenormals();
};

}  // namespace lamina::os
