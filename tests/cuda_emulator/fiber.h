// A stack of its own, to which the processor can be handed.
#pragma once

#include <ucontext.h>

#include "cuda_emulator/memory.h"

namespace emulator {

class Fiber {
 public:
  /// The next `resume` calls `body`, which must never return.
  void start(void (*body)());

  void resume();

  /// From within: back to where it was resumed.
  void pause();

 private:
  Guarded stack_{64 << 10};
#if defined(__x86_64__)
  void* inside_ = nullptr;
  void* outside_ = nullptr;
#else
  ucontext_t inside_{};
  ucontext_t outside_{};
#endif
};

}  // namespace emulator
