// Windows that slide over each channel by itself: depthwise convolution and pooling.

#include "backends/cpu/kernels/window.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/window.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"
#include "backends/cpu/taps.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Outputs that are summed side by side, sharing their weights and most of their inputs.
constexpr int kRun = 8;

/// Adds one row of the window to a run of sums, loading each input once.
template <int kKernel, int kStride>
class SlidingRow {
 public:
  static constexpr int kSpan = (kRun - 1) * kStride + kKernel;

  HWY_INLINE SlidingRow(const WindowAxis& width, int64_t first, int64_t input_stride)
      : start_(width.position(first, 0) * input_stride), input_stride_(input_stride) {
    const int64_t x = width.position(first, 0);
    const int64_t begin = std::clamp<int64_t>(-x, 0, kSpan);
    const int64_t end = std::clamp<int64_t>(width.input - x, 0, kSpan);
    inside_ = (1U << end) - (1U << begin);
  }

  template <class Access>
  HWY_INLINE void add(const float* line, const float* weights, Access access,
                      Vector (&sums)[kRun]) const {
    Vector taps[kKernel];
    LAMINA_UNROLL
    for (int tap = 0; tap < kKernel; ++tap) {
      taps[tap] = Whole().load(weights + tap * kLanes);
    }
    int64_t offset = start_;
    LAMINA_UNROLL
    for (int x = 0; x < kSpan; ++x, offset += input_stride_) {
      if (HWY_UNLIKELY((inside_ & (1U << x)) == 0)) {
        continue;
      }
      const Vector value = access.load(line + offset);
      LAMINA_UNROLL
      for (int tap = 0; tap < kKernel; ++tap) {
        const int output = (x - tap) / kStride;
        if (x >= tap && (x - tap) % kStride == 0 && output < kRun) {
          sums[output] = hn::MulAdd(value, taps[tap], sums[output]);
        }
      }
    }
  }

 private:
  int64_t start_;
  int64_t input_stride_;
  /// A bit for each input of the span that is not padding.
  unsigned inside_;
};

/// The same for any kernel, stride and dilation.
class AnyRow {
 public:
  HWY_INLINE AnyRow(const WindowAxis& width, int64_t first, int64_t input_stride)
      : width_(width), first_(first), input_stride_(input_stride) {}

  template <class Access>
  HWY_INLINE void add(const float* line, const float* weights, Access access,
                      Vector (&sums)[kRun]) const {
    for (int64_t tap = 0; tap < width_.kernel; ++tap) {
      const Vector weight = Whole().load(weights + tap * kLanes);
      int64_t x = width_.position(first_, tap);
      LAMINA_UNROLL
      for (int output = 0; output < kRun; ++output, x += width_.stride) {
        if (static_cast<uint64_t>(x) < static_cast<uint64_t>(width_.input)) {
          sums[output] = hn::MulAdd(access.load(line + x * input_stride_), weight, sums[output]);
        }
      }
    }
  }

 private:
  WindowAxis width_;
  int64_t first_;
  int64_t input_stride_;
};

/// The same for a long kernel without stride or dilation, a few taps at a time.
class LongRow {
 public:
  static constexpr int kTaps = 6;

  HWY_INLINE LongRow(const WindowAxis& width, int64_t first, int64_t input_stride)
      : width_(width), first_(first), input_stride_(input_stride) {}

  template <class Access>
  HWY_INLINE void add(const float* line, const float* weights, Access access,
                      Vector (&sums)[kRun]) const {
    WindowAxis rest = width_;
    for (; rest.kernel >= kTaps; rest.kernel -= kTaps, rest.pad_begin -= kTaps) {
      SlidingRow<kTaps, 1>(rest, first_, input_stride_).add(line, weights, access, sums);
      weights += kTaps * kLanes;
    }
    AnyRow(rest, first_, input_stride_).add(line, weights, access, sums);
  }

 private:
  WindowAxis width_;
  int64_t first_;
  int64_t input_stride_;
};

/// The inputs begin `offset` floats into each of the lines.
template <class Row>
void convolve_line(const WindowLine& given, int64_t offset, const float* weights,
                   const Finish& given_finish) {
  const WindowLine line = given;  // Copies that no store can alias.
  const Finish line_finish = given_finish;
  const int64_t row_weights = line.width.kernel * kLanes;
  for (int64_t done = 0; done < line.count; done += kRun) {
    const Row window_row(line.width, line.first + done, line.input_stride);
    const int64_t count = line.count - done;
    for_each_vector(line.channels, [&](int64_t channel, auto access) LAMINA_LAMBDA {
      Vector sums[kRun];
      LAMINA_UNROLL
      for (Vector& sum : sums) {
        sum = zero();
      }
      // The lines are read across their grain, which defeats the processor's own prefetching.
      for (int64_t row = line.line_count - line.new_lines; row < line.line_count; ++row) {
        const int64_t ahead = line.width.position(line.first + done + kRun, 0) * line.input_stride;
        const int64_t share = kRun * line.width.stride;
        for (int64_t x = 0; line.lines[row] != nullptr && x < share * kLanes; x += kLineFloats) {
          __builtin_prefetch(line.lines[row] + ahead + channel * share + x);
        }
      }
      const float* taps = weights + channel * line.line_count * line.width.kernel;
      for (int64_t row = 0; row < line.line_count; ++row) {
        if (line.lines[row] != nullptr) {
          window_row.add(line.lines[row] + offset + channel, taps + row * row_weights, access,
                         sums);
        }
      }
      const ColumnFinish finish(line_finish, channel, access);
      float* output = line.output + done * line.output_stride + channel;
      LAMINA_UNROLL
      for (int index = 0; index < kRun; ++index) {
        if (index < count) {
          access.store(finish(sums[index], done + index), output + index * line.output_stride);
        }
      }
    });
  }
}

void convolve_by_kind(const WindowLine& line, int64_t offset, const float* weights,
                      const Finish& finish) {
  const auto is = [&](int64_t kernel, int64_t stride) {
    return line.width.kernel == kernel && line.width.stride == stride && line.width.dilation == 1;
  };
  const bool is_long = line.width.kernel >= LongRow::kTaps && is(line.width.kernel, 1);
  const auto kernel = is(3, 1)   ? convolve_line<SlidingRow<3, 1>>
                      : is(3, 2) ? convolve_line<SlidingRow<3, 2>>
                      : is(5, 1) ? convolve_line<SlidingRow<5, 1>>
                      : is(5, 2) ? convolve_line<SlidingRow<5, 2>>
                      : is(7, 1) ? convolve_line<SlidingRow<7, 1>>
                      : is_long  ? convolve_line<LongRow>
                                 : convolve_line<AnyRow>;
  kernel(line, offset, weights, finish);
}

/// Outputs that are a dilation apart share their inputs, as those of a plain window do.
void depthwise(const WindowLine& line, const float* weights, const Finish& finish) {
  const int64_t dilation = line.width.dilation;
  if (dilation == 1 || line.width.stride != 1 || line.count < dilation * kRun * 3 / 4) {
    convolve_by_kind(line, 0, weights, finish);
    return;
  }
  WindowLine comb = line;
  comb.input_stride *= dilation;
  comb.output_stride *= dilation;
  comb.first = 0;
  comb.new_lines = 0;
  for (int64_t phase = 0; phase < dilation; ++phase) {
    const int64_t start = line.width.position(line.first + phase, 0);
    const int64_t skipped = (start % dilation + dilation) % dilation;
    comb.count = divide_up(line.count - phase, dilation);
    comb.width = {.input = divide_up(line.width.input - skipped, dilation),
                  .output = comb.count,
                  .kernel = line.width.kernel,
                  .pad_begin = (skipped - start) / dilation};
    comb.output = line.output + phase * line.output_stride;
    Finish comb_finish = finish.at(phase, 0);
    comb_finish.residual_stride *= dilation;
    convolve_by_kind(comb, skipped * line.input_stride, weights, comb_finish);
  }
}

/// `combine` folds each window from `start`, and `scale(x, taps)` multiplies the result.
template <class Combine, class Scale>
HWY_INLINE void pool_line(const WindowLine& line, float start, const Combine& combine,
                          const Scale& scale) {
  constexpr int kAbreast = 4;
  const int64_t step = line.width.dilation * line.input_stride;
  for (int64_t done = 0; done < line.count; ++done) {
    const int64_t x = line.first + done;
    const TapRange taps = taps_within(line.width, x, 0, line.width.input);
    const int64_t first_offset = line.width.position(x, taps.begin) * line.input_stride;
    const Vector factor = splat(scale(x, taps.count()));
    float* output = line.output + done * line.output_stride;
    const auto fold = [&](int64_t channel, auto access, auto vectors) LAMINA_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value;
      Vector totals[kVectors];
      LAMINA_UNROLL
      for (Vector& total : totals) {
        total = splat(start);
      }
      for (int64_t row = 0; row < line.line_count; ++row) {
        const float* input = line.lines[row];
        for (int64_t tap = 0; input != nullptr && tap < taps.count(); ++tap) {
          const float* pixel = input + first_offset + tap * step + channel;
          LAMINA_UNROLL
          for (int index = 0; index < kVectors; ++index) {
            totals[index] = combine(totals[index], access.load(pixel + index * kLanes));
          }
        }
      }
      LAMINA_UNROLL
      for (int index = 0; index < kVectors; ++index) {
        access.store(totals[index] * factor, output + channel + index * kLanes);
      }
    };
    int64_t channel = 0;
    for (; channel + kAbreast * kLanes <= line.channels; channel += kAbreast * kLanes) {
      fold(channel, Whole(), std::integral_constant<int, kAbreast>());
    }
    for_each_vector(line.channels - channel, [&](int64_t offset, auto access) LAMINA_LAMBDA {
      fold(channel + offset, access, std::integral_constant<int, 1>());
    });
  }
}

void max_pool(const WindowLine& line) {
  pool_line(
      WindowLine(line), -kInfinity, [](Vector a, Vector b) LAMINA_LAMBDA { return maximum(a, b); },
      [](int64_t /*x*/, int64_t /*taps*/) { return 1.F; });
}

/// The first of equal maxima wins, as does the first NaN.
void max_pool_with_indices(const WindowLine& given, const WindowIndices& given_indices) {
  const WindowLine line = given;  // Copies that no store can alias.
  const WindowIndices indices = given_indices;
  const hn::RebindToSigned<Tag> integers;
  for_each_vector(line.channels, [&](int64_t channel, auto access) LAMINA_LAMBDA {
    const int64_t lanes = std::min(kLanes, line.channels - channel);
    for (int64_t done = 0; done < line.count; ++done) {
      const TapRange taps = taps_within(line.width, line.first + done, 0, line.width.input);
      Vector best = splat(-kInfinity);
      auto best_cell = hn::Set(integers, -1);
      bool is_empty = true;
      for (int64_t row = 0, z = 0, y = 0; row < line.line_count; ++row) {
        const int64_t first_cell = indices.first_cell + z * indices.steps[0] + y * indices.steps[1];
        for (int64_t tap = taps.begin; line.lines[row] != nullptr && tap < taps.end; ++tap) {
          const int64_t x = line.width.position(line.first + done, tap);
          const Vector value = access.load(line.lines[row] + x * line.input_stride + channel);
          const auto cell =
              hn::Set(integers, static_cast<int32_t>(first_cell + x * indices.steps[2]));
          const auto stays = hn::Or(value <= best, hn::IsNaN(best));
          best = hn::IfThenElse(stays, best, value);
          best_cell =
              is_empty ? cell : hn::IfThenElse(hn::RebindMask(integers, stays), best_cell, cell);
          is_empty = false;
        }
        y = y + 1 < indices.height_taps ? y + 1 : 0;
        z += y == 0 ? 1 : 0;
      }
      access.store(best, line.output + done * line.output_stride + channel);
      HWY_ALIGN int32_t cells[kLanes];
      hn::Store(best_cell, integers, cells);
      const int64_t plane_cells = is_empty ? 0 : indices.plane_cells;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        indices.output[done * indices.pixel_stride + (channel + lane) * indices.channel_stride] =
            (indices.first_plane + channel + lane) * plane_cells + cells[lane];
      }
    }
  });
}

void average_pool(const WindowLine& line, int64_t rows, bool count_padding) {
  const auto scale = [&](int64_t x, int64_t taps) {
    const int64_t divisor = rows * (count_padding ? padded_taps(line.width, x) : taps);
    return divisor > 0 ? 1 / static_cast<float>(divisor) : 0.F;
  };
  pool_line(WindowLine(line), 0, [](Vector a, Vector b) LAMINA_LAMBDA { return a + b; }, scale);
}

void install(Kernels& kernels) {
  kernels.depthwise = depthwise;
  kernels.max_pool = max_pool;
  kernels.average_pool = average_pool;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_window_kernels(Isa isa, Kernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}

lamina::cpu::IndexedMaxPool lamina::cpu::indexed_max_pool(Isa isa) {
  return LAMINA_FOR_ISA(isa, max_pool_with_indices);
}
#endif
