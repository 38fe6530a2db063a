// A session's constants on its device.
#pragma once

#include <map>
#include <mutex>

#include "backends/gpu/gpu.h"

namespace lamina::gpu {

/// Each form of a constant is made once, when a plan first needs it, and shared by all later plans.
class Weights {
 public:
  /// `form` tells apart what is made from the same two constants. The second may be no tensor.
  std::shared_ptr<Memory> find(Gpu& gpu, const Tensor& first, const Tensor& second,
                               const std::string& form,
                               FunctionRef<std::shared_ptr<Memory>()> make) {
    const Device::Turn turn(*gpu.device);
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[{first.data(), second.data(), first.shape(), form}];
    if (entry.memory == nullptr) {
      entry = {first, second, make()};
    }
    return entry.memory;
  }

 private:
  struct Entry {
    /// Held so that their addresses are never another constant's.
    Tensor first;
    Tensor second;
    std::shared_ptr<Memory> memory;
  };

  std::mutex mutex_;
  std::map<std::tuple<const void*, const void*, Shape, std::string>, Entry> entries_;
};

}  // namespace lamina::gpu
