#include "backends/gpu/drivers/process.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "backends/gpu/drivers/driver_device.h"
#include "base/os.h"

namespace lamina::gpu {
namespace {

struct Unfinished {
  std::mutex mutex;
  std::vector<std::weak_ptr<DriverDevice>> devices;
};

std::atomic<int> generation = 1;
std::atomic<bool> exiting = false;

/// Never destroyed. A child starts afresh, since the mutex may have been held at the fork.
Unfinished& unfinished() {
  static Unfinished* list = [] {
    os::after_fork([] {
      ++generation;
      list = std::make_unique<Unfinished>().release();
    });
    return std::make_unique<Unfinished>().release();
  }();
  return *list;
}

void finish_devices() {
  if (exiting.exchange(true)) {
    return;
  }
  const std::lock_guard lock(unfinished().mutex);
  for (const auto& entry : unfinished().devices) {
    if (const auto device = entry.lock(); device != nullptr && !device->is_lost()) {
      device->finish();
    }
  }
}

/// `exit` destroys the calling thread's variables before it runs any handler.
struct ExitWatch {
  ~ExitWatch() {
    if (gettid() == getpid()) {
      finish_devices();
    }
  }
};

}  // namespace

int process_generation() {
  unfinished();
  return generation;
}

void refuse_forked_child() {
  throw DeviceError(
      "a GPU driver that was started before a fork cannot be used in the forked child: fork "
      "before the first use, or start the child anew (in Python, with the \"spawn\" method)");
}

void finish_at_exit(const std::weak_ptr<DriverDevice>& device) {
  const std::lock_guard lock(unfinished().mutex);
  std::erase_if(unfinished().devices, [](const auto& entry) { return entry.expired(); });
  unfinished().devices.push_back(device);
  // Once for each device, since handlers run in reverse and its driver has just added its own.
  std::atexit(finish_devices);
}

void watch_for_exit() {
  thread_local const ExitWatch watch;
}

bool is_exiting() {
  return exiting;
}

}  // namespace lamina::gpu
