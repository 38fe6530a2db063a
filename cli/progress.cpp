#include "progress.h"

#include <unistd.h>

#include "messages.h"

namespace lamina::cli {

Progress::Progress(std::size_t total) : total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

double Progress::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

void Progress::show(std::size_t done, std::size_t failed) {
  constexpr std::chrono::seconds kLineInterval(5);
  const double left = seconds() / static_cast<double>(done) * static_cast<double>(total_ - done);
  const std::string line = fmt::format("{} of {}{}, {:.0f} s left", done, total_,
                                       failed > 0 ? fmt::format(", {} failed", failed) : "", left);
  if (is_terminal_) {
    std::fprintf(stderr, "lamina: %s\33[K\r", line.c_str());
  } else if (Clock::now() - last_line_ >= kLineInterval) {
    last_line_ = Clock::now();
    remark("{}", line);
  }
}

void Progress::hide() const {
  if (is_terminal_) {
    std::fputs("\33[K", stderr);
  }
}

}  // namespace lamina::cli
