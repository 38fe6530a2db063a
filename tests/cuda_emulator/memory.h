// Memory that faults when a kernel passes its end.
#pragma once

#include <cstddef>
#include <string>

namespace emulator {

/// Ends the process, as a fault of a kernel does.
[[noreturn]] void report(const std::string& fault);

/// It ends at a forbidden page. All of its bits start as ones, which as reals are NaN; and so do
/// those between it and the forbidden page before it, which must stay so.
class Guarded {
 public:
  /// `data()` is null if there is no room.
  explicit Guarded(std::size_t bytes);
  ~Guarded();
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;

  char* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_;
  std::size_t mapped_bytes_;
  char* mapping_ = nullptr;
  char* data_ = nullptr;
};

}  // namespace emulator
