// The points are zero, pairs p and -p, and infinity, in that order. A pair shares its even and its
// odd part. All coefficients follow from the points at compile time.

#include "backends/cpu/kernels/toom_cook.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/toom_cook.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

template <int kN>
struct Points {
  static constexpr int kPairs = kN / 2 - 1;

  /// Of the sets that were tried, these gave the least relative error: 8e-7 and 5e-6.
  static constexpr std::array<double, 5> kPositive = kN == kFewPoints
                                                         ? std::array<double, 5>{1, 2, 0.5}
                                                         : std::array{1.0, 2.5, 0.375, 0.6875, 1.5};

  constexpr Points() {
    for (int pair = 0; pair <= kPairs; ++pair) {
      const double point = pair < kPairs ? kPositive[pair] : 0;
      double coefficients[kPairs + 1] = {1};
      double value = pair < kPairs ? 2 * point * point : 1;
      for (int other = 0; other < kPairs; ++other) {
        const double square = kPositive[other] * kPositive[other];
        for (int power = kPairs; other != pair && power >= 0; --power) {
          coefficients[power] =
              (power > 0 ? coefficients[power - 1] : 0) - square * coefficients[power];
        }
        value *= other != pair ? point * point - square : 1;
      }
      for (int power = 0; power <= kPairs; ++power) {
        others[pair][power] = static_cast<float>(coefficients[power]);
      }
      scales[pair] = static_cast<float>(1 / value);
      double raised = 1;
      for (int power = 0; power < kN; ++power, raised *= point) {
        powers[pair][power] = static_cast<float>(raised);
      }
    }
  }

  // The last entry of each is for the point zero.

  /// The product of x^2 - q^2 over the other pairs q, by powers of x^2.
  float others[kPairs + 1][kPairs + 1] = {};
  /// One over the product of the point's distances from all the others.
  float scales[kPairs + 1] = {};
  float powers[kPairs + 1][kN] = {};
};

template <int kN>
constexpr Points<kN> kPoints;

template <int kN>
void weights(const float* from, int64_t taps, int64_t count, float* to, int64_t position_stride) {
  constexpr int kPairs = Points<kN>::kPairs;
  for (const float* end = from + count; from != end; from += kLanes, to += kLanes) {
    Whole().store(Whole().load(from) * splat(kPoints<kN>.scales[kPairs]), to);
    for (int pair = 0; pair < kPairs; ++pair) {
      Vector parts[2] = {zero(), zero()};
      for (int64_t tap = 0; tap < taps; ++tap) {
        parts[tap % 2] = hn::MulAdd(Whole().load(from + tap * count),
                                    splat(kPoints<kN>.powers[pair][tap]), parts[tap % 2]);
      }
      const Vector scale = splat(kPoints<kN>.scales[pair]);
      Whole().store((parts[0] + parts[1]) * scale, to + (2 * pair + 1) * position_stride);
      Whole().store((parts[0] - parts[1]) * scale, to + (2 * pair + 2) * position_stride);
    }
    Whole().store(Whole().load(from + (taps - 1) * count), to + (kN - 1) * position_stride);
  }
}

/// Every other value from `first` on, by the coefficients of a polynomial whose highest is one.
template <int kDegree>
HWY_INLINE Vector alternate_sum(const float* coefficients, const Vector* first) {
  Vector sum = first[2 * kDegree];
  LAMINA_UNROLL
  for (int power = 0; power < kDegree; ++power) {
    sum = hn::MulAdd(splat(coefficients[power]), first[2 * power], sum);
  }
  return sum;
}

template <int kN>
void input(const float* const* pixels, int64_t channels, float slope, float* to,
           int64_t position_stride) {
  constexpr int kPairs = Points<kN>::kPairs;
  const bool leaks = slope < 1;
  for_each_vector(channels, [&](int64_t channel, auto access) LAMINA_LAMBDA {
    Vector d[kN];
    LAMINA_UNROLL
    for (int index = 0; index < kN; ++index) {
      d[index] = access.load(pixels[index] + channel);
    }
    if (leaks) {
      LAMINA_UNROLL
      for (Vector& value : d) {
        value = at_least(value, value * splat(slope));
      }
    }
    float* next = to + channel;
    Whole().store(alternate_sum<kPairs>(kPoints<kN>.others[kPairs], d), next);
    Whole().store(alternate_sum<kPairs>(kPoints<kN>.others[kPairs], d + 1),
                  next + (kN - 1) * position_stride);
    LAMINA_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const Vector even = alternate_sum<kPairs - 1>(kPoints<kN>.others[pair], d + 2);
      const Vector odd = alternate_sum<kPairs - 1>(kPoints<kN>.others[pair], d + 1);
      const Vector point = splat(kPoints<kN>.powers[pair][1]);
      Whole().store(pair == 0 ? even + odd : hn::MulAdd(point, odd, even), next += position_stride);
      Whole().store(pair == 0 ? even - odd : hn::NegMulAdd(point, odd, even),
                    next += position_stride);
    }
  });
}

/// Output j is the sum over the points p of p^j times that point's product.
template <int kN>
void output(const LineTile& given) {
  constexpr int kPairs = Points<kN>::kPairs;
  const LineTile tile = given;  // A copy that no store can alias.
  for_each_vector(tile.columns, [&](int64_t channel, auto access) LAMINA_LAMBDA {
    const ColumnFinish finish(tile.finish, channel, access);
    const float* next = tile.products + channel;
    Vector parts[kPairs][2];
    LAMINA_UNROLL
    for (auto& part : parts) {
      const Vector positive = Whole().load(next += tile.position_stride);
      const Vector negative = Whole().load(next += tile.position_stride);
      part[0] = positive + negative;
      part[1] = positive - negative;
    }
    int64_t pixel = 0;
    LAMINA_UNROLL
    for (int j = 0; j < kN - 1; ++j) {
      if (j >= tile.end) {
        break;
      }
      if (j == 0 && tile.begin > 0) {
        continue;
      }
      Vector sum = j == 0 ? parts[0][0] + Whole().load(tile.products + channel) : parts[0][j % 2];
      LAMINA_UNROLL
      for (int pair = 1; pair < kPairs; ++pair) {
        sum = hn::MulAdd(splat(kPoints<kN>.powers[pair][j]), parts[pair][j % 2], sum);
      }
      if (j == tile.size - 1) {
        sum += Whole().load(next + tile.position_stride);
      }
      float* to = tile.output + pixel * tile.output_stride + channel;
      __builtin_prefetch(to + tile.ahead, 0, 2);
      access.store(finish(sum, pixel), to);
      pixel += tile.pixel_step;
    }
  });
}

ToomCookKernels table(int64_t points) {
  return points == kFewPoints
             ? ToomCookKernels{weights<kFewPoints>, input<kFewPoints>, output<kFewPoints>}
             : ToomCookKernels{weights<kManyPoints>, input<kManyPoints>, output<kManyPoints>};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::ToomCookKernels lamina::cpu::toom_cook_kernels(Isa isa, int64_t points) {
  return LAMINA_FOR_ISA(isa, table)(points);
}
#endif
