// Windows that slide over each channel of an image of bytes.

#include "backends/cpu/kernels/quantized.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/quantized_window.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Interleaving works within 128 bits, which is cheap to undo for two such parts and no more.
using WordTag = hn::CappedTag<int16_t, QuantizedKernels::kDepthwiseBlock>;
constexpr int64_t kWords = hn::MaxLanes(WordTag());

/// `kWords` channels of `kPixels` outputs. `weights` points at the first of those channels.
template <class Byte, int kPixels>
HWY_INLINE void depthwise_tile(const ByteWindow& window, int64_t offset, const int32_t* weights,
                               int32_t zero, int32_t* to, int64_t stride) {
  const WordTag words;
  const hn::Repartition<int32_t, WordTag> tag;
  using V = hn::Vec<decltype(tag)>;
  const auto swap_parts = [&](V& low, V& high) LAMINA_LAMBDA {
    if constexpr (kWords > 8) {
      const V lows = hn::ConcatLowerLower(tag, high, low);
      high = hn::ConcatUpperUpper(tag, high, low);
      low = lows;
    }
  };
  const auto load_tap = [&](int64_t tap, hn::Vec<WordTag>* values) LAMINA_LAMBDA {
    const uint8_t* from = tap < window.tap_count ? window.taps[tap] : nullptr;
    if (from == nullptr) {
      LAMINA_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        values[p] = hn::Set(words, static_cast<int16_t>(zero));
      }
      return;
    }
    LAMINA_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const auto* bytes = reinterpret_cast<const Byte*>(from + offset + p * window.step);
      values[p] = hn::PromoteTo(words, hn::LoadU(hn::Rebind<Byte, WordTag>(), bytes));
    }
  };
  V low_weights;
  V high_weights;
  const auto next_weights = [&]() LAMINA_LAMBDA {
    low_weights = hn::Load(tag, weights);
    high_weights = hn::Load(tag, weights + kWords / 2);
    swap_parts(low_weights, high_weights);
    weights += QuantizedKernels::kDepthwiseBlock;
  };
  next_weights();
  V low[kPixels];
  V high[kPixels];
  LAMINA_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    low[p] = low_weights * hn::Set(tag, -zero);
    high[p] = high_weights * hn::Set(tag, -zero);
  }
  for (int64_t tap = 0; tap < window.tap_count; tap += 2) {
    hn::Vec<WordTag> first[kPixels];
    hn::Vec<WordTag> second[kPixels];
    load_tap(tap, first);
    load_tap(tap + 1, second);
    next_weights();
    LAMINA_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const V lower = hn::BitCast(tag, hn::InterleaveLower(words, first[p], second[p]));
      const V upper = hn::BitCast(tag, hn::InterleaveUpper(words, first[p], second[p]));
      low[p] = accumulate(low[p], dot_pairs(lower, low_weights));
      high[p] = accumulate(high[p], dot_pairs(upper, high_weights));
    }
  }
  LAMINA_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    swap_parts(low[p], high[p]);
    hn::StoreU(low[p], tag, to + p * stride);
    hn::StoreU(high[p], tag, to + p * stride + kWords / 2);
  }
}

template <class Byte>
void depthwise_of(const ByteWindow window, const int32_t* weights, int32_t zero, int32_t* sums,
                  int64_t stride) {
  constexpr int64_t kBlock = QuantizedKernels::kDepthwiseBlock;
  constexpr int kPixels = 3;
  const int64_t block_size = kBlock * (1 + divide_up(window.tap_count, 2));
  for (int64_t start = 0; start < window.channels; start += kBlock, weights += block_size) {
    for (int64_t part = 0; part < kBlock; part += kWords) {
      const int64_t channel = std::min(start, window.channels - kBlock) + part;
      int64_t pixel = 0;
      for (; pixel + kPixels <= window.count; pixel += kPixels) {
        depthwise_tile<Byte, kPixels>(window, pixel * window.step + channel, weights + part, zero,
                                      sums + pixel * stride + channel, stride);
      }
      for (; pixel < window.count; ++pixel) {
        depthwise_tile<Byte, 1>(window, pixel * window.step + channel, weights + part, zero,
                                sums + pixel * stride + channel, stride);
      }
    }
  }
}

void depthwise(const ByteWindow& window, const int32_t* weights, int32_t zero, int32_t* sums,
               int64_t stride) {
  (window.is_signed ? depthwise_of<int8_t> : depthwise_of<uint8_t>)(window, weights, zero, sums,
                                                                    stride);
}

template <size_t kBytes = 4 * kLanes>
void max_pool(const ByteWindow& given, uint8_t* to, int64_t stride) {
  const ByteWindow window = given;
  if constexpr (kBytes > 1) {
    if (window.channels < static_cast<int64_t>(kBytes)) {
      max_pool<kBytes / 2>(window, to, stride);
      return;
    }
  }
  const hn::CappedTag<uint8_t, kBytes> tag;
  // With their top bits flipped, signed bytes compare as unsigned ones.
  const auto flips = hn::Set(tag, window.is_signed ? 0x80 : 0);
  for (int64_t pixel = 0; pixel < window.count; ++pixel) {
    for (int64_t start = 0; start < window.channels; start += kBytes) {
      const int64_t channel = std::min<int64_t>(start, window.channels - kBytes);
      auto most = hn::Zero(tag);
      for (int64_t tap = 0; tap < window.tap_count; ++tap) {
        if (const uint8_t* from = window.taps[tap]) {
          most =
              hn::Max(most, hn::Xor(hn::LoadU(tag, from + pixel * window.step + channel), flips));
        }
      }
      hn::StoreU(hn::Xor(most, flips), tag, to + pixel * stride + channel);
    }
  }
}

template <class Byte>
void winograd_input_of(const ByteWindow window, int32_t zero, int16_t* to, int64_t stride,
                       int64_t position_stride) {
  const WordTag tag;
  using V = hn::Vec<WordTag>;
  const V zeros = hn::Set(tag, static_cast<int16_t>(zero));
  const auto transform = [](V& a, V& b, V& c, V& d) LAMINA_LAMBDA {
    const V difference = c - b;
    a -= c;
    d = b - d;
    b += c;
    c = difference;
  };
  for (int64_t tile = 0; tile < window.count; ++tile) {
    for (int64_t start = 0; start < window.channels; start += kWords) {
      const int64_t channel = std::min(start, window.channels - kWords);
      const int64_t offset = tile * window.step + channel;
      V values[4][4];
      LAMINA_UNROLL
      for (int y = 0; y < 4; ++y) {
        LAMINA_UNROLL
        for (int x = 0; x < 4; ++x) {
          const auto* from = reinterpret_cast<const Byte*>(window.taps[4 * y + x]);
          values[y][x] =
              from != nullptr
                  ? hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Byte, WordTag>(), from + offset))
                  : zeros;
        }
        transform(values[y][0], values[y][1], values[y][2], values[y][3]);
        // The zero point cancels in the differences, and is twice in the sum.
        values[y][1] -= zeros + zeros;
      }
      LAMINA_UNROLL
      for (int x = 0; x < 4; ++x) {
        transform(values[0][x], values[1][x], values[2][x], values[3][x]);
        LAMINA_UNROLL
        for (int y = 0; y < 4; ++y) {
          hn::StoreU(values[y][x], tag,
                     to + (4 * y + x) * position_stride + tile * stride + channel);
        }
      }
    }
  }
}

void winograd_input(const ByteWindow& window, int32_t zero, int16_t* to, int64_t stride,
                    int64_t position_stride) {
  (window.is_signed ? winograd_input_of<int8_t>
                    : winograd_input_of<uint8_t>)(window, zero, to, stride, position_stride);
}

void winograd_output(const Sums& sums, int64_t position_stride, int32_t* upper, int32_t* lower) {
  const auto [data, stride, rows, columns] = sums;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int32_t* from = data + row * stride + column;
      SumVector lines[2][4];
      LAMINA_UNROLL
      for (int x = 0; x < 4; ++x) {
        const SumVector b = hn::Load(kSumTag, from + (4 + x) * position_stride);
        const SumVector c = hn::Load(kSumTag, from + (8 + x) * position_stride);
        lines[0][x] = hn::Load(kSumTag, from + x * position_stride) + b + c;
        lines[1][x] = b - c - hn::Load(kSumTag, from + (12 + x) * position_stride);
      }
      LAMINA_UNROLL
      for (int y = 0; y < 2; ++y) {
        const auto& line = lines[y];
        int32_t* to = (y == 0 ? upper : lower) + 2 * row * stride + column;
        hn::Store(hn::ShiftRight<2>(line[0] + line[1] + line[2]), kSumTag, to);
        hn::Store(hn::ShiftRight<2>(line[1] - line[2] - line[3]), kSumTag, to + stride);
      }
    }
  }
}

void winograd_weights(const int16_t* taps, int64_t count, int16_t* to, int64_t position_stride) {
  constexpr hn::Repartition<int16_t, Tag> kWeightTag;
  using Weights = hn::Vec<decltype(kWeightTag)>;
  const auto transform = [](Weights a, Weights b, Weights c) LAMINA_LAMBDA {
    return std::array{a + a, a + c + b, a + c - b, c + c};
  };
  for (int64_t at = 0; at < count; at += 2 * kLanes) {
    const auto line = [&](int64_t y) LAMINA_LAMBDA {
      const int16_t* from = taps + 3 * y * count + at;
      return transform(hn::LoadU(kWeightTag, from), hn::LoadU(kWeightTag, from + count),
                       hn::LoadU(kWeightTag, from + 2 * count));
    };
    const std::array lines = {line(0), line(1), line(2)};
    for (int x = 0; x < 4; ++x) {
      const std::array down = transform(lines[0][x], lines[1][x], lines[2][x]);
      for (int y = 0; y < 4; ++y) {
        hn::StoreU(down[y], kWeightTag, to + (4 * y + x) * position_stride + at);
      }
    }
  }
}

void install(QuantizedKernels& kernels) {
  kernels.winograd_weights = winograd_weights;
  kernels.depthwise = depthwise;
  kernels.max_pool = max_pool<>;
  kernels.winograd_input = winograd_input;
  kernels.winograd_output = winograd_output;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_quantized_windows(Isa isa, QuantizedKernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
