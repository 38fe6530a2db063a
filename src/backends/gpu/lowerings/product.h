// What convolutions and matrix products share: packed weights, and the tiles of product.kernel.
#pragma once

#include "backends/gpu/lowerings/families.h"

namespace lamina::gpu {

/// The form that pack.kernel gives a dense weight, and where that has each element.
struct Packing {
  int64_t quads() const { return divide_up(block_outputs, kLanes); }
  /// The first quad of the bias.
  int64_t bias_start() const { return blocks * taps * padded_inputs * quads(); }

  int64_t blocks = 1;
  int64_t block_outputs = 0;
  int64_t group_outputs = 0;
  int64_t taps = 1;
  int64_t inputs = 0;
  int64_t padded_inputs = 0;
  int64_t group_pitch = 0;
  int64_t output_pitch = 0;
  int64_t input_pitch = 0;
};

/// Constants are packed once. Other values are packed in each run, by a step of their own.
/// `bias` may be `kNoValue`.
Array packed(Lowering& lowering, ValueId weight, ValueId bias, const Packing& packing);

struct Product {
  /// For remembering its tile.
  std::string layer;
  int64_t batches = 1;
  int64_t batch_rows = 0;
  int64_t columns = 0;
  int64_t taps = 1;
  int64_t depth = 0;
  /// Whether the columns and the depth are a weight's, and so never change with an input's size.
  bool is_fixed = true;
  /// Whether there is one row however large an input is.
  bool is_one_row = false;
  /// Those that one sum takes, where `taps` is a bound on the trips of a loop.
  int64_t usual_taps = taps;
};

/// Phones, and renderers on a processor, have 32 KiB or less, and it is no faster than their cache.
/// An emulator of CUDA gets the kernels that the hardware would.
inline bool has_fast_shared_memory(const Gpu& gpu) {
  const DeviceInfo& info = gpu.device->info();
  return gpu.limits.shared_bytes > 32 << 10 && (!info.is_software || info.dialect == Dialect::cuda);
}

/// Whether some tile keeps a thread's loops within `kMostTrips`.
bool is_short_enough(int64_t taps, int64_t depth);

/// `call` has all but the tile and the product's extents. Gives the name of the tile.
std::string_view add_product(Lowering& lowering, StepWriter& step, const Product& product,
                             const Call& call);

}  // namespace lamina::gpu
