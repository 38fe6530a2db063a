// The choice of kernels for staged products, and the plain ones.

#include "backends/cpu/kernels/staged.h"

#include <algorithm>
#include <cstring>

namespace lamina::cpu {
namespace {

constexpr int64_t kHalf = StagedBlock::kHalf;
constexpr int64_t kRowBytes = StagedBlock::kRowBytes;

float widened(uint16_t value) {
  return std::bit_cast<float>(uint32_t{value} << 16);
}

/// Sums of bytes wrap.
template <class Input, class Weight, class Sum>
void multiply_plainly(const StagedBlock& block, FunctionRef<void()> meanwhile) {
  constexpr int64_t kGroup = 4 / sizeof(Input);
  meanwhile();
  for (int64_t row = 0; row < round_up(block.rows, kHalf); ++row) {
    for (int64_t column = 0; column < round_up(block.columns, kHalf); ++column) {
      Sum sum = 0;
      if (block.start != nullptr) {
        sum = static_cast<const Sum*>(block.start)[row * block.start_stride / 4 + column];
      }
      const std::byte* half = block.weights + column / kHalf * StagedBlock::kHalfBytes;
      for (const int64_t step : block.steps) {
        const auto* inputs = reinterpret_cast<const Input*>(block.inputs + step + row * kRowBytes);
        const auto* weights = reinterpret_cast<const Weight*>(half) + column % kHalf * kGroup;
        for (int64_t term = 0; term < kHalf * kGroup; ++term) {
          const Weight weight = weights[term / kGroup * kHalf * kGroup + term % kGroup];
          if constexpr (std::is_floating_point_v<Sum>) {
            sum += widened(inputs[term]) * widened(weight);
          } else {
            sum += inputs[term] * weight;
          }
        }
        half += StagedBlock::kStepBytes;
      }
      static_cast<Sum*>(block.sums)[row * block.stride / 4 + column] = sum;
    }
  }
}

template <class From, class To>
void stage_plainly(const Staging& staging) {
  constexpr int64_t kTerms = kRowBytes / sizeof(To);
  for (int64_t row = 0; row < staging.rows; ++row) {
    const auto* from = reinterpret_cast<const From*>(staging.from + row * staging.from_stride);
    for (int64_t term = 0; term < round_up(staging.count, kTerms); ++term) {
      std::byte* step = staging.to + term / kTerms * staging.step_stride + row * kRowBytes;
      const From value = term < staging.count ? from[term] : 0;
      if constexpr (std::is_floating_point_v<From>) {
        reinterpret_cast<To*>(step)[term % kTerms] = to_bfloat16(value);
      } else {
        reinterpret_cast<To*>(step)[term % kTerms] = value;
      }
    }
  }
}

void pair_rows_plainly(const Strip& matrix, std::byte* to) {
  constexpr int64_t kSide = StagedBlock::kSide;
  const int64_t steps = divide_up(matrix.rows, kSide);
  for (int64_t row = 0; row < steps * kSide; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      std::byte* line = to + (column / kSide * steps + row / kSide) * StagedBlock::kStepBytes +
                        (column % kSide / kHalf * kHalf + row % kSide / 2) * kRowBytes;
      reinterpret_cast<uint16_t*>(line)[column % kHalf * 2 + row % 2] =
          row < matrix.rows ? to_bfloat16(matrix.data[row * matrix.stride + column]) : 0;
    }
  }
}

void finish_plainly(const Strip& sums, const Finish& finish, float* to, int64_t stride,
                    int64_t /*ahead*/) {
  for (int64_t row = 0; row < sums.rows; ++row) {
    for (int64_t column = 0; column < sums.columns; ++column) {
      float sum = sums.data[row * sums.stride + column];
      sum += finish.bias != nullptr ? finish.bias[column] : 0;
      sum += finish.residual != nullptr ? *finish.at(row, column).residual : 0;
      to[row * stride + column] = std::min(std::max(sum, finish.low), finish.high);
    }
  }
}

template <StagedKernels (*kMake)(Term)>
const StagedKernels* table_of(Term term) {
  static const std::array tables = {kMake(Term::bfloat16), kMake(Term::unsigned_byte),
                                    kMake(Term::signed_byte)};
  return &tables[static_cast<int>(term)];
}

}  // namespace

StagedKernels plain_staged_kernels(Term term) {
  constexpr std::array kMultiply = {multiply_plainly<uint16_t, uint16_t, float>,
                                    multiply_plainly<uint8_t, int8_t, uint32_t>,
                                    multiply_plainly<int8_t, int8_t, uint32_t>};
  // As AMX's, so that the same layouts are chosen.
  constexpr double kStepCycles = 100;
  return {.term = term,
          .step_cycles = kStepCycles,
          .enter = [] {},
          .leave = [] {},
          .multiply = kMultiply[static_cast<int>(term)],
          .stage = term == Term::bfloat16 ? stage_plainly<float, uint16_t>
                                          : stage_plainly<uint8_t, uint8_t>,
          .pair_rows = pair_rows_plainly,
          .finish = finish_plainly};
}

const StagedKernels* staged_kernels([[maybe_unused]] Isa isa, Term term) {
#if defined(__x86_64__)
  if (has_amx(isa)) {
    return table_of<amx_staged_kernels>(term);
  }
  if (term == Term::bfloat16 && has_bfloat16(isa)) {
    return table_of<avx512_staged_kernels>(term);
  }
#endif
  return stages_always() ? table_of<plain_staged_kernels>(term) : nullptr;
}

}  // namespace lamina::cpu
