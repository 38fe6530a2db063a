#include "backends/gpu/drivers/drivers.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "backends/gpu/drivers/driver_device.h"
#include "backends/gpu/drivers/process.h"
#include "base/error.h"

namespace lamina::gpu {

#if !LAMINA_GLES
std::vector<Candidate> find_gles_devices() {
  throw DeviceError("Lamina was built without OpenGL ES (the CMake option LAMINA_GLES)");
}

std::shared_ptr<DriverDevice> borrow_current_gles_context() {
  return find_gles_devices().front().open();
}
#endif

#if !LAMINA_OPENCL
std::vector<Candidate> find_opencl_devices() {
  throw DeviceError("Lamina was built without OpenCL (the CMake option LAMINA_OPENCL)");
}
#endif

#if !LAMINA_VULKAN
std::vector<Candidate> find_vulkan_devices() {
  throw DeviceError("Lamina was built without Vulkan (the CMake option LAMINA_VULKAN)");
}
#endif

namespace {

constexpr std::array<std::string_view, 4> kDriverNames = {"cuda", "gles", "opencl", "vulkan"};
constexpr std::array kFinders = {find_cuda_devices, find_gles_devices, find_opencl_devices,
                                 find_vulkan_devices};

struct Driver {
  /// The generation of the process that first used it, or 0.
  std::atomic<int> started_in = 0;
  std::mutex mutex;
  std::vector<Candidate> candidates;
  std::vector<std::shared_ptr<DriverDevice>> devices;
};

int rank(const Candidate& candidate) {
  return candidate.info.is_software ? 2 : int{candidate.is_integrated};
}

/// A driver, locked.
class DriverAccess {
 public:
  explicit DriverAccess(std::string_view name)
      : index_(std::ranges::find(kDriverNames, name) - kDriverNames.begin()) {
    if (index_ == kDriverNames.size()) {
      fail<DeviceError>("there is no GPU driver called \"{}\"", name);
    }
    // Never destroyed, since the drivers' own exit handlers may have run by then.
    static auto& drivers = *std::make_unique<std::array<Driver, kDriverNames.size()>>().release();
    driver_ = &drivers[index_];
    // Before the lock, which a thread that the child lacks may hold.
    int started_in = 0;
    if (!driver_->started_in.compare_exchange_strong(started_in, process_generation()) &&
        started_in != process_generation()) {
      refuse_forked_child();
    }
    lock_ = std::unique_lock(driver_->mutex);
  }

  Driver& with_candidates() const {
    if (driver_->candidates.empty()) {
      for (Candidate& found : kFinders[index_]()) {
        const auto place = std::ranges::upper_bound(driver_->candidates, rank(found), {}, rank);
        driver_->candidates.insert(place, std::move(found));
      }
      driver_->devices.resize(driver_->candidates.size());
    }
    return *driver_;
  }

 private:
  std::size_t index_;
  Driver* driver_ = nullptr;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace

std::span<const std::string_view> driver_names() {
  return kDriverNames;
}

std::vector<DeviceInfo> list_devices(std::string_view driver) {
  const DriverAccess access(driver);
  std::vector<DeviceInfo> devices;
  for (const Candidate& candidate : access.with_candidates().candidates) {
    devices.push_back(candidate.info);
  }
  return devices;
}

std::shared_ptr<Device> open_device(std::string_view driver, int index) {
  const DriverAccess access(driver);
  Driver& found = access.with_candidates();
  if (index < 0 || index >= std::ssize(found.devices)) {
    fail<DeviceError>("there is no {} device {}: this machine has {}, counted from 0", driver,
                      index, found.devices.size());
  }
  std::shared_ptr<DriverDevice>& device = found.devices[index];
  if (device == nullptr || device->is_lost()) {
    device = found.candidates[index].open();
    finish_at_exit(device);
  }
  return device;
}

std::shared_ptr<Device> borrow_gl_context() {
  const DriverAccess access("gles");
  return borrow_current_gles_context();
}

}  // namespace lamina::gpu
