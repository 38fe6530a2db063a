// The emulated driver's objects.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "cuda_emulator/exports.h"
#include "cuda_emulator/grid.h"
#include "cuda_emulator/memory.h"

namespace emulator {

using Work = std::function<void()>;

/// Work runs only when something waits for it, so that a missing wait gives stale results.
struct Line {
  void run_until(std::size_t count);

  std::deque<Work> waiting;
  std::size_t finished = 0;
};

}  // namespace emulator

namespace lamina::gpu::cuda {

struct OpaqueStream {
  Context context = nullptr;
  std::shared_ptr<emulator::Line> line = std::make_shared<emulator::Line>();
};

struct OpaqueContext {
  OpaqueStream default_stream{this};
  std::vector<std::shared_ptr<emulator::Line>> lines{default_stream.line};
};

struct OpaqueEntry {
  Context context = nullptr;
  emulator::DescribeKernel* describe = nullptr;
  int most_shared_bytes = 48 << 10;
};

}  // namespace lamina::gpu::cuda

namespace emulator {

constexpr Status kInvalidContext = 201;
constexpr Status kInvalidHandle = 400;

struct Allocation {
  Allocation(std::size_t bytes, int owner) : memory(bytes), device(owner) {}

  Guarded memory;
  /// `kPinned` for host memory.
  int device;
};

constexpr int kPinned = -1;

struct Driver {
  /// Null unless all those bytes are in one allocation.
  const Allocation* find(Pointer address, std::size_t bytes) const;

  std::mutex mutex;
  OpaqueContext contexts[2];
  std::map<Pointer, std::unique_ptr<Allocation>> allocations;
  std::size_t device_bytes = 0;
  /// As with a real driver, what a process still holds at its exit is no leak.
  std::set<const void*> handles;
  std::mutex handles_mutex;
};

Driver& driver();

/// This thread's, or null.
Context current_context();

/// Holds the driver's lock around a call that needs a current context.
template <class Body>
Status in_context(const Body& body) {
  const std::lock_guard lock(driver().mutex);
  return current_context() != nullptr ? body() : kInvalidContext;
}

template <class T>
T* make_handle(T value) {
  T* handle = std::make_unique<T>(std::move(value)).release();
  const std::lock_guard lock(driver().handles_mutex);
  driver().handles.insert(handle);
  return handle;
}

template <class T>
Status destroy_handle(T* handle) {
  const std::scoped_lock lock(driver().mutex, driver().handles_mutex);
  driver().handles.erase(handle);
  std::default_delete<T>()(handle);
  return kSuccess;
}

/// Each is empty if the driver would refuse it.
Work kernel_work(const KernelNode& node);
Work copy_work(bool is_upload, void* host, Pointer device, std::size_t bytes);

/// The caller holds the lock.
Status enqueue(Stream stream, Work work);

}  // namespace emulator
