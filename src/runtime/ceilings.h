// The most that a device was measured to do.
#pragma once

#include <cstdint>
#include <vector>

namespace lamina {

struct Ceilings {
  /// The rate of reads and writes together, over data of this size that is used again and again.
  struct Bandwidth {
    std::int64_t bytes = 0;
    double gbps = 0;
  };

  /// In float32, a multiply-add counting as two.
  double gflops = 0;
  /// The same for exact products of bytes.
  double int8_gops = 0;
  /// The same for products in bfloat16; zero if the device has none.
  double bfloat16_gflops = 0;
  /// At least one. The sizes grow and the rates do not; the last is beyond the caches.
  std::vector<Bandwidth> bandwidths;
};

}  // namespace lamina
