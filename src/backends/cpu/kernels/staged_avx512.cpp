// Staged products by AVX-512 and its bfloat16 instructions, which Highway lacks.

#include "backends/cpu/kernels/staged.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include <algorithm>
#include <bit>

#define LAMINA_BF16 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,bmi2")))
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

/// The bfloat16 that leads each finite value, and zero for the others.
template <bool kRounds, bool kMayOverflow>
LAMINA_BF16 inline __m512 leading_part(__m512 value, __mmask16 is_finite) {
  if constexpr (kRounds && kMayOverflow) {
    constexpr int kLeastMagnitudeWithFirstSign = 2;
    value = _mm512_maskz_range_ps(is_finite, value, _mm512_set1_ps(kLargestBfloat16),
                                  kLeastMagnitudeWithFirstSign);
  }
  const __m512i bits = _mm512_castps_si512(value);
  return _mm512_castsi512_ps(_mm512_maskz_and_epi32(
      is_finite, kRounds ? _mm512_add_epi32(bits, _mm512_set1_epi32(0x8000)) : bits,
      _mm512_set1_epi32(-0x10000)));
}

/// Stores 32 floats as bfloat16. Those of `first` go to the even places for weights, and to the
/// first half for inputs.
template <int kParts, bool kIsWeight>
[[gnu::always_inline]] LAMINA_BF16 inline void store_parts(__m512 first, __m512 second,
                                                           std::byte* to, int64_t stride) {
  // Where each comes from, among the 32 that `narrowed` gives or the 64 halves of the floats.
  static constexpr auto kSources = [] {
    std::array<uint16_t, kSide> sources{};
    for (int place = 0; place < kSide; ++place) {
      const int index = kIsWeight ? place / 2 + place % 2 * kHalf : place;
      sources[place] = kParts == 1 ? index : 2 * index + 1;
    }
    return sources;
  }();
  const __m512i sources = _mm512_loadu_si512(kSources.data());
  if constexpr (kParts == 1) {
    const __m512i both = narrowed(first, second);
    _mm512_store_si512(to, kIsWeight ? _mm512_permutexvar_epi16(sources, both) : both);
    return;
  }
  constexpr int kNotFinite = 0x99;
  const __m512 values[2] = {first, second};
  __m512 parts[3][2];
  LAMINA_EACH
  for (int side = 0; side < 2; ++side) {
    const __mmask16 is_finite = _knot_mask16(_mm512_fpclass_ps_mask(values[side], kNotFinite));
    parts[0][side] = leading_part<kIsWeight, true>(values[side], is_finite);
    const __m512 rest = values[side] - parts[0][side];
    parts[1][side] = leading_part<true, false>(rest, is_finite);
    parts[2][side] = rest - parts[1][side];
  }
  LAMINA_EACH
  for (const auto& [low, high] : parts) {
    _mm512_store_si512(to, _mm512_permutex2var_epi16(_mm512_castps_si512(low), sources,
                                                     _mm512_castps_si512(high)));
    to += stride;
  }
}

template <int kParts>
LAMINA_BF16 void stage_floats(const Staging& given) {
  const Staging staging = given;  // A copy that no store can alias.
  const int64_t whole = staging.count / kSide * kSide;
  const uint64_t rest = first_bits(staging.count - whole);
  for (int64_t row = 0; row < staging.rows; ++row) {
    const auto* from = reinterpret_cast<const float*>(staging.from + row * staging.from_stride);
    const float* const end = from + whole;
    std::byte* to = staging.to + row * kRowBytes;
    for (; from < end; from += kSide, to += kParts * staging.run_stride) {
      store_parts<kParts, false>(_mm512_loadu_ps(from), _mm512_loadu_ps(from + kHalf), to,
                                 staging.run_stride);
    }
    if (rest != 0) {
      store_parts<kParts, false>(_mm512_maskz_loadu_ps(rest, from),
                                 _mm512_maskz_loadu_ps(rest >> kHalf, from + kHalf), to,
                                 staging.run_stride);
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
    for (; from < end; from += kRowBytes, to += staging.run_stride) {
      _mm512_store_si512(to, _mm512_loadu_si512(from));
    }
    if (rest != 0) {
      _mm512_store_si512(to, _mm512_maskz_loadu_epi8(rest, from));
    }
  }
}

template <int kParts>
LAMINA_BF16 void pair_rows(const Strip& given, std::byte* to) {
  constexpr int64_t kStepBytes = kParts * StagedBlock::kStepBytes;
  const Strip matrix = given;
  const int64_t steps = divide_up(matrix.rows, kSide);
  for (int64_t row = 0; row < steps * kSide; row += 2) {
    const float* from = matrix.data + row * matrix.stride;
    const __mmask16 even = row < matrix.rows ? 0xFFFF : 0;
    const __mmask16 odd = row + 1 < matrix.rows ? 0xFFFF : 0;
    std::byte* line = to + row / kSide * kStepBytes + row % kSide / 2 * kRowBytes;
    for (uint64_t half = 0; half * kHalf < matrix.columns; ++half, from += kHalf) {
      store_parts<kParts, true>(
          _mm512_maskz_loadu_ps(even, from), _mm512_maskz_loadu_ps(odd, from + matrix.stride),
          line + half / 2 * steps * kStepBytes + half % 2 * StagedBlock::kHalfBytes,
          StagedBlock::kStepBytes);
    }
  }
}

template <bool kNarrows, bool kAddsNarrow>
LAMINA_BF16 void finish_rows(const StagedFinish& given) {
  const StagedFinish job = given;
  const Finish& finish = job.finish;
  const auto used = static_cast<__mmask32>(first_bits(job.sums.columns));
  const __mmask16 masks[2] = {static_cast<__mmask16>(used), static_cast<__mmask16>(used >> kHalf)};
  __m512 biases[2] = {};
  for (int half = 0; finish.bias != nullptr && half < 2; ++half) {
    biases[half] = _mm512_maskz_loadu_ps(masks[half], finish.bias + half * kHalf);
  }
  const __m512 low = _mm512_set1_ps(finish.low);
  const __m512 high = _mm512_set1_ps(finish.high);
  auto* to = static_cast<std::conditional_t<kNarrows, uint16_t, float>*>(job.to);
  for (int64_t row = 0; row < job.sums.rows; ++row, to += job.stride) {
    __m512 values[2];
    LAMINA_EACH
    for (int half = 0; half < 2; ++half) {
      const int64_t column = half * kHalf;
      __m512 sum = _mm512_loadu_ps(job.sums.data + row * job.sums.stride + column) + biases[half];
      if (finish.residual != nullptr) {
        const float* residual = finish.residual + row * finish.residual_stride + column;
        __builtin_prefetch(residual + job.ahead, 0, 2);
        sum += _mm512_maskz_loadu_ps(masks[half], residual);
      }
      if constexpr (kAddsNarrow) {
        const uint16_t* residual = job.narrow_residual + row * job.narrow_stride + column;
        __builtin_prefetch(residual + job.ahead, 0, 2);
        const __m512i widened = _mm512_maskz_cvtepu16_epi32(
            masks[half], _mm256_maskz_loadu_epi16(masks[half], residual));
        sum += _mm512_castsi512_ps(_mm512_maskz_slli_epi32(masks[half], widened, 16));
      }
      // Of two unordered operands these give the second, which keeps a NaN.
      values[half] =
          _mm512_maskz_min_ps(masks[half], high, _mm512_maskz_max_ps(masks[half], low, sum));
    }
    __builtin_prefetch(to + job.ahead, 0, 2);
    if constexpr (kNarrows) {
      _mm512_mask_storeu_epi16(to, used, narrowed(values[0], values[1]));
    } else {
      __builtin_prefetch(to + kHalf + job.ahead, 0, 2);
      _mm512_mask_storeu_ps(to, masks[0], values[0]);
      _mm512_mask_storeu_ps(to + kHalf, masks[1], values[1]);
    }
  }
}

void finish_block(const StagedFinish& job) {
  constexpr std::array kByTypes = {finish_rows<false, false>, finish_rows<false, true>,
                                   finish_rows<true, false>, finish_rows<true, true>};
  kByTypes[(job.narrows ? 2 : 0) + (job.narrow_residual != nullptr ? 1 : 0)](job);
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
  return {.term = term,
          // AMD's cores start as many of these as of float32 multiply-adds.
          .step_cycles = kSide * kSide / 2.0,
          .enter = [] {},
          .leave = [] {},
          .multiply = term == Term::bfloat16 ? multiply : nullptr,
          .stage_bytes = stage_bytes,
          .stage_floats = term == Term::float32 ? stage_floats<3> : stage_floats<1>,
          .pair_rows = term == Term::float32 ? pair_rows<3> : pair_rows<1>,
          .finish = finish_block};
}

}  // namespace lamina::cpu

#endif
