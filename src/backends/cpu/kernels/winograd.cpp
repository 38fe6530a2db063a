// The transforms of Winograd's F(m x m, 3 x 3). Each is the same one-dimensional transform down the
// columns of a tile and then along its rows. The interpolation points are 0, 1, -1, then 2, -2 from
// m = 4, then 1/2, -1/2 for m = 6, and infinity; each pair shares its even and its odd part.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// a + k b
HWY_INLINE Vector plus(Vector a, float k, Vector b) {
  return hn::MulAdd(splat(k), b, a);
}

HWY_INLINE void pair(Vector even, Vector odd, Vector& positive, Vector& negative) {
  positive = even + odd;
  negative = even - odd;
}

template <int kM>
HWY_INLINE void transform_weights(const Vector (&g)[3], Vector (&u)[kM + 2]) {
  const auto at_points = [&](int index, float point, float scale) LAMINA_LAMBDA {
    pair(plus(g[0], point * point, g[2]) * splat(scale), g[1] * splat(point * scale), u[index],
         u[index + 1]);
  };
  u[0] = kM == 4 ? g[0] * splat(0.25F) : g[0];
  if constexpr (kM == 2) {
    at_points(1, 1, 0.5F);
  } else if constexpr (kM == 4) {
    at_points(1, 1, -1.F / 6);
    at_points(3, 2, 1.F / 24);
  } else {
    at_points(1, 1, -2.F / 9);
    at_points(3, 2, 1.F / 90);
    at_points(5, 0.5F, 32.F / 45);
  }
  u[kM + 1] = g[2];
}

template <int kM>
HWY_INLINE void transform_input(const Vector (&d)[kM + 2], Vector (&v)[kM + 2]) {
  if constexpr (kM == 2) {
    v[0] = d[0] - d[2];
    pair(d[2], d[1], v[1], v[2]);
    v[3] = d[3] - d[1];
  } else if constexpr (kM == 4) {
    const Vector even = d[4] - d[2];
    const Vector odd = d[3] - d[1];
    v[0] = plus(even, 4, d[0] - d[2]);
    pair(plus(d[4], -4, d[2]), plus(d[3], -4, d[1]), v[1], v[2]);
    v[3] = plus(even, 2, odd);
    v[4] = plus(even, -2, odd);
    v[5] = plus(d[5] - d[3], -4, odd);
  } else {
    v[0] = plus(d[0] - d[6], 5.25F, d[4] - d[2]);
    pair(plus(d[2] + d[6], -4.25F, d[4]), plus(d[1] + d[5], -4.25F, d[3]), v[1], v[2]);
    const Vector middle = d[3] * splat(-2.5F);
    pair(plus(plus(d[6], 0.25F, d[2]), -1.25F, d[4]), plus(plus(middle, 0.5F, d[1]), 2, d[5]), v[3],
         v[4]);
    pair(plus(plus(d[6], 4, d[2]), -5, d[4]), plus(plus(middle, 2, d[1]), 0.5F, d[5]), v[5], v[6]);
    v[7] = plus(d[7] - d[1], 5.25F, d[3] - d[5]);
  }
}

/// y[j] is the sum over the points p of p^j times that point's product.
template <int kM>
HWY_INLINE void transform_output(const Vector (&p)[kM + 2], Vector (&y)[kM]) {
  Vector parts[kM / 2][2];
  LAMINA_UNROLL
  for (int index = 0; index < kM / 2; ++index) {
    pair(p[2 * index + 1], p[2 * index + 2], parts[index][0], parts[index][1]);
  }
  LAMINA_UNROLL
  for (int j = 0; j < kM; ++j) {
    y[j] = parts[0][j % 2];
    if constexpr (kM >= 4) {
      y[j] = plus(y[j], static_cast<float>(1 << j), parts[1][j % 2]);
    }
    if constexpr (kM >= 6) {
      y[j] = plus(y[j], 1 / static_cast<float>(1 << j), parts[2][j % 2]);
    }
  }
  y[0] += p[0];
  y[kM - 1] += p[kM + 1];
}

/// Takes a square of `kFrom` vectors a side, through `load(row, column)`, to one of `kTo`, of which
/// the first `rows` go to `store(row, vectors)`.
template <int kFrom, int kTo, auto kTransform, class Loader, class Storer>
HWY_INLINE void transform_square(const Loader& load, int64_t rows, const Storer& store) {
  Vector halfway[kTo][kFrom];
  LAMINA_UNROLL
  for (int column = 0; column < kFrom; ++column) {
    Vector from[kFrom];
    Vector to[kTo];
    LAMINA_UNROLL
    for (int row = 0; row < kFrom; ++row) {
      from[row] = load(row, column);
    }
    kTransform(from, to);
    LAMINA_UNROLL
    for (int row = 0; row < kTo; ++row) {
      halfway[row][column] = to[row];
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    Vector to[kTo];
    kTransform(halfway[row], to);
    store(row, to);
  }
}

template <int kN>
HWY_INLINE auto positions_from(float* to, int64_t position_stride) {
  return [=](int64_t row, const Vector(&values)[kN]) LAMINA_LAMBDA {
    LAMINA_UNROLL
    for (int column = 0; column < kN; ++column) {
      Whole().store(values[column], to + (row * kN + column) * position_stride);
    }
  };
}

template <int kM>
void weights(const float* taps, int64_t count, float* to, int64_t position_stride) {
  constexpr int kN = kM + 2;
  for (int64_t offset = 0; offset < count; offset += kLanes) {
    const auto load = [&](int row, int column) LAMINA_LAMBDA {
      return Whole().load(taps + (row * 3 + column) * count + offset);
    };
    transform_square<3, kN, transform_weights<kM>>(
        load, kN, positions_from<kN>(to + offset, position_stride));
  }
}

template <int kM>
void input(const float* const* pixels, int64_t stride, int64_t channels, float* to,
           int64_t position_stride) {
  constexpr int kN = kM + 2;
  for_each_vector(channels, [&](int64_t channel, auto access) LAMINA_LAMBDA {
    const auto load = [&](int row, int column) LAMINA_LAMBDA {
      const float* from = pixels[row * kN + column] + channel;
      if (column >= 2) {
        __builtin_prefetch(from + kM * stride, 0, 2);
      }
      return access.load(from);
    };
    transform_square<kN, kN, transform_input<kM>>(
        load, kN, positions_from<kN>(to + channel, position_stride));
  });
}

template <int kM>
void output(const WinogradTile& given) {
  constexpr int kN = kM + 2;
  const WinogradTile tile = given;  // A copy that no store can alias.
  for_each_vector(tile.columns, [&](int64_t channel, auto access) LAMINA_LAMBDA {
    const ColumnFinish finish(tile.finish, channel, access);
    const auto load = [&](int row, int column) LAMINA_LAMBDA {
      return Whole().load(tile.products + (row * kN + column) * tile.position_stride + channel);
    };
    const auto store = [&](int64_t row, const Vector(&values)[kM]) LAMINA_LAMBDA {
      LAMINA_UNROLL
      for (int column = 0; column < kM; ++column) {
        if (column < tile.width) {
          const int64_t pixel = row * tile.line_pixels + column;
          float* to = tile.output + pixel * tile.output_stride + channel;
          __builtin_prefetch(to + kM * tile.output_stride, 0, 2);
          access.store(finish(values[column], pixel), to);
        }
      }
    };
    transform_square<kN, kM, transform_output<kM>>(load, tile.height, store);
  });
}

void install(Kernels& kernels) {
  kernels.winograd = {{{weights<2>, input<2>, output<2>},
                       {weights<4>, input<4>, output<4>},
                       {weights<6>, input<6>, output<6>}}};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_winograd_kernels(Isa isa, Kernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
