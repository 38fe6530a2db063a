#include "support/allocations.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>

#include "base/thread_pool.h"

namespace {

std::atomic<std::int64_t> count = 0;

/// A sanitizer allocates as a thread starts, which on a busy machine may be long after it was made.
/// This returns once as many workers as any test uses are running.
void start_workers() {
  constexpr int kThreads = 4;
  std::atomic<int> arrived = 0;
  lamina::Team(kThreads).parallel(kThreads, [&](std::int64_t /*task*/, int /*thread*/) {
    for (++arrived; arrived < kThreads;) {
      std::this_thread::yield();
    }
  });
}

}  // namespace

std::int64_t lamina::test::allocations_so_far() {
  static std::once_flag started;
  std::call_once(started, start_workers);
  return count;
}

#ifndef __has_feature
#define __has_feature(name) 0  // NOLINT(bugprone-reserved-identifier): as Clang's manual has it
#endif

#if defined(LAMINA_SANITIZE) || __has_feature(thread_sanitizer)
// The sanitizer has replaced the allocator already, and calls this from it.
extern "C" __attribute__((visibility("default"))) void __sanitizer_malloc_hook(const volatile void*,
                                                                               std::size_t) {
  ++count;
}
#else
// A tensor's memory does not come from here, but the record of who owns it does.
void* operator new(std::size_t size) {
  ++count;
  if (void* memory = std::malloc(size)) {
    return memory;
  }
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}
#endif
