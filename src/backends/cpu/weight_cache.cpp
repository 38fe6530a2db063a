#include "backends/cpu/weight_cache.h"

#include "base/os.h"

namespace lamina::cpu {

std::shared_ptr<const void> WeightCache::find(const Tensor& weight, const std::string& form,
                                              std::int64_t floats, FunctionRef<void(float*)> pack) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[{weight.data(), weight.shape(), form}];
  if (entry.packed == nullptr) {
    entry = {weight, os::allocate(floats * sizeof(float))};
    pack(static_cast<float*>(entry.packed.get()));
  }
  return entry.packed;
}

}  // namespace lamina::cpu
