#include "backends/cpu/kernels/planar.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/planar.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Stores those of the values that lie before `count`.
template <int kVectors>
HWY_INLINE void store_line(const Vector (&values)[kVectors], float* to, int64_t count) {
  Vector last = zero();
  LAMINA_UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    if (HWY_LIKELY(count >= (vector + 1) * kLanes)) {
      Whole().store(values[vector], to + vector * kLanes);
    } else if (count > vector * kLanes) {
      last = values[vector];
    }
  }
  if (HWY_UNLIKELY(count < kVectors * kLanes && count % kLanes != 0)) {
    Part{count % kLanes}.store(last, to + count / kLanes * kLanes);
  }
}

/// The outputs from `begin` to `end` of every channel, a register tile at a time.
template <int kChannels, int kVectors>
HWY_NOINLINE void convolve_tiles(const PlanarLine line, const PlanarFilters filters, int64_t begin,
                                 int64_t end) {
  const int64_t depth = std::ssize(line.offsets);
  for (int64_t first = 0; first < filters.channels; first += kChannels) {
    const int64_t channels = std::min<int64_t>(kChannels, filters.channels - first);
    const float* weights[kChannels];
    float biases[kChannels];
    LAMINA_UNROLL
    for (int index = 0; index < kChannels; ++index) {
      const int64_t channel = first + (index < channels ? index : 0);
      weights[index] = filters.weights + channel * depth;
      biases[index] = filters.bias != nullptr ? filters.bias[channel] : 0;
    }
    for (int64_t x = begin; x < end; x += kVectors * kLanes) {
      Vector sums[kChannels][kVectors];
      LAMINA_UNROLL
      for (int index = 0; index < kChannels * kVectors; ++index) {
        sums[index / kVectors][index % kVectors] = splat(biases[index / kVectors]);
      }
      int64_t k = 0;
      do {
        const float* input = line.input + x + line.offsets[k];
        Vector values[kVectors];
        LAMINA_UNROLL
        for (int vector = 0; vector < kVectors; ++vector) {
          values[vector] = Whole().load(input + vector * kLanes);
        }
        LAMINA_UNROLL
        for (int index = 0; index < kChannels * kVectors; ++index) {
          Vector& sum = sums[index / kVectors][index % kVectors];
          sum = hn::MulAdd(splat(weights[index / kVectors][k]), values[index % kVectors], sum);
        }
      } while (++k < depth);
      LAMINA_UNROLL
      for (int index = 0; index < kChannels; ++index) {
        if (index < channels) {
          store_line(sums[index], line.output + (first + index) * filters.output_stride + x,
                     end - x);
        }
      }
    }
  }
}

/// Wide tiles take as much of the line as they nearly fill, and narrow ones the rest.
void convolve(const PlanarLine& line, const PlanarFilters& filters) {
  const int64_t vectors = divide_up(line.count, kLanes);
  const bool is_single = filters.channels < 3;
  const int64_t wide =
      std::min(line.count, (is_single ? (vectors + 3) / 8 * 8 : vectors / 3 * 3) * kLanes);
  if (wide > 0) {
    (is_single ? convolve_tiles<1, 8> : convolve_tiles<4, 3>)(line, filters, 0, wide);
  }
  if (wide < line.count) {
    (is_single ? convolve_tiles<1, 4> : convolve_tiles<8, 1>)(line, filters, wide, line.count);
  }
}

template <class Combine>
HWY_INLINE void fold_line(const PlanarLine line, float start, float factor,
                          const Combine& combine) {
  constexpr int kVectors = 4;
  for (int64_t x = 0; x < line.count; x += kVectors * kLanes) {
    Vector totals[kVectors];
    LAMINA_UNROLL
    for (Vector& total : totals) {
      total = splat(start);
    }
    for (const int32_t offset : line.offsets) {
      LAMINA_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        totals[vector] =
            combine(totals[vector], Whole().load(line.input + x + offset + vector * kLanes));
      }
    }
    LAMINA_UNROLL
    for (Vector& total : totals) {
      total *= splat(factor);
    }
    store_line(totals, line.output + x, line.count - x);
  }
}

void line_maximum(const PlanarLine& line) {
  fold_line(line, -kInfinity, 1, [](Vector a, Vector b) LAMINA_LAMBDA { return maximum(a, b); });
}

void scaled_sum(const PlanarLine& line, float factor) {
  fold_line(line, 0, factor, [](Vector a, Vector b) LAMINA_LAMBDA { return a + b; });
}

void gather(const float* from, int64_t row_stride, int64_t column_stride, const Block& given) {
  const Block block = given;  // A copy that no store can alias.
  // A last vector that would reach too far steps back instead.
  const int64_t last = block.columns - kLanes;
  for (int64_t row = 0; row < block.rows; ++row, from += row_stride) {
    float* to = block.data + row * block.stride;
    if (column_stride == 1 && last >= 0) {
      for (int64_t x = 0; x < last; x += kLanes) {
        Whole().store(Whole().load(from + x), to + x);
      }
      Whole().store(Whole().load(from + last), to + last);
    } else if (column_stride == 2 && last > 0) {
      for (int64_t x = 0; x < last; x += kLanes) {
        Whole().store(
            hn::ConcatEven(kTag, Whole().load(from + 2 * x + kLanes), Whole().load(from + 2 * x)),
            to + x);
      }
      const float* tail = from + 2 * last - 1;
      Whole().store(hn::ConcatOdd(kTag, Whole().load(tail + kLanes), Whole().load(tail)),
                    to + last);
    } else {
      for (int64_t x = 0; x < block.columns; ++x) {
        to[x] = from[x * column_stride];
      }
    }
  }
}

PlanarKernels table() {
  return {convolve, line_maximum, scaled_sum, gather};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::PlanarKernels lamina::cpu::planar_kernels(Isa isa) {
  return LAMINA_FOR_ISA(isa, table)();
}
#endif
