// Exact sums of products of bytes.

#include <cstring>

#include "backends/cpu/kernels/quantized.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/quantized_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;

/// What the registers have room for, beside the weights and the temporaries of a step.
constexpr int tile_rows(Dot dot) {
  if (dot == Dot::octets) {
    return 4;
  }
  return dot == Dot::quads || (dot == Dot::pairs && kRegisters == 32) ? 5 : 6;
}

HWY_INLINE SumVector four_bytes(const uint8_t* from) {
  int32_t bytes = 0;
  std::memcpy(&bytes, from, sizeof(bytes));
  return hn::Set(kSumTag, bytes);
}

template <Dot kDot, int kRows, int kVectors>
class Tile {
 public:
  static constexpr int64_t kWidth = kVectors * kLanes;

  HWY_INLINE Tile(const ByteProduct& product, int64_t row)
      : inputs_(product.inputs + row * product.input_stride),
        stride_(product.input_stride),
        weights_(reinterpret_cast<const int32_t*>(product.panel.weights)) {
    LAMINA_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const SumVector start = weight(v) * hn::Set(kSumTag, -product.zero);
      LAMINA_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums_[r][v] = start;
      }
    }
    weights_ += kWidth;
  }

  HWY_INLINE void step(int64_t offset) {
    SumVector weights[kVectors];
    LAMINA_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = weight(v);
    }
    LAMINA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const SumVector input = four_bytes(inputs_ + r * stride_ + offset);
      LAMINA_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums_[r][v] = add_dot(sums_[r][v], input, weights[v]);
      }
    }
    weights_ += kWidth;
  }

#ifdef LAMINA_X86
  HWY_INLINE void two_steps(int64_t offset) {
    LAMINA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const SumVector first = four_bytes(inputs_ + r * stride_ + offset);
      const SumVector second = four_bytes(inputs_ + r * stride_ + offset + 4);
      LAMINA_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const SumVector halves =
            add_halves(dot_bytes(first, weight(v)), dot_bytes(second, weight(kVectors + v)));
        sums_[r][v] = add_widened(sums_[r][v], halves);
      }
    }
    weights_ += 2 * kWidth;
  }
#endif

  HWY_INLINE void store(int32_t* to, int64_t stride) const {
    LAMINA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      LAMINA_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(sums_[r][v], kSumTag, to + r * stride + v * kLanes);
      }
    }
  }

 private:
  HWY_INLINE SumVector weight(int vector) const {
    return hn::Load(kSumTag, weights_ + vector * kLanes);
  }

  static HWY_INLINE SumVector add_widened(SumVector sum, SumVector halves) {
    return accumulate(sum, dot_pairs(halves, hn::Set(kSumTag, 0x10001)));
  }

  static HWY_INLINE SumVector add_dot(SumVector sum, SumVector inputs, SumVector weights) {
#ifdef LAMINA_X86
    if constexpr (kDot == Dot::vnni) {
      return add_dot_vnni(sum, inputs, weights);
    } else if constexpr (kDot != Dot::pairs) {
      return add_widened(sum, dot_bytes(inputs, weights));
    }
#endif
    return accumulate(sum, dot_pairs(inputs, weights));
  }

  const uint8_t* inputs_;
  int64_t stride_;
  const int32_t* weights_;
  SumVector sums_[kRows][kVectors];
};

template <Dot kDot, int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const ByteProduct& product, int64_t row) {
  const BytePanel& panel = product.panel;
  const int64_t end = 4 * panel.steps;
  for (; row + kRows <= product.sums.rows; row += kRows) {
    Tile<kDot, kRows, kVectors> tile(product, row);
    for (int64_t offset = 0; offset < end; offset += kDot == Dot::octets ? 8 : 4) {
      if constexpr (kDot == Dot::octets) {
        tile.two_steps(offset);
      } else {
        tile.step(offset);
      }
    }
    if constexpr (kDot == Dot::quads || kDot == Dot::octets) {
      for (int64_t spill = 0; spill < panel.spill_count; ++spill) {
        tile.step(panel.spills[spill]);
      }
    }
    tile.store(product.sums.data + row * product.sums.stride, product.sums.stride);
  }
  if constexpr (kRows > 1) {
    if (row < product.sums.rows) {
      multiply_rows<kDot, (kRows + 1) / 2, kVectors>(product, row);
    }
  }
}

template <Dot kDot, int kVectors = kPanelVectors>
void multiply(const ByteProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.sums.columns <= (kVectors - 1) * kLanes) {
      multiply<kDot, kVectors - 1>(product);
      return;
    }
  }
  multiply_rows<kDot, tile_rows(kDot), kVectors>(product, 0);
}

/// Takes the widest vector that fits a row. The last of a row overlaps the one before.
template <bool kWidens, size_t kBytes = (kWidens ? 2 : 4) * kLanes>
void stage_rows(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t count, uint8_t flip,
                uint8_t* to, int64_t to_stride) {
  if constexpr (kBytes > 1) {
    if (count < static_cast<int64_t>(kBytes)) {
      stage_rows<kWidens, kBytes / 2>(from, from_stride, rows, count, flip, to, to_stride);
      return;
    }
  }
  const hn::CappedTag<uint8_t, kBytes> tag;
  const auto flips = hn::Set(tag, flip);
  const int64_t last = count - static_cast<int64_t>(kBytes);
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    const auto copy = [&](int64_t at) LAMINA_LAMBDA {
      const auto bytes = from != nullptr ? hn::Xor(hn::LoadU(tag, from + at), flips) : flips;
      if constexpr (kWidens) {
        const hn::Rebind<uint16_t, decltype(tag)> wide;
        hn::StoreU(hn::PromoteTo(wide, bytes), wide, reinterpret_cast<uint16_t*>(to) + at);
      } else {
        hn::StoreU(bytes, tag, to + at);
      }
    };
    for (int64_t at = 0; at < last; at += kBytes) {
      copy(at);
    }
    copy(last);
  }
}

void stage(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t count, uint8_t flip,
           bool widens, uint8_t* to, int64_t to_stride) {
  (widens ? stage_rows<true> : stage_rows<false>)(from, from_stride, rows, count, flip, to,
                                                  to_stride);
}

uint32_t sum_bytes(const uint8_t* from, int64_t count) {
  const hn::CappedTag<uint8_t, 16> tag;
  const hn::Repartition<uint64_t, decltype(tag)> wide;
  auto sums = hn::Zero(wide);
  int64_t at = 0;
  for (; at + 16 <= count; at += 16) {
    sums += hn::SumsOf8(hn::LoadU(tag, from + at));
  }
  auto sum = static_cast<uint32_t>(hn::GetLane(hn::SumOfLanes(wide, sums)));
  for (; at < count; ++at) {
    sum += from[at];
  }
  return sum;
}

void subtract_outer(const Sums& sums, const int32_t* rows, const int32_t* columns) {
  const auto [data, stride, height, width] = sums;
  for (int64_t row = 0; row < height; ++row) {
    const SumVector factor = hn::Set(kSumTag, rows[row]);
    for (int64_t column = 0; column < width; column += kLanes) {
      int32_t* at = data + row * stride + column;
      hn::StoreU(hn::LoadU(kSumTag, at) - factor * hn::LoadU(kSumTag, columns + column), kSumTag,
                 at);
    }
  }
}

/// Inputs are at most 255, and 255 times 128 fits 16 bits, so the weights of either sign that meet
/// in one sum may add up to that.
bool take_safe(int8_t* left, int64_t steps, int64_t row_bytes, int8_t* safe) {
  constexpr hn::Repartition<int8_t, Tag> kByteTag;
  constexpr hn::Repartition<int16_t, Tag> kPairTag;
  const auto none = hn::Zero(kPairTag);
  auto any = hn::Zero(kByteTag);
  for (int64_t first = 0; first < row_bytes; first += 4 * kLanes) {
    auto low = hn::Set(kPairTag, -128);
    auto high = hn::Set(kPairTag, 128);
    const auto fit = [&](auto weights) LAMINA_LAMBDA {
      const auto part = hn::Min(hn::Max(weights, low), high);
      low -= hn::Min(part, none);
      high -= hn::Max(part, none);
      return part;
    };
    for (int64_t at = first; at < steps * row_bytes; at += row_bytes) {
      const auto bytes = hn::LoadU(kByteTag, left + at);
      const auto pairs = hn::BitCast(kPairTag, bytes);
      const auto even = fit(hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)));
      const auto odd = fit(hn::ShiftRight<8>(pairs));
      const auto taken =
          hn::BitCast(kByteTag, (even & hn::Set(kPairTag, 0xFF)) | hn::ShiftLeft<8>(odd));
      hn::StoreU(taken, kByteTag, safe + at);
      hn::StoreU(bytes - taken, kByteTag, left + at);
      any |= bytes - taken;
    }
  }
  return !hn::AllTrue(kByteTag, any == hn::Zero(kByteTag));
}

void install(QuantizedKernels& kernels) {
  static_assert(kPanelVectors * kLanes <= QuantizedKernels::kWidestPanel);
  kernels.take_safe = take_safe;
  kernels.panel_columns = kPanelVectors * kLanes;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  kernels.multiply = {multiply<Dot::pairs>, multiply<Dot::quads>, multiply<Dot::octets>,
                      multiply<Dot::vnni>};
#else
  kernels.multiply = {multiply<Dot::pairs>};
#endif
  kernels.stage = stage;
  kernels.sum_bytes = sum_bytes;
  kernels.subtract_outer = subtract_outer;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_quantized_products(Isa isa, QuantizedKernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
