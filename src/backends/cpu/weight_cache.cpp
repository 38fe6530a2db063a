#include "backends/cpu/weight_cache.h"

#include <algorithm>
#include <utility>

#include "base/os.h"
#include "base/shape.h"

namespace lamina::cpu {

std::shared_ptr<const void> WeightCache::find(const Tensor& weight, const std::string& form,
                                              std::int64_t bytes, FunctionRef<void(void*)> pack) {
  const auto packings = packings_.lock();
  auto key = std::tuple<const void*, Shape, std::string>(weight.data(), weight.shape(), form);
  auto found = packings->entries.find(key);
  if (found == packings->entries.end()) {
    Entry entry{weight, Charge(bytes), packings->allocate(bytes)};
    pack(entry.packed.get());
    found = packings->entries.emplace(std::move(key), std::move(entry)).first;
  }
  return found->second.packed;
}

/// A run streams through all the weights, which is quicker on huge pages. Most are too small to
/// have their own, so beyond a tiny model's worth they share slabs. Unused pages cost nothing.
std::shared_ptr<void> WeightCache::Packings::allocate(std::int64_t bytes) {
  constexpr std::int64_t kTinyModel = 1 << 20;
  constexpr std::int64_t kLargestSlab = 64 << 20;
  total_bytes += bytes;
#if defined(LAMINA_SANITIZE)
  // AddressSanitizer would see a slab as one block.
  total_bytes = 0;
#endif
  if (total_bytes < kTinyModel || bytes > kLargestSlab / 2) {
    return os::allocate(bytes);
  }
  bytes = round_up(std::max<std::int64_t>(bytes, 1), os::kAlignment);
  if (bytes > slab_bytes) {
    const std::int64_t wanted = std::min(8 * total_bytes, kLargestSlab);
    slab = os::allocate(wanted);
    slab_bytes = wanted;
  }
  slab_bytes -= bytes;
  return std::exchange(slab, {slab, static_cast<std::byte*>(slab.get()) + bytes});
}

}  // namespace lamina::cpu
