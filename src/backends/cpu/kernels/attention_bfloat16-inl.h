// Attention's two products in bfloat16. Highway includes this once for each target.
#if defined(LAMINA_ATTENTION_BFLOAT16_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_ATTENTION_BFLOAT16_INL_H
#undef LAMINA_ATTENTION_BFLOAT16_INL_H
#else
#define LAMINA_ATTENTION_BFLOAT16_INL_H
#endif

#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

/// A matrix as the inputs of a staged product, which multiplies a strip of queries or of scores.
class StagedMatrix {
 public:
  static constexpr int64_t kSide = StagedBlock::kSide;
  static constexpr int64_t kMostSteps = AttentionHead::kDeepestStaged / kSide;

  static int64_t floats(int64_t rows, int64_t terms) {
    return run_bytes(rows) * divide_up(terms, kSide) / 4;
  }

  /// What `pair_rows` makes of a strip.
  static int64_t paired_floats(int64_t terms, int64_t width) {
    return round_up(terms, kSide) * round_up(width, kSide) / 2;
  }

  StagedMatrix() = default;
  StagedMatrix(const StagedKernels* kernels, int64_t most_rows, float* room)
      : kernels_(kernels), data_(reinterpret_cast<std::byte*>(room)) {
    for (int64_t step = 0; step < kMostSteps; ++step) {
      steps_[step] = step * run_bytes(most_rows);
    }
  }

  /// `spare` has room for the matrix.
  void stage(Floats from, int64_t rows, int64_t terms, float* spare) const {
    if (from.column_stride != 1) {
      transpose_into({from.data, from.column_stride, from.row_stride}, terms, rows, spare, terms,
                     false);
      from = {spare, terms, 1};
    }
    kernels_->stage_floats({reinterpret_cast<const std::byte*>(from.data), from.row_stride * 4,
                            rows, terms, data_, steps_[1]});
  }

  /// Some of its rows and steps, times paired rows that are as wide as the output.
  void multiply(int64_t first_row, int64_t first_step, int64_t terms, const float* paired,
                const Block& output, bool adds) const {
    StagedBlock block{.steps = std::span(steps_).subspan(first_step, divide_up(terms, kSide)),
                      .weights = reinterpret_cast<const std::byte*>(paired),
                      .start_stride = output.stride * 4,
                      .stride = output.stride * 4};
    for (int64_t column = 0; column < output.columns; column += kSide) {
      block.columns = std::min(kSide, output.columns - column);
      for (int64_t row = 0; row < output.rows; row += kSide) {
        block.inputs = data_ + (first_row + row) * StagedBlock::kRowBytes;
        block.rows = std::min(kSide, output.rows - row);
        block.sums = output.data + row * output.stride + column;
        block.start = adds ? block.sums : nullptr;
        kernels_->multiply(block, [] {});
      }
      block.weights += block.steps.size() * StagedBlock::kStepBytes;
    }
  }

 private:
  /// A product may start at any row, and reads whole halves of a block.
  static int64_t run_bytes(int64_t rows) {
    return ((rows + StagedBlock::kHalf) | 1) * StagedBlock::kRowBytes;
  }

  const StagedKernels* kernels_ = nullptr;
  std::byte* data_ = nullptr;
  std::array<int64_t, kMostSteps> steps_{};
};

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
