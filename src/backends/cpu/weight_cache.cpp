#include "backends/cpu/weight_cache.h"

#include "base/os.h"

namespace lamina::cpu {

std::shared_ptr<const void> WeightCache::find(const Tensor& weight, const std::string& form,
                                              std::int64_t bytes, FunctionRef<void(void*)> pack) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[{weight.data(), weight.shape(), form}];
  if (entry.packed == nullptr) {
    entry = {weight, os::allocate(bytes)};
    pack(entry.packed.get());
  }
  return entry.packed;
}

}  // namespace lamina::cpu
