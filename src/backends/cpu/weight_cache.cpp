#include "backends/cpu/weight_cache.h"

#include <algorithm>
#include <utility>

#include "base/os.h"
#include "base/shape.h"

namespace lamina::cpu {

std::shared_ptr<const void> WeightCache::find(const Tensor& weight, const std::string& form,
                                              std::int64_t bytes, FunctionRef<void(void*)> pack) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[{weight.data(), weight.shape(), form}];
  if (entry.packed == nullptr) {
    entry = {weight, allocate(bytes)};
    pack(entry.packed.get());
  }
  return entry.packed;
}

/// A run streams through all the weights, which is quicker on huge pages. Most are too small to
/// have their own, so beyond a tiny model's worth they share slabs. Unused pages cost nothing.
std::shared_ptr<void> WeightCache::allocate(std::int64_t bytes) {
  constexpr std::int64_t kTinyModel = 1 << 20;
  constexpr std::int64_t kLargestSlab = 64 << 20;
  total_bytes_ += bytes;
#if defined(LAMINA_SANITIZE)
  // AddressSanitizer would see a slab as one block.
  total_bytes_ = 0;
#endif
  if (total_bytes_ < kTinyModel || bytes > kLargestSlab / 2) {
    return os::allocate(bytes);
  }
  bytes = round_up(std::max<std::int64_t>(bytes, 1), os::kAlignment);
  if (bytes > slab_bytes_) {
    const std::int64_t wanted = std::min(8 * total_bytes_, kLargestSlab);
    slab_ = os::allocate(wanted);
    slab_bytes_ = wanted;
  }
  slab_bytes_ -= bytes;
  return std::exchange(slab_, {slab_, static_cast<std::byte*>(slab_.get()) + bytes});
}

}  // namespace lamina::cpu
