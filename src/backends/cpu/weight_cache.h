// The packed forms of a session's weights.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/allowance.h"
#include "base/function_ref.h"
#include "base/guarded.h"
#include "lamina/tensor.h"

namespace lamina::cpu {

/// Each packing is made once, when a plan first needs it, and shared by all later plans.
class WeightCache {
 public:
  /// `form` tells the packings of one weight apart. `pack` fills a new one of that size; if it
  /// throws, nothing is kept.
  std::shared_ptr<const void> find(const Tensor& weight, const std::string& form,
                                   std::int64_t bytes, FunctionRef<void(void*)> pack);

 private:
  struct Entry {
    /// Held so that its address is never another weight's.
    Tensor weight;
    Charge charge;
    std::shared_ptr<void> packed;
  };

  struct Packings {
    std::shared_ptr<void> allocate(std::int64_t bytes);

    /// The part of the newest slab that is free, and the bytes of all packings.
    std::shared_ptr<void> slab;
    std::int64_t slab_bytes = 0;
    std::int64_t total_bytes = 0;
    std::map<std::tuple<const void*, Shape, std::string>, Entry> entries;
  };

  Guarded<Packings> packings_;
};

}  // namespace lamina::cpu
