// Staged products by AVX-512 and its bfloat16 instructions, which Highway lacks.

#include "backends/cpu/kernels/staged.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>
#include <utility>

#define LAMINA_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16,bmi2")))
#define LAMINA_EACH _Pragma("GCC unroll 8")

namespace lamina::cpu {
namespace {

constexpr int64_t kHalf = StagedBlock::kHalf;
constexpr int64_t kSide = StagedBlock::kSide;
constexpr int64_t kRowBytes = StagedBlock::kRowBytes;

LAMINA_BF16 inline uint64_t first_bits(int64_t count) {
  return _bzhi_u64(~uint64_t{0}, std::clamp<int64_t>(count, 0, 64));
}

LAMINA_BF16 inline __m512i narrowed(__m512 low, __m512 high) {
  return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
}

LAMINA_BF16 void stage_floats(const Staging& given) {
  const Staging staging = given;  // A copy that no store can alias.
  const int64_t whole = staging.count / kSide * kSide;
  const uint64_t rest = first_bits(staging.count - whole);
  for (int64_t row = 0; row < staging.rows; ++row) {
    const auto* from = reinterpret_cast<const float*>(staging.from + row * staging.from_stride);
    std::byte* to = staging.to + row * kRowBytes;
    for (const float* end = from + whole; from < end; from += kSide, to += staging.step_stride) {
      _mm512_store_si512(to, narrowed(_mm512_loadu_ps(from), _mm512_loadu_ps(from + kHalf)));
    }
    if (rest != 0) {
      _mm512_store_si512(to, narrowed(_mm512_maskz_loadu_ps(rest, from),
                                      _mm512_maskz_loadu_ps(rest >> kHalf, from + kHalf)));
    }
  }
}

LAMINA_BF16 void stage_bytes(const Staging& given) {
  const Staging staging = given;
  const int64_t whole = staging.count / kRowBytes * kRowBytes;
  const uint64_t rest = first_bits(staging.count - whole);
  for (int64_t row = 0; row < staging.rows; ++row) {
    const std::byte* from = staging.from + row * staging.from_stride;
    const std::byte* const end = from + whole;
    std::byte* to = staging.to + row * kRowBytes;
    for (; from < end; from += kRowBytes, to += staging.step_stride) {
      _mm512_store_si512(to, _mm512_loadu_si512(from));
    }
    if (rest != 0) {
      _mm512_store_si512(to, _mm512_maskz_loadu_epi8(rest, from));
    }
  }
}

LAMINA_BF16 void pair_rows(const Strip& given, std::byte* to) {
  static constexpr auto kInterleave = [] {
    std::array<uint16_t, kSide> places{};
    for (int place = 0; place < kSide; ++place) {
      places[place] = place / 2 + place % 2 * kHalf;
    }
    return places;
  }();
  const __m512i interleave = _mm512_loadu_si512(kInterleave.data());
  const Strip matrix = given;
  const int64_t steps = divide_up(matrix.rows, kSide);
  for (int64_t row = 0; row < steps * kSide; row += 2) {
    const float* from = matrix.data + row * matrix.stride;
    const __mmask16 even = row < matrix.rows ? 0xFFFF : 0;
    const __mmask16 odd = row + 1 < matrix.rows ? 0xFFFF : 0;
    std::byte* line = to + row / kSide * StagedBlock::kStepBytes + row % kSide / 2 * kRowBytes;
    for (uint64_t half = 0; half * kHalf < matrix.columns; ++half, from += kHalf) {
      const __m512i both = narrowed(_mm512_maskz_loadu_ps(even, from),
                                    _mm512_maskz_loadu_ps(odd, from + matrix.stride));
      _mm512_store_si512(
          line + half / 2 * steps * StagedBlock::kStepBytes + half % 2 * StagedBlock::kHalfBytes,
          _mm512_permutexvar_epi16(interleave, both));
    }
  }
}

/// For at most one block.
LAMINA_BF16 void finish_block(const Strip& given, const Finish& given_finish, float* to,
                              int64_t stride, int64_t ahead) {
  const Strip sums = given;
  const Finish finish = given_finish;
  const uint64_t used = first_bits(sums.columns);
  const __mmask16 masks[2] = {static_cast<__mmask16>(used), static_cast<__mmask16>(used >> kHalf)};
  __m512 biases[2] = {};
  for (int half = 0; finish.bias != nullptr && half < 2; ++half) {
    biases[half] = _mm512_maskz_loadu_ps(masks[half], finish.bias + half * kHalf);
  }
  const __m512 low = _mm512_set1_ps(finish.low);
  const __m512 high = _mm512_set1_ps(finish.high);
  for (int64_t row = 0; row < sums.rows; ++row, to += stride) {
    LAMINA_EACH
    for (int half = 0; half < 2; ++half) {
      const int64_t column = half * kHalf;
      __m512 sum = _mm512_loadu_ps(sums.data + row * sums.stride + column) + biases[half];
      if (finish.residual != nullptr) {
        const float* residual = finish.residual + row * finish.residual_stride + column;
        __builtin_prefetch(residual + ahead, 0, 2);
        sum += _mm512_maskz_loadu_ps(masks[half], residual);
      }
      __builtin_prefetch(to + column + ahead, 0, 2);
      // Of two unordered operands these give the second, which keeps a NaN.
      sum = _mm512_maskz_min_ps(masks[half], high, _mm512_maskz_max_ps(masks[half], low, sum));
      _mm512_mask_storeu_ps(to + column, masks[half], sum);
    }
  }
}

constexpr int kMostRows = 8;

template <int kRows, int kHalves>
LAMINA_BF16 void multiply_rows(const StagedBlock& block, int64_t first) {
  __m512 sums[kRows][kHalves] = {};
  const std::byte* weights = block.weights;
  const std::byte* prefetch = block.prefetch;
  const int64_t prefetch_lines = first == 0 ? block.prefetch_lines : 0;
  for (const int64_t step : block.steps) {
    for (int64_t line = 0; line < prefetch_lines; ++line, prefetch += kRowBytes) {
      __builtin_prefetch(prefetch, 0, 2);
    }
    const auto* inputs = reinterpret_cast<const int32_t*>(block.inputs + step + first * kRowBytes);
    for (int64_t pair = 0; pair < kHalf; ++pair) {
      __m512bh line[kHalves];
      LAMINA_EACH
      for (int half = 0; half < kHalves; ++half) {
        line[half] = reinterpret_cast<__m512bh>(
            _mm512_load_si512(weights + half * StagedBlock::kHalfBytes + pair * kRowBytes));
      }
      LAMINA_EACH
      for (int row = 0; row < kRows; ++row) {
        const auto input =
            reinterpret_cast<__m512bh>(_mm512_set1_epi32(inputs[row * kHalf + pair]));
        LAMINA_EACH
        for (int half = 0; half < kHalves; ++half) {
          sums[row][half] = _mm512_dpbf16_ps(sums[row][half], input, line[half]);
        }
      }
    }
    weights += StagedBlock::kStepBytes;
  }
  const auto* start = static_cast<const std::byte*>(block.start);
  auto* to = static_cast<std::byte*>(block.sums);
  LAMINA_EACH
  for (int row = 0; row < kRows; ++row) {
    LAMINA_EACH
    for (int half = 0; half < kHalves; ++half) {
      if (start != nullptr) {
        sums[row][half] +=
            _mm512_loadu_ps(start + (first + row) * block.start_stride + half * kRowBytes);
      }
      _mm512_storeu_ps(to + (first + row) * block.stride + half * kRowBytes, sums[row][half]);
    }
  }
}

/// By halves less one, then by the logarithm of the rows.
constexpr std::array kRowKernels = {
    std::array{multiply_rows<1, 1>, multiply_rows<2, 1>, multiply_rows<4, 1>, multiply_rows<8, 1>},
    std::array{multiply_rows<1, 2>, multiply_rows<2, 2>, multiply_rows<4, 2>, multiply_rows<8, 2>}};

void multiply(const StagedBlock& block, FunctionRef<void()> meanwhile) {
  meanwhile();
  const auto& kernels = kRowKernels[block.columns > kHalf ? 1 : 0];
  for (int64_t row = 0; row < block.rows; row += kMostRows) {
    const uint64_t rows = std::min<int64_t>(block.rows - row, kMostRows);
    kernels[std::bit_width(rows - 1)](block, row);
  }
}

}  // namespace

StagedKernels avx512_staged_kernels(Term term) {
  const bool is_real = term == Term::bfloat16;
  return {.term = term,
          // AMD's cores start as many of these as of float32 multiply-adds.
          .step_cycles = kSide * kSide / 2.0,
          .enter = [] {},
          .leave = [] {},
          .multiply = is_real ? multiply : nullptr,
          .stage = is_real ? stage_floats : stage_bytes,
          .pair_rows = pair_rows,
          .finish = finish_block};
}

}  // namespace lamina::cpu

#endif
