// What a session may use, and the count of its memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "lamina/limits.h"

namespace lamina {

/// A session's, and shared with the memory that it has allocated. A `Watch` makes it the thread's.
struct Allowance {
  /// Throws `InvalidInput` for a limit below one.
  Allowance(const Limits& given, std::function<bool()> interrupter);

  Limits limits;
  std::function<bool()> interrupt;
  std::atomic<std::int64_t> used_bytes = 0;
};

/// Those of the session that this thread works for, or else the defaults.
const Limits& current_limits();

/// These throw `DeviceError` if a tensor of that size, or so much more memory, is past its limit.
void check_tensor_bytes(std::int64_t bytes);
void check_room(std::int64_t bytes);

/// While it lives, that many bytes count as used by the session that this thread works for.
class Charge {
 public:
  /// Throws as `check_room` does.
  explicit Charge(std::int64_t bytes);
  ~Charge();
  Charge(Charge&&) = default;
  Charge& operator=(Charge&&) = delete;

 private:
  std::shared_ptr<Allowance> allowance_;
  std::int64_t bytes_;
};

/// `os::allocate`, with a charge.
std::shared_ptr<void> allocate_charged(std::int64_t bytes);

}  // namespace lamina
