#include "backends/int16/kernels/kernels.h"

#include <cstring>

#include "backends/cpu/kernels/targets.h"
#include "backends/int16/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/int16/kernels/kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::int16::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace simd = cpu::HWY_NAMESPACE;
using simd::kLanes;
using simd::kSumTag;
using simd::SumVector;

constexpr hn::Rebind<int16_t, simd::SumTag> kHalfTag;
constexpr hn::Repartition<int16_t, simd::SumTag> kWordTag;
constexpr hn::RebindToUnsigned<simd::SumTag> kUnsignedTag;

constexpr int kPanelVectors = Matrix::kPanel / kLanes;
/// As many rows as leave three registers for the operands.
constexpr int kTileRows = std::min((simd::kRegisters - 3) / kPanelVectors, 6);

HWY_INLINE SumVector number(int32_t value) {
  return hn::Set(kSumTag, value);
}

HWY_INLINE SumVector upper_half(SumVector value) {
  return hn::BitCast(kSumTag, hn::ShiftRight<16>(hn::BitCast(kUnsignedTag, value)));
}

HWY_INLINE int64_t count_changed(SumVector a, SumVector b, int64_t lanes) {
  return hn::CountTrue(kSumTag, hn::AndNot(a == b, hn::FirstN(kSumTag, std::min(lanes, kLanes))));
}

/// An exact sum of up to 65535 terms of 32 bits, without lanes of 64. The wrapped sum is the true
/// one if that fits, and the sum of the terms' upper halves tells whether it does.
struct WideSum {
  HWY_INLINE void start(SumVector term) {
    wrapped = term;
    upper = hn::ShiftRight<16>(term);
  }

  HWY_INLINE void add(SumVector term) {
    wrapped += term;
    upper += hn::ShiftRight<16>(term);
  }

  HWY_INLINE int64_t store_clamped(int32_t* to, int64_t lanes) const {
    const SumVector whole = upper + upper_half(wrapped - hn::ShiftLeft<16>(upper));
    const SumVector kept = hn::Min(hn::Max(whole, number(-32768)), number(32767));
    const SumVector limit = hn::Xor(hn::ShiftRight<31>(whole), number(INT32_MAX));
    hn::StoreU(hn::IfThenElse(whole == kept, wrapped, limit), kSumTag, to);
    return count_changed(whole, kept, lanes);
  }

  SumVector wrapped;
  SumVector upper;
};

template <bool kHasVnni>
HWY_INLINE SumVector add_pairs(SumVector sum, SumVector inputs, SumVector weights) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (kHasVnni) {
    return simd::add_pairs_vnni(sum, inputs, weights);
  }
#endif
  return simd::accumulate(sum, simd::dot_pairs(inputs, weights));
}

template <bool kHasVnni, int kRows>
int64_t multiply_tile(const PanelProduct& job, int64_t first_row) {
  // Weights that come from memory arrive sooner if they are asked for across the ends of pages.
  constexpr int64_t kAhead = 16 * 2 * Matrix::kPanel;
  WideSum totals[kRows][kPanelVectors];
  for (auto& row : totals) {
    for (int column = 0; column < kPanelVectors; ++column) {
      row[column].start(hn::LoadU(kSumTag, job.biases + column * kLanes));
    }
  }
  const int16_t* x = job.x + first_row * job.x_stride;
  const int16_t* weights = job.panel;
  for (int64_t left = job.pairs; left > 0; left -= job.safe_pairs) {
    SumVector sums[kRows][kPanelVectors];
    LAMINA_UNROLL
    for (int index = 0; index < kRows * kPanelVectors; ++index) {
      sums[index / kPanelVectors][index % kPanelVectors] = number(0);
    }
    for (const int16_t* end = x + 2 * std::min(left, job.safe_pairs); x != end;
         x += 2, weights += 2 * Matrix::kPanel) {
      __builtin_prefetch(weights + kAhead);
      __builtin_prefetch(weights + kAhead + Matrix::kPanel);
      LAMINA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        int32_t pair = 0;
        std::memcpy(&pair, x + row * job.x_stride, sizeof pair);
        LAMINA_UNROLL
        for (int column = 0; column < kPanelVectors; ++column) {
          const auto words = hn::LoadU(kWordTag, weights + 2 * column * kLanes);
          sums[row][column] =
              add_pairs<kHasVnni>(sums[row][column], number(pair), hn::BitCast(kSumTag, words));
        }
      }
    }
    LAMINA_UNROLL
    for (int index = 0; index < kRows * kPanelVectors; ++index) {
      totals[index / kPanelVectors][index % kPanelVectors].add(
          sums[index / kPanelVectors][index % kPanelVectors]);
    }
  }
  int64_t clamps = 0;
  for (int row = 0; row < kRows; ++row) {
    int32_t* to = job.sums + (first_row + row) * job.sums_stride;
    for (int column = 0; column < kPanelVectors; ++column) {
      clamps += totals[row][column].store_clamped(to + column * kLanes, kLanes);
    }
  }
  return clamps;
}

template <bool kHasVnni, int kRows = kTileRows>
int64_t multiply_rows(const PanelProduct& job, int64_t row) {
  int64_t clamps = 0;
  for (; row + kRows <= job.rows; row += kRows) {
    clamps += multiply_tile<kHasVnni, kRows>(job, row);
  }
  if constexpr (kRows > 1) {
    clamps += row < job.rows ? multiply_rows<kHasVnni, (kRows + 1) / 2>(job, row) : 0;
  }
  return clamps;
}

template <bool kHasVnni>
int64_t multiply_panel(const PanelProduct& job) {
  return multiply_rows<kHasVnni>(job, 0);
}

int64_t multiply_lanes(const LaneProduct& job) {
  int64_t clamps = 0;
  for (int64_t lane = 0; lane < job.count; lane += kLanes) {
    const auto load = [lane](const int16_t* row) LAMINA_LAMBDA {
      return hn::PromoteTo(kSumTag, hn::LoadU(kHalfTag, row + lane));
    };
    WideSum total{};
    total.start(hn::LoadU(kSumTag, job.biases + lane));
    for (int64_t term = 0; term < job.terms; ++term) {
      const SumVector weights = load(job.w + term * job.w_stride) & number(0xFFFF);
      total.add(simd::dot_pairs(load(job.x + term * job.x_stride), weights));
    }
    clamps += total.store_clamped(job.sums + lane, job.count - lane);
  }
  return clamps;
}

template <bool kFitsRegister>
HWY_INLINE SumVector look_up(const std::array<int32_t, Pwl::kMostSegments>& row, SumVector index) {
  if constexpr (kFitsRegister) {
    return hn::TableLookupLanes(hn::Load(kSumTag, row.data()), hn::IndicesFromVec(kSumTag, index));
  }
  return hn::GatherIndex(kSumTag, row.data(), index);
}

/// floor(run slope / 2^shift) for an unsigned run, where it matters: far beyond 16 bits, it stops.
HWY_INLINE SumVector rise(SumVector run, SumVector slope, SumVector shift) {
  const SumVector low = (run & number(0xFFFF)) * slope;
  const SumVector high = upper_half(run) * slope + hn::ShiftRight<16>(low);
  const auto bounded = [](SumVector value) LAMINA_LAMBDA {
    return hn::Min(hn::Max(value, number(-(1 << 20))), number(1 << 20));
  };
  const SumVector by_byte =
      hn::ShiftLeft<8>(bounded(high)) + (hn::ShiftRight<8>(low) & number(0xFF));
  const SumVector by_more = bounded(high >> hn::Max(shift - number(16), number(0)));
  return hn::IfThenElse(shift == number(8), by_byte, by_more);
}

template <bool kFitsRegister>
int64_t apply_table(const Pwl::Table& table, const int32_t* sums, int16_t* results, int64_t count) {
  // The searches of several vectors go on side by side, since each waits for its last look-up.
  constexpr int kTogether = std::min(kPanelVectors, 4);
  // Gathers are slow, so a search starts among evenly spaced starts that a register holds.
  const int spacing = std::max<int>(table.size / kLanes, 1);
  const SumVector landmarks =
      look_up<kFitsRegister>(table.starts, hn::Iota(kSumTag, 0) * number(spacing));
  int64_t clamps = 0;
  for (int64_t first = 0; first < count; first += kTogether * kLanes) {
    SumVector x[kTogether];
    SumVector found[kTogether];
    SumVector start[kTogether];
    const auto try_ahead = [&](int step, const auto& start_at) LAMINA_LAMBDA {
      LAMINA_UNROLL
      for (int part = 0; part < kTogether; ++part) {
        const SumVector next = found[part] + number(step);
        const SumVector next_start = start_at(next);
        found[part] = hn::IfThenElse(next_start > x[part], found[part], next);
        start[part] = hn::IfThenElse(next_start > x[part], start[part], next_start);
      }
    };
    LAMINA_UNROLL
    for (int part = 0; part < kTogether; ++part) {
      x[part] = hn::LoadU(kSumTag, sums + first + part * kLanes);
      found[part] = number(0);
      start[part] = number(INT32_MIN);
    }
    for (int step = table.size / spacing / 2; step > 0; step /= 2) {
      try_ahead(step, [&](SumVector index) LAMINA_LAMBDA {
        return hn::TableLookupLanes(landmarks, hn::IndicesFromVec(kSumTag, index));
      });
    }
    if constexpr (!kFitsRegister) {
      LAMINA_UNROLL
      for (SumVector& index : found) {
        index *= number(spacing);
      }
      for (int step = spacing / 2; step > 0; step /= 2) {
        try_ahead(step, [&](SumVector index)
                            LAMINA_LAMBDA { return look_up<false>(table.starts, index); });
      }
    }
    LAMINA_UNROLL
    for (int part = 0; part < kTogether; ++part) {
      const int64_t lane = first + part * kLanes;
      const SumVector line = look_up<kFitsRegister>(table.lines, found[part]);
      const SumVector y = hn::ShiftRight<16>(hn::ShiftLeft<16>(line)) +
                          rise(x[part] - start[part], hn::ShiftRight<16>(line),
                               look_up<kFitsRegister>(table.shifts, found[part]));
      const SumVector kept = hn::Min(hn::Max(y, number(-32768)), number(32767));
      hn::StoreU(hn::DemoteTo(kHalfTag, kept), kHalfTag, results + lane);
      clamps += count_changed(y, kept, std::max<int64_t>(count - lane, 0));
    }
  }
  return clamps;
}

int64_t apply_pwl(const Pwl::Table& table, const int32_t* sums, int16_t* results, int64_t count) {
  return table.size <= kLanes ? apply_table<true>(table, sums, results, count)
                              : apply_table<false>(table, sums, results, count);
}

int64_t peak(const int16_t* x, int64_t count) {
  auto low = hn::Zero(kWordTag);
  auto high = low;
  for (int64_t index = 0; index < count; index += 2 * kLanes) {
    low = hn::Min(low, hn::LoadU(kWordTag, x + index));
    high = hn::Max(high, hn::LoadU(kWordTag, x + index));
  }
  const auto magnitude = [](auto words) LAMINA_LAMBDA {
    const SumVector pairs = hn::BitCast(kSumTag, words);
    return hn::Max(hn::Abs(hn::ShiftRight<16>(pairs)),
                   hn::Abs(hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs))));
  };
  return hn::GetLane(hn::MaxOfLanes(kSumTag, hn::Max(magnitude(low), magnitude(high))));
}

Kernels kernels_with([[maybe_unused]] bool has_vnni) {
  Kernels kernels{multiply_panel<false>, multiply_lanes, apply_pwl, peak};
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  kernels.multiply_panel = has_vnni ? multiply_panel<true> : kernels.multiply_panel;
#endif
  return kernels;
}

}  // namespace
}  // namespace lamina::int16::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::int16::Kernels lamina::int16::make_kernels(cpu::Isa isa) {
  return LAMINA_FOR_ISA(isa, kernels_with)(cpu::has_vnni(isa));
}
#endif
