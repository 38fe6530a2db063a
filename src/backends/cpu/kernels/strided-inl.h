// Products and transposes that read a matrix where it lies. Highway includes this once for each
// target.
#if defined(LAMINA_STRIDED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_STRIDED_INL_H
#undef LAMINA_STRIDED_INL_H
#else
#define LAMINA_STRIDED_INL_H
#endif

#include "backends/cpu/kernels/transformer.h"
#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

using Floats = Strided<const float>;

/// Four adjacent values from every fourth row, to fill a vector.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D tag, const float* const* rows, int64_t column) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(tag, rows[0] + column);
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_quads(half, rows + hn::MaxLanes(half), column),
                       load_quads(half, rows, column));
  }
}

/// Transposes up to a vector's worth of rows, and fills the lanes after them with the last.
template <class Access>
HWY_INLINE void transpose_rows(Floats from, int64_t rows, int64_t columns, float* to,
                               int64_t to_stride, Access access) {
  const float* starts[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    starts[lane] = from.at(std::min(lane, rows - 1), 0);
  }
  if (from.column_stride != 1 || columns < 4) {
    for (int64_t column = 0; column < columns; ++column) {
      HWY_ALIGN float lanes[kLanes];
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        lanes[lane] = starts[lane][column * from.column_stride];
      }
      access.store(hn::Load(kTag, lanes), to + column * to_stride);
    }
    return;
  }
  for (int64_t next = 0; next < columns; next += 4) {
    const int64_t column = std::min(next, columns - 4);
    const Vector a = load_quads(kTag, starts, column);
    const Vector b = load_quads(kTag, starts + 1, column);
    const Vector c = load_quads(kTag, starts + 2, column);
    const Vector d = load_quads(kTag, starts + 3, column);
    const Vector low_ac = hn::InterleaveLower(kTag, a, c);
    const Vector low_bd = hn::InterleaveLower(kTag, b, d);
    const Vector high_ac = hn::InterleaveUpper(kTag, a, c);
    const Vector high_bd = hn::InterleaveUpper(kTag, b, d);
    float* first = to + column * to_stride;
    access.store(hn::InterleaveLower(kTag, low_ac, low_bd), first);
    access.store(hn::InterleaveUpper(kTag, low_ac, low_bd), first + to_stride);
    access.store(hn::InterleaveLower(kTag, high_ac, high_bd), first + 2 * to_stride);
    access.store(hn::InterleaveUpper(kTag, high_ac, high_bd), first + 3 * to_stride);
  }
}

/// to[column][row] = from[row][column]. If `pads`, the last row is repeated to a whole vector.
inline HWY_NOINLINE void transpose_into(Floats from, int64_t rows, int64_t columns, float* to,
                                        int64_t to_stride, bool pads) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    if (pads || row + kLanes <= rows) {
      transpose_rows(from.from(row, 0), rows - row, columns, to + row, to_stride, Whole());
    } else {
      transpose_rows(from.from(row, 0), rows - row, columns, to + row, to_stride, Part{rows - row});
    }
  }
}

/// The sum of a vector's groups of four lanes.
template <class D>
HWY_INLINE auto add_quads(D /*tag*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return add_quads(half, hn::LowerHalf(half, value) + hn::UpperHalf(half, value));
  }
}

HWY_INLINE Vector add_interleaved(Vector a, Vector b) {
  return hn::InterleaveLower(kTag, a, b) + hn::InterleaveUpper(kTag, a, b);
}

/// Each row times a vector. It may write three values too many.
inline HWY_NOINLINE void dot_rows(Strip strip, const float* vector, float* to) {
  for (int64_t first = 0; first < strip.rows; first += 4) {
    const float* rows[4];
    Vector sums[4];
    LAMINA_UNROLL
    for (int row = 0; row < 4; ++row) {
      rows[row] = strip.data + std::min(first + row, strip.rows - 1) * strip.stride;
      sums[row] = zero();
    }
    for_each_vector(strip.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const Vector factor = access.load(vector + column);
      LAMINA_UNROLL
      for (int row = 0; row < 4; ++row) {
        sums[row] = hn::MulAdd(factor, access.load(rows[row] + column), sums[row]);
      }
    });
    const auto totals = add_quads(kTag, add_interleaved(add_interleaved(sums[0], sums[2]),
                                                        add_interleaved(sums[1], sums[3])));
    hn::StoreU(totals, hn::DFromV<decltype(totals)>(), to + first);
  }
}

template <int kRows>
HWY_INLINE void add_weighted_rows(const Strip& strip, int64_t first, const float* weights,
                                  float* to) {
  const float* rows = strip.data + first * strip.stride;
  Vector factors[kRows];
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    factors[row] = splat(weights[first + row]);
  }
  for_each_vector(strip.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
    Vector sum = factors[0] * access.load(rows + column);
    LAMINA_UNROLL
    for (int row = 1; row < kRows; ++row) {
      sum = hn::MulAdd(factors[row], access.load(rows + row * strip.stride + column), sum);
    }
    Whole().store(Whole().load(to + column) + sum, to + column);
  });
}

/// The weighted sum of the rows, written in whole vectors.
inline HWY_NOINLINE void combine_rows(Strip strip, const float* weights, float* to) {
  std::fill_n(to, round_up(strip.columns, kLanes), 0.F);
  int64_t row = 0;
  for (; row + 4 <= strip.rows; row += 4) {
    add_weighted_rows<4>(strip, row, weights, to);
  }
  for (; row < strip.rows; ++row) {
    add_weighted_rows<1>(strip, row, weights, to);
  }
}

/// A matrix with one stride of 1, times a vector. It may write up to a vector too much.
HWY_INLINE void multiply_vector(Floats matrix, int64_t rows, int64_t columns, const float* vector,
                                float* to) {
  if (matrix.column_stride == 1) {
    dot_rows({matrix.data, matrix.row_stride, rows, columns}, vector, to);
  } else {
    combine_rows({matrix.data, matrix.column_stride, columns, rows}, vector, to);
  }
}

/// The most vectors across a panel, for tiles of six rows.
constexpr int kStripVectors = kRegisters == 32 ? 4 : 2;

/// output = output * kept + matrix * panel, where the rows of the output and of the panel are the
/// same few vectors. Without `kept`, which is one such row, the output is not read.
struct PanelProduct {
  Floats matrix;
  int64_t rows;
  int64_t depth;
  const float* panel;
  const float* kept;
  float* output;
};

template <int kRows, int kVectors>
HWY_INLINE void multiply_panel_tile(const PanelProduct& product, int64_t first) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Vector sums[kRows][kVectors];
  const float* rows[kRows];
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    rows[row] = product.matrix.at(first + row, 0);
    LAMINA_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      sums[row][vector] = zero();
    }
  }
  const float* panel = product.panel;
  const float* const end = panel + product.depth * kWidth;
  const int64_t step = product.matrix.column_stride;
  int64_t offset = 0;
  do {
    Vector factors[kVectors];
    LAMINA_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      factors[vector] = hn::Load(kTag, panel + vector * kLanes);
    }
    LAMINA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vector value = splat(rows[row][offset]);
      LAMINA_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = hn::MulAdd(value, factors[vector], sums[row][vector]);
      }
    }
    offset += step;
    panel += kWidth;
  } while (panel != end);
  float* const output = product.output + first * kWidth;
  if (product.kept != nullptr) {
    LAMINA_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Vector kept = hn::Load(kTag, product.kept + vector * kLanes);
      LAMINA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Vector old = hn::Load(kTag, output + row * kWidth + vector * kLanes);
        sums[row][vector] = hn::MulAdd(old, kept, sums[row][vector]);
      }
    }
  }
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    LAMINA_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      hn::Store(sums[row][vector], kTag, output + row * kWidth + vector * kLanes);
    }
  }
}

template <int kVectors = kStripVectors>
HWY_NOINLINE void multiply_panel(const PanelProduct& product, int64_t width) {
  if constexpr (kVectors > 1) {
    if (width < kVectors * kLanes) {
      multiply_panel<kVectors - 1>(product, width);
      return;
    }
  }
  int64_t row = 0;
  // Eight rows are better done as two fours than as six and two.
  for (; product.rows - row >= 6 && product.rows - row != 8; row += 6) {
    multiply_panel_tile<6, kVectors>(product, row);
  }
  for (; product.rows - row >= 4; row += 4) {
    multiply_panel_tile<4, kVectors>(product, row);
  }
  if (product.rows - row == 3) {
    multiply_panel_tile<3, kVectors>(product, row);
    return;
  }
  for (; row < product.rows; ++row) {
    multiply_panel_tile<1, kVectors>(product, row);
  }
}

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
