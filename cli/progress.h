// Showing on standard error how far many runs have got.
#pragma once

#include <chrono>
#include <cstddef>

namespace lamina::cli {

/// A terminal gets one line that is redrawn, and anything else a new line now and then.
class Progress {
 public:
  explicit Progress(std::size_t total);

  void show(std::size_t done, std::size_t failed);

  /// Makes room for other text.
  void hide() const;

  double seconds() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::size_t total_;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_line_ = start_;
};

}  // namespace lamina::cli
