// The packed forms of a session's weights.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/function_ref.h"
#include "lamina/tensor.h"

namespace lamina::cpu {

/// Each packing is made once, when a plan first needs it, and shared by all later plans.
class WeightCache {
 public:
  /// `form` tells the packings of one weight apart. `pack` fills a new one of that size.
  std::shared_ptr<const void> find(const Tensor& weight, const std::string& form,
                                   std::int64_t bytes, FunctionRef<void(void*)> pack);

 private:
  struct Entry {
    /// Held so that its address is never another weight's.
    Tensor weight;
    std::shared_ptr<void> packed;
  };

  std::shared_ptr<void> allocate(std::int64_t bytes);

  std::mutex mutex_;
  /// The part of the newest slab that is free, and the bytes of all packings.
  std::shared_ptr<void> slab_;
  std::int64_t slab_bytes_ = 0;
  std::int64_t total_bytes_ = 0;
  std::map<std::tuple<const void*, Shape, std::string>, Entry> entries_;
};

}  // namespace lamina::cpu
