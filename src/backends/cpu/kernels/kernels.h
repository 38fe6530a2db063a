// The SIMD kernels. Each does one piece of work on one thread, from plain pointers and sizes, and
// touches nothing outside what it is given. How the work is cut up is decided by their callers.
//
// Data is seen as rows of adjacent columns: for an image, pixels and their channels. Strides count
// floats.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "backends/cpu/isa.h"
#include "graph/epilogue.h"
#include "ops/geometry.h"

namespace lamina::cpu {

/// The part of an epilogue that is done in registers: clamp(sum + bias + residual).
struct Finish {
  /// The same for the block that starts this far in.
  Finish at(int64_t row, int64_t column) const {
    Finish moved = *this;
    moved.bias = bias != nullptr ? bias + column : nullptr;
    moved.residual = residual != nullptr ? residual + row * residual_stride + column : nullptr;
    return moved;
  }

  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  bool clamps = false;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// output[row][column] = sum over tap and k of inputs[tap][row][k] weights[tap, k][column].
/// Rows come by pointer, so one kernel serves any stride, padding, dilation and dimension.
struct Product {
  /// [taps][rows]
  const float* const* inputs = nullptr;
  /// Added to each of those pointers.
  int64_t input_offset = 0;
  int64_t rows = 0;
  int64_t taps = 1;
  int64_t depth = 0;
  /// Whole panels, as `Panels` lays them out.
  const float* weights = nullptr;
  int64_t columns = 0;
  /// The panel that this thread will probably need next, to be fetched meanwhile. May be null.
  const float* next_weights = nullptr;
  /// If there are any, these are fetched meanwhile instead of weights.
  std::span<const std::byte> next_inputs;
  float* output = nullptr;
  int64_t output_stride = 0;
  /// Where each row goes in the output and the residual. Null if they go in order.
  const int64_t* output_rows = nullptr;
  Finish finish;
};

/// Part of one line of outputs of a window that slides over each channel by itself.
struct WindowLine {
  /// The line of the input for each row of the window; null where that is padding.
  const float* const* lines = nullptr;
  int64_t line_count = 0;
  int64_t input_stride = 0;
  WindowAxis width;
  int64_t first = 0;
  int64_t count = 0;
  int64_t channels = 0;
  /// Of pixel `first`.
  float* output = nullptr;
  int64_t output_stride = 0;
  /// How many of the last lines are worth fetching ahead, not being in cache yet.
  int64_t new_lines = 0;
};

/// The products of one Winograd tile, on their way to becoming output pixels.
struct WinogradTile {
  const float* products = nullptr;
  int64_t position_stride = 0;
  int64_t columns = 0;
  float* output = nullptr;
  int64_t output_stride = 0;
  /// Pixels from one line of the output to the next.
  int64_t line_pixels = 0;
  /// How much of the tile lies inside the output.
  int64_t height = 0;
  int64_t width = 0;
  Finish finish;
};

/// The kernels of F(m x m, 3 x 3), whose tiles have (m + 2)^2 positions. Each position's values are
/// stored in whole vectors, `position_stride` after the last position's.
struct WinogradKernels {
  /// From 9 rows of `count` weights; `count` is a whole number of vectors.
  void (*weights)(const float* taps, int64_t count, float* to, int64_t position_stride);
  /// From a pointer to each of the tile's pixels, which are `stride` apart along a line. This and
  /// `output` fetch the pixels of the next tile to the right.
  void (*input)(const float* const* pixels, int64_t stride, int64_t channels, float* to,
                int64_t position_stride);
  void (*output)(const WinogradTile& tile);
};

struct Block {
  float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// An operand over a block.
struct Stream {
  const float* data = nullptr;
  int64_t row_stride = 0;
  /// 1, or 0 if it has one value for a whole row.
  int64_t column_stride = 0;
};

/// An epilogue as the interpreter takes it: only functions that `is_native`.
struct Routine {
  static constexpr int kMostOperands = 16;
  static constexpr int kMostRegisters = 64;

  std::vector<Instruction> code;
  /// For each instruction but the last, where its value is kept.
  std::vector<int> registers;
  int register_count = 0;
  int operand_count = 0;
};

/// Whether the interpreter runs the function as one instruction.
constexpr bool is_native(Function function) {
  return function <= Function::leaky_relu || function == Function::swish ||
         function == Function::hard_swish || function == Function::gelu;
}

/// Rows of `columns` adjacent values. A fold runs along each row or down each column.
struct Strip {
  const float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

enum class Fold { sum, maximum, minimum, squared_deviation };

/// One line of a resampling: output[o][c] = sum over t of weights[o, t] input[indices[o, t]][c].
struct ResampledLine {
  const float* input = nullptr;
  int64_t input_stride = 0;
  const int64_t* indices = nullptr;
  const float* weights = nullptr;
  int64_t taps = 1;
  Block output;
};

struct Kernels {
  /// Kernels with a table of their own are looked up by this.
  Isa isa{};
  /// Floats in a vector, and vectors across a panel of weights.
  int64_t lanes = 0;
  int64_t panel_vectors = 0;

  void (*multiply)(const Product& product) = nullptr;
  /// For a few columns, whose weights lie as [column][tap, k]. `depth` is a whole number of
  /// vectors.
  void (*multiply_narrow)(const Product& product) = nullptr;

  /// For m = 2, 4 and 6.
  std::array<WinogradKernels, 3> winograd{};

  /// The weights lie as [vector of channels][tap][lane].
  void (*depthwise)(const WindowLine& line, const float* weights, const Finish& finish) = nullptr;
  void (*max_pool)(const WindowLine& line) = nullptr;
  /// `rows` is the divisor's factor for the window's height and depth.
  void (*average_pool)(const WindowLine& line, int64_t rows, bool count_padding) = nullptr;

  /// Replaces the block, which is also the routine's `result`, by the routine's value.
  void (*interpret)(const Routine& routine, const Block& block, const Stream* operands) = nullptr;

  /// Each writes one value for each row, or for each column. For `squared_deviation`, `to` holds
  /// the centres beforehand.
  void (*fold_rows)(Fold fold, const Strip& strip, float* to) = nullptr;
  void (*fold_columns)(Fold fold, const Strip& strip, float* to) = nullptr;
  void (*softmax_rows)(const Strip& strip, bool logarithm, float* to, int64_t stride) = nullptr;
  void (*softmax_columns)(const Strip& strip, bool logarithm, float* to, int64_t stride) = nullptr;

  /// to[row][column] = sum over t of weights[t] lines[t][row][column], the lines `stride` apart.
  void (*blend)(const float* const* lines, const float* weights, int64_t taps, int64_t stride,
                const Block& to) = nullptr;
  void (*resample)(const ResampledLine& line) = nullptr;

  /// to[row][column] = from[column][row], for any elements of four bytes.
  void (*transpose)(const float* from, int64_t from_stride, const Block& to) = nullptr;
};

/// Whether both this build and this processor have them.
bool has_kernels(Isa isa);

Kernels make_kernels(Isa isa);

// Each file of kernels fills in its part of the table.
void add_product_kernels(Isa isa, Kernels& kernels);
void add_winograd_kernels(Isa isa, Kernels& kernels);
void add_window_kernels(Isa isa, Kernels& kernels);
void add_interpreter(Isa isa, Kernels& kernels);
void add_fold_kernels(Isa isa, Kernels& kernels);
void add_movement_kernels(Isa isa, Kernels& kernels);

}  // namespace lamina::cpu
