// Sums, extremes and softmax, along rows or down columns.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/fold.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Independent totals, which hide the latency of an addition.
constexpr int kAbreast = 4;

template <Fold kFold>
constexpr float kStart = kFold == Fold::maximum   ? -kInfinity
                         : kFold == Fold::minimum ? kInfinity
                                                  : 0;

template <Fold kFold>
HWY_INLINE Vector merge(Vector a, Vector b) {
  return kFold == Fold::maximum ? maximum(a, b) : kFold == Fold::minimum ? minimum(a, b) : a + b;
}

template <Fold kFold>
HWY_INLINE Vector include(Vector total, Vector value, Vector centre) {
  return kFold == Fold::squared_deviation ? hn::MulAdd(value - centre, value - centre, total)
                                          : merge<kFold>(total, value);
}

template <Fold kFold>
HWY_INLINE float merge_lanes(Vector total) {
  if constexpr (kFold == Fold::maximum || kFold == Fold::minimum) {
    if (!hn::AllFalse(kTag, hn::IsNaN(total))) {
      return std::numeric_limits<float>::quiet_NaN();
    }
  }
  return hn::GetLane(kFold == Fold::maximum   ? hn::MaxOfLanes(kTag, total)
                     : kFold == Fold::minimum ? hn::MinOfLanes(kTag, total)
                                              : hn::SumOfLanes(kTag, total));
}

/// `updated` in the lanes that the access covers, and `old` in the others.
HWY_INLINE Vector where(Whole /*access*/, Vector updated, Vector /*old*/) {
  return updated;
}

HWY_INLINE Vector where(Part access, Vector updated, Vector old) {
  return hn::IfThenElse(hn::FirstN(kTag, access.count), updated, old);
}

template <Fold kFold>
HWY_INLINE float fold_row(const float* row, int64_t count, float centre) {
  Vector totals[kAbreast];
  LAMINA_UNROLL
  for (Vector& total : totals) {
    total = splat(kStart<kFold>);
  }
  int64_t done = 0;
  for (; done + kAbreast * kLanes <= count; done += kAbreast * kLanes) {
    LAMINA_UNROLL
    for (int index = 0; index < kAbreast; ++index) {
      totals[index] =
          include<kFold>(totals[index], Whole().load(row + done + index * kLanes), splat(centre));
    }
  }
  Vector total =
      merge<kFold>(merge<kFold>(totals[0], totals[1]), merge<kFold>(totals[2], totals[3]));
  for_each_vector(count - done, [&](int64_t offset, auto access) LAMINA_LAMBDA {
    total = where(access, include<kFold>(total, access.load(row + done + offset), splat(centre)),
                  total);
  });
  return merge_lanes<kFold>(total);
}

template <Fold kFold>
void fold_rows_by(const Strip& strip, float* to) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    const float centre = kFold == Fold::squared_deviation ? to[row] : 0;
    to[row] = fold_row<kFold>(strip.data + row * strip.stride, strip.columns, centre);
  }
}

template <Fold kFold, int kVectors, class Access>
HWY_INLINE void fold_vectors(const Strip& strip, int64_t column, Access access, float* to) {
  Vector totals[kVectors];
  Vector centres[kVectors];
  LAMINA_UNROLL
  for (int index = 0; index < kVectors; ++index) {
    totals[index] = splat(kStart<kFold>);
    centres[index] =
        kFold == Fold::squared_deviation ? access.load(to + column + index * kLanes) : zero();
  }
  for (int64_t row = 0; row < strip.rows; ++row) {
    const float* from = strip.data + row * strip.stride + column;
    LAMINA_UNROLL
    for (int index = 0; index < kVectors; ++index) {
      totals[index] =
          include<kFold>(totals[index], access.load(from + index * kLanes), centres[index]);
    }
  }
  LAMINA_UNROLL
  for (int index = 0; index < kVectors; ++index) {
    access.store(totals[index], to + column + index * kLanes);
  }
}

template <Fold kFold>
void fold_columns_by(const Strip& strip, float* to) {
  int64_t done = 0;
  for (; done + kAbreast * kLanes <= strip.columns; done += kAbreast * kLanes) {
    fold_vectors<kFold, kAbreast>(strip, done, Whole(), to);
  }
  for_each_vector(strip.columns - done, [&](int64_t offset, auto access) LAMINA_LAMBDA {
    fold_vectors<kFold, 1>(strip, done + offset, access, to);
  });
}

void fold_rows(Fold fold, const Strip& strip, float* to) {
  constexpr std::array kKernels = {fold_rows_by<Fold::sum>, fold_rows_by<Fold::maximum>,
                                   fold_rows_by<Fold::minimum>,
                                   fold_rows_by<Fold::squared_deviation>};
  kKernels[static_cast<int>(fold)](strip, to);
}

void fold_columns(Fold fold, const Strip& strip, float* to) {
  constexpr std::array kKernels = {fold_columns_by<Fold::sum>, fold_columns_by<Fold::maximum>,
                                   fold_columns_by<Fold::minimum>,
                                   fold_columns_by<Fold::squared_deviation>};
  kKernels[static_cast<int>(fold)](strip, to);
}

/// The divisor of a softmax: the sum of e^x over values whose largest is zero.
class PowerSum {
 public:
  HWY_INLINE PowerSum() : ones_(zero()), rest_(zero()), excess_(zero()) {}

  /// The ones are counted apart, so that the logarithm of a sum near one keeps its digits.
  /// The rest is Kahan's sum, whose error does not grow with the count.
  HWY_INLINE void add(Vector power) {
    const auto is_one = power == splat(1);
    ones_ += hn::IfThenElseZero(is_one, power);
    const Vector corrected = hn::IfThenZeroElse(is_one, power) - excess_;
    const Vector next = rest_ + corrected;
    excess_ = (next - rest_) - corrected;
    rest_ = next;
  }

  HWY_INLINE void join_lanes() {
    ones_ = hn::SumOfLanes(kTag, ones_);
    rest_ = hn::SumOfLanes(kTag, rest_);
  }

  /// What a stored value is multiplied by, and what is then taken off it.
  HWY_INLINE Vector scale(bool logarithm) const {
    return logarithm ? splat(1) : splat(1) / (ones_ + rest_);
  }
  HWY_INLINE Vector shift(bool logarithm) const {
    return logarithm ? log1p(ones_ - splat(1) + rest_) : zero();
  }

 private:
  Vector ones_;
  Vector rest_;
  Vector excess_;
};

void softmax_rows(const Strip& strip, bool logarithm, float* to, int64_t stride) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    const float* from = strip.data + row * strip.stride;
    float* output = to + row * stride;
    const Vector top = splat(fold_row<Fold::maximum>(from, strip.columns, 0));
    PowerSum sum;
    for_each_vector(strip.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const Vector shifted = access.load(from + column) - top;
      const Vector power = exp(shifted);
      sum.add(where(access, power, zero()));
      access.store(logarithm ? shifted : power, output + column);
    });
    sum.join_lanes();
    const Vector scale = sum.scale(logarithm);
    const Vector shift = sum.shift(logarithm);
    for_each_vector(strip.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      access.store(hn::MulSub(access.load(output + column), scale, shift), output + column);
    });
  }
}

void softmax_columns(const Strip& strip, bool logarithm, float* to, int64_t stride) {
  for_each_vector(strip.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
    Vector top = splat(-kInfinity);
    for (int64_t row = 0; row < strip.rows; ++row) {
      top = maximum(top, access.load(strip.data + row * strip.stride + column));
    }
    PowerSum sum;
    for (int64_t row = 0; row < strip.rows; ++row) {
      const Vector shifted = access.load(strip.data + row * strip.stride + column) - top;
      const Vector power = exp(shifted);
      sum.add(power);
      access.store(logarithm ? shifted : power, to + row * stride + column);
    }
    const Vector scale = sum.scale(logarithm);
    const Vector shift = sum.shift(logarithm);
    for (int64_t row = 0; row < strip.rows; ++row) {
      float* output = to + row * stride + column;
      access.store(hn::MulSub(access.load(output), scale, shift), output);
    }
  });
}

void install(Kernels& kernels) {
  kernels.fold_rows = fold_rows;
  kernels.fold_columns = fold_columns;
  kernels.softmax_rows = softmax_rows;
  kernels.softmax_columns = softmax_columns;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_fold_kernels(Isa isa, Kernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
