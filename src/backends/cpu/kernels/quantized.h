// The SIMD kernels for quantised tensors. Strides count the elements of their own array.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "ops/quantized.h"

namespace lamina::cpu {

/// Adjacent values on their way between float32 and integers.
struct AdjacentValues {
  const void* from = nullptr;
  void* to = nullptr;
  int64_t count = 0;
  const float* scale = nullptr;
  /// Of the integers' type. May be null.
  const void* zero = nullptr;
  /// Whether each value has its own scale and zero point.
  bool each = false;
};

/// Rows of sums. Each has room for a whole number of vectors.
struct Sums {
  int32_t* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// finish((sum + bias) x_scale w_scale)
struct Scaling {
  /// May be null.
  const int32_t* bias = nullptr;
  float x_scale = 1;
  const float* w_scale = nullptr;
  /// Whether each column has its own `w_scale`.
  bool each = false;
  Finish finish;
};

/// How a product multiplies unsigned inputs by signed weights. In each step, a row's next four
/// bytes meet four bytes of each column. All forms are exact.
enum class Dot : int32_t {
  /// Both sides are widened to 16 bits, so a step has two terms. Any processor has this.
  pairs,
  /// Four terms, by an instruction that sums two in 16 bits. The weights must see to it that this
  /// never saturates.
  quads,
  /// The same, but the 16-bit sums of two steps are added before they are widened.
  octets,
  /// Four terms of any size.
  vnni,
};

/// The weights of some columns. They start with a row of int32 that holds the sum of each column,
/// which a row of four bytes a column follows for each step, and then for each spill. A row is
/// filled up with zeros to a whole number of vectors.
struct BytePanel {
  const std::byte* weights = nullptr;
  int64_t steps = 0;
  /// Further steps, of four terms, with what would have made the others saturate. Each has the
  /// offset of its inputs here.
  const int32_t* spills = nullptr;
  int64_t spill_count = 0;
};

/// sums[row][column] = sum over k of (inputs[row][k] - zero) weights[k][column].
struct ByteProduct {
  const uint8_t* inputs = nullptr;
  int64_t input_stride = 0;
  int32_t zero = 0;
  BytePanel panel;
  Sums sums;
};

/// Neighbouring outputs of a window that slides over each channel by itself.
struct ByteWindow {
  /// For each tap, the first output's input, or null for padding.
  const uint8_t* const* taps = nullptr;
  int64_t tap_count = 0;
  /// From each output's inputs to the next one's.
  int64_t step = 0;
  int64_t count = 0;
  int64_t channels = 0;
  bool is_signed = false;
};

/// to = clamp(a + b), in the real numbers that the three stand for.
struct ByteSum {
  std::array<const uint8_t*, 2> from{};
  std::array<Quantization, 2> operands;
  Quantization result;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  uint8_t* to = nullptr;
  int64_t count = 0;
};

struct QuantizedKernels {
  /// The channels that `depthwise` takes at a time, and the fewest that it takes.
  static constexpr int64_t kDepthwiseBlock = 16;
  /// On any instruction set.
  static constexpr int64_t kWidestPanel = 64;

  /// The most columns in a panel.
  int64_t panel_columns = 0;
  /// By `Dot`. Null for a form that this instruction set lacks; for `vnni`, see `has_vnni` too.
  std::array<void (*)(const ByteProduct& product), 4> multiply{};
  /// Moves as much of some steps of weights into `safe` as cannot saturate one 16-bit sum, and
  /// gives whether any is left. A row is a whole number of vectors.
  bool (*take_safe)(int8_t* left, int64_t steps, int64_t row_bytes, int8_t* safe) = nullptr;

  /// Copies rows of `count` bytes, each XORed with `flip` and, if `widens`, made 16 bits wide.
  /// A null `from` stands for zeros.
  void (*stage)(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t count, uint8_t flip,
                bool widens, uint8_t* to, int64_t to_stride) = nullptr;
  uint32_t (*sum_bytes)(const uint8_t* from, int64_t count) = nullptr;
  /// sums[row][column] -= rows[row] columns[column], over whole vectors.
  void (*subtract_outer)(const Sums& sums, const int32_t* rows, const int32_t* columns) = nullptr;

  /// Each block of channels has their sums of weights in int32, and then for each two taps a pair
  /// of int16 a channel. The last block ends at the last channel, so it may overlap the one before.
  void (*depthwise)(const ByteWindow& window, const int32_t* weights, int32_t zero, int32_t* sums,
                    int64_t stride) = nullptr;
  void (*max_pool)(const ByteWindow& window, uint8_t* to, int64_t stride) = nullptr;

  /// F(2x2, 3x3), doubled along each axis, from a row of `count` weights for each of the 9 taps.
  /// That is a whole number of vectors.
  void (*winograd_weights)(const int16_t* taps, int64_t count, int16_t* to,
                           int64_t position_stride) = nullptr;
  /// From windows of 4x4 with at least `kDepthwiseBlock` channels, less `zero`. Each
  /// of the 16 positions gets a row for each window.
  void (*winograd_input)(const ByteWindow& window, int32_t zero, int16_t* to, int64_t stride,
                         int64_t position_stride) = nullptr;
  /// From the first position's sums, which are four times the true ones. Each of their rows becomes
  /// two in `upper` and two in `lower`, at the same stride.
  void (*winograd_output)(const Sums& sums, int64_t position_stride, int32_t* upper,
                          int32_t* lower) = nullptr;

  void (*scale)(const Sums& sums, const Scaling& scaling, float* to, int64_t stride) = nullptr;
  /// Takes no residual.
  void (*requantize)(const Sums& sums, const Scaling& scaling, const Quantization& result,
                     uint8_t* to, int64_t stride) = nullptr;

  void (*add)(const ByteSum& sum) = nullptr;

  void (*quantize)(DType dtype, const AdjacentValues& conversion) = nullptr;
  void (*dequantize)(DType dtype, const AdjacentValues& conversion) = nullptr;
  /// The least and the greatest of the values and zero. Both are NaN if a value is.
  std::array<float, 2> (*range)(const float* from, int64_t count) = nullptr;
};

const QuantizedKernels& quantized_kernels(Isa isa);

// Each file of kernels fills in its part of the table.
void add_quantized_products(Isa isa, QuantizedKernels& kernels);
void add_quantized_windows(Isa isa, QuantizedKernels& kernels);
void add_quantized_conversions(Isa isa, QuantizedKernels& kernels);

}  // namespace lamina::cpu
