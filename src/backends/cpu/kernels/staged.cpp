// The choice of kernels for staged products, and the plain ones.

#include "backends/cpu/kernels/staged.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lamina::cpu {
namespace {

constexpr int64_t kHalf = StagedBlock::kHalf;
constexpr int64_t kSide = StagedBlock::kSide;
constexpr int64_t kRowBytes = StagedBlock::kRowBytes;

float widened(uint16_t value) {
  return std::bit_cast<float>(uint32_t{value} << 16);
}

/// To the nearest, and on a tie to the even one.
uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <int kParts>
void store_parts(float value, bool is_weight, std::byte* to, int64_t stride) {
  for (int part = 0; part < kParts; ++part, to += stride) {
    const auto bits =
        std::bit_cast<uint32_t>(std::clamp(value, -kLargestBfloat16, kLargestBfloat16));
    const uint32_t half = is_weight || part > 0 ? 0x8000 : 0;
    const uint16_t leading = std::isfinite(value) ? (bits + half) >> 16 : 0;
    *reinterpret_cast<uint16_t*>(to) = part + 1 < kParts ? leading : to_bfloat16(value);
    value -= widened(leading);
  }
}

template <class Input, class Weight, class Sum>
Sum dot_of_step(const std::byte* row, const std::byte* column) {
  constexpr int64_t kGroup = 4 / sizeof(Input);
  Sum sum = 0;
  for (int64_t term = 0; term < kHalf * kGroup; ++term) {
    const Input input = reinterpret_cast<const Input*>(row)[term];
    const Weight weight =
        reinterpret_cast<const Weight*>(column + term / kGroup * kRowBytes)[term % kGroup];
    if constexpr (std::is_floating_point_v<Sum>) {
      sum += widened(input) * widened(weight);
    } else {
      sum += input * weight;
    }
  }
  return sum;
}

/// Sums of bytes wrap. Those beyond the block's own rows and columns are left alone.
template <class Input, class Weight, class Sum, int kParts = 1>
void multiply_plainly(const StagedBlock& block, FunctionRef<void()> meanwhile) {
  meanwhile();
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t column = 0; column < block.columns; ++column) {
      Sum sum = 0;
      if (block.start != nullptr) {
        sum = static_cast<const Sum*>(block.start)[row * block.start_stride / 4 + column];
      }
      const std::byte* weights =
          block.weights + column / kHalf * StagedBlock::kHalfBytes + column % kHalf * 4;
      for (const int64_t step : block.steps) {
        for (const auto& [input, weight] : std::span(kPartPairs).last(kParts == 1 ? 1 : 6)) {
          sum += dot_of_step<Input, Weight, Sum>(
              block.inputs + step + input * block.part_stride + row * kRowBytes,
              weights + weight * StagedBlock::kStepBytes);
        }
        weights += kParts * StagedBlock::kStepBytes;
      }
      static_cast<Sum*>(block.sums)[row * block.stride / 4 + column] = sum;
    }
  }
}

void stage_bytes_plainly(const Staging& staging) {
  for (int64_t row = 0; row < staging.rows; ++row) {
    for (int64_t term = 0; term < round_up(staging.count, kRowBytes); ++term) {
      staging.to[term / kRowBytes * staging.run_stride + row * kRowBytes + term % kRowBytes] =
          term < staging.count ? staging.from[row * staging.from_stride + term] : std::byte{0};
    }
  }
}

template <int kParts>
void stage_floats_plainly(const Staging& staging) {
  for (int64_t row = 0; row < staging.rows; ++row) {
    const auto* from = reinterpret_cast<const float*>(staging.from + row * staging.from_stride);
    for (int64_t term = 0; term < round_up(staging.count, kSide); ++term) {
      std::byte* step = staging.to + term / kSide * kParts * staging.run_stride;
      store_parts<kParts>(term < staging.count ? from[term] : 0, false,
                          step + row * kRowBytes + term % kSide * 2, staging.run_stride);
    }
  }
}

template <int kParts>
void pair_rows_plainly(const Strip& matrix, std::byte* to) {
  const int64_t steps = divide_up(matrix.rows, kSide);
  for (int64_t row = 0; row < steps * kSide; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      std::byte* step =
          to + (column / kSide * steps + row / kSide) * kParts * StagedBlock::kStepBytes;
      std::byte* line = step + (column % kSide / kHalf * kHalf + row % kSide / 2) * kRowBytes;
      store_parts<kParts>(row < matrix.rows ? matrix.data[row * matrix.stride + column] : 0, true,
                          line + column % kHalf * 4 + row % 2 * 2, StagedBlock::kStepBytes);
    }
  }
}

void finish_plainly(const StagedFinish& job) {
  const Finish& finish = job.finish;
  for (int64_t row = 0; row < job.sums.rows; ++row) {
    for (int64_t column = 0; column < job.sums.columns; ++column) {
      float sum = job.sums.data[row * job.sums.stride + column];
      sum += finish.bias != nullptr ? finish.bias[column] : 0;
      sum += finish.residual != nullptr ? *finish.at(row, column).residual : 0;
      if (job.narrow_residual != nullptr) {
        sum += widened(job.narrow_residual[row * job.narrow_stride + column]);
      }
      sum = std::min(std::max(sum, finish.low), finish.high);
      if (job.narrows) {
        static_cast<uint16_t*>(job.to)[row * job.stride + column] = to_bfloat16(sum);
      } else {
        static_cast<float*>(job.to)[row * job.stride + column] = sum;
      }
    }
  }
}

template <StagedKernels (*kMake)(Term)>
const StagedKernels* table_of(Term term) {
  static const std::array tables = {kMake(Term::bfloat16), kMake(Term::float32),
                                    kMake(Term::unsigned_byte), kMake(Term::signed_byte)};
  return &tables[static_cast<int>(term)];
}

}  // namespace

StagedKernels plain_staged_kernels(Term term) {
  constexpr std::array kMultiply = {
      multiply_plainly<uint16_t, uint16_t, float>, multiply_plainly<uint16_t, uint16_t, float, 3>,
      multiply_plainly<uint8_t, int8_t, uint32_t>, multiply_plainly<int8_t, int8_t, uint32_t>};
  const bool splits = term == Term::float32;
  return {.term = term,
          // So that the same layouts are chosen.
          .step_cycles = amx_step_cycles(term),
          .enter = [] {},
          .leave = [] {},
          .multiply = kMultiply[static_cast<int>(term)],
          .stage_bytes = stage_bytes_plainly,
          .stage_floats = splits ? stage_floats_plainly<3> : stage_floats_plainly<1>,
          .pair_rows = splits ? pair_rows_plainly<3> : pair_rows_plainly<1>,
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
