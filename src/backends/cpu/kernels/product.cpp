// The matrix product behind every convolution but the depthwise one.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kMostRows = 8;

/// The most rows whose sums fit in registers, beside a row of weights and an input. Each
/// divides 24.
constexpr int rows_for(int vectors) {
  return vectors < kPanelVectors ? kMostRows : vectors == kPanelVectors ? 6 : 4;
}

/// A long sum is cut into slices of about this depth, so that a slice of a panel stays in cache
/// while all the rows pass over it.
constexpr int64_t kSliceDepth = 384;

constexpr std::array<int64_t, kMostRows> kInOrder = {0, 1, 2, 3, 4, 5, 6, 7};

/// The sums that are held in registers at one time.
struct Tile {
  const float* const* inputs;
  int64_t table_stride;
  int64_t input_offset;
  int64_t taps;
  int64_t depth;
  const float* weights;
  /// Weights come from memory, and a core cannot wait for them: the tiles over one slice share the
  /// work of fetching the next.
  const char* prefetch;
  int64_t prefetch_step;
  float* output;
  int64_t output_stride;
  const int64_t* output_rows;
  bool accumulates;
  Finish finish;
};

template <int kRows, int kVectors, class Visitor>
HWY_INLINE void for_each_sum(const Visitor& visit) {
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    LAMINA_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      visit(row, vector);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void store_tile(const Tile& tile, Vector (&sums)[kRows][kVectors]) {
  const Finish finish = tile.finish;
  float* outputs[kRows];
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    outputs[row] = tile.output + tile.output_rows[row] * tile.output_stride;
  }
  if (tile.accumulates) {
    for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
      sums[row][vector] += Whole().load(outputs[row] + vector * kLanes);
    });
  }
  if (finish.bias != nullptr) {
    for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
      sums[row][vector] += Whole().load(finish.bias + vector * kLanes);
    });
  }
  if (finish.residual != nullptr) {
    for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
      const float* residual = finish.residual + tile.output_rows[row] * finish.residual_stride;
      sums[row][vector] += Whole().load(residual + vector * kLanes);
    });
  }
  if (finish.clamps) {
    for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
      sums[row][vector] = clamp(sums[row][vector], splat(finish.low), splat(finish.high));
    });
  }
  for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
    Whole().store(sums[row][vector], outputs[row] + vector * kLanes);
  });
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Vector sums[kRows][kVectors];
  for_each_sum<kRows, kVectors>([&](int row, int vector)
                                    LAMINA_LAMBDA { sums[row][vector] = zero(); });
  // Rows lie too far apart for the processor to foresee, and the sums give their lines time to
  // come.
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const int64_t place = tile.output_rows[row];
    LAMINA_UNROLL
    for (int64_t column = 0; column < kWidth; column += kLineFloats) {
      __builtin_prefetch(tile.output + place * tile.output_stride + column, 1);
      if (tile.finish.residual != nullptr) {
        __builtin_prefetch(tile.finish.residual + place * tile.finish.residual_stride + column);
      }
    }
  }
  const float* weights = tile.weights;
  const char* prefetch = tile.prefetch;
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t depth = tile.depth;
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    // k counts up to zero from the rows' ends, which saves a register and a comparison.
    const float* ends[kRows];
    LAMINA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      ends[row] = tile.inputs[tap * tile.table_stride + row] + tile.input_offset + depth;
    }
    int64_t k = -depth;
    do {
      Vector row_of_weights[kVectors];
      LAMINA_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        row_of_weights[vector] = hn::Load(kTag, weights + vector * kLanes);
      }
      __builtin_prefetch(prefetch, 0, 2);
      for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
        sums[row][vector] =
            hn::MulAdd(splat(ends[row][k]), row_of_weights[vector], sums[row][vector]);
      });
      weights += kWidth;
      prefetch += prefetch_step;
    } while (++k != 0);
  }
  store_tile(tile, sums);
}

using TileKernel = void (*)(const Tile&);

template <int kVectors, int kRows = rows_for(kVectors)>
constexpr void list_tiles(std::array<TileKernel, kMostRows + 1>& kernels) {
  kernels[kRows] = multiply_tile<kRows, kVectors>;
  if constexpr (kRows > 1) {
    list_tiles<kVectors, kRows - 1>(kernels);
  }
}

/// By vectors less one, then by rows.
template <int... kIndices>
constexpr auto list_all_tiles(std::integer_sequence<int, kIndices...> /*indices*/) {
  std::array<std::array<TileKernel, kMostRows + 1>, sizeof...(kIndices)> kernels{};
  (list_tiles<kIndices + 1>(kernels[kIndices]), ...);
  return kernels;
}

constexpr auto kTileKernels = list_all_tiles(std::make_integer_sequence<int, kPanelVectors + 1>());

/// For a panel whose last vector is not full: the sums go through a buffer.
HWY_NOINLINE void multiply_ragged_tile(TileKernel kernel, const Tile& tile, int64_t rows,
                                       int64_t columns) {
  constexpr int64_t kWidth = (kPanelVectors + 1) * kLanes;
  HWY_ALIGN float sums[kMostRows * kWidth];
  Tile plain = tile;
  plain.output = sums;
  plain.output_stride = kWidth;
  plain.output_rows = kInOrder.data();
  plain.accumulates = false;
  plain.finish = {};
  kernel(plain);
  for_each_vector(columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
    const ColumnFinish finish(tile.finish, column, access);
    for (int64_t row = 0; row < rows; ++row) {
      float* output = tile.output + tile.output_rows[row] * tile.output_stride + column;
      Vector sum = Whole().load(sums + row * kWidth + column);
      if (tile.accumulates) {
        sum += access.load(output);
      }
      access.store(finish(sum, tile.output_rows[row]), output);
    }
  });
}

/// A range of taps, and a range of the depth of each. Only one tap's depth is ever cut.
struct Slice {
  int64_t tap;
  int64_t taps;
  int64_t k;
  int64_t depth;
};

/// Vectors across the panel that starts where this many columns are left.
int64_t panel_vectors(int64_t columns_left) {
  const int64_t vectors = divide_up(columns_left, kLanes);
  return vectors <= kPanelVectors + 1 ? vectors : kPanelVectors;
}

void multiply_slice(const Product& product, const Slice& slice) {
  const int64_t total_depth = product.taps * product.depth;
  const int64_t start = slice.tap * product.depth + slice.k;
  const int64_t end = start + slice.taps * slice.depth;
  const Finish finish = end == total_depth ? product.finish : Finish();
  Tile tile{.table_stride = product.rows,
            .input_offset = product.input_offset + slice.k,
            .taps = slice.taps,
            .depth = slice.depth,
            .output_stride = product.output_stride,
            .accumulates = start > 0};
  const auto panel_at = [&](int64_t column, int64_t k) {
    return product.weights + column * total_depth +
           k * panel_vectors(product.columns - column) * kLanes;
  };
  for (int64_t column = 0; column < product.columns;) {
    const int vectors = static_cast<int>(panel_vectors(product.columns - column));
    const int64_t width = vectors * kLanes;
    const int64_t next_column = column + width;
    const float* next = next_column < product.columns ? panel_at(next_column, start)
                        : end < total_depth           ? panel_at(0, end)
                                                      : product.next_weights;
    // Tiles of nearly equal height, since a last one of a row or two would wait on its own sums.
    const auto tiles = static_cast<int>(divide_up(product.rows, rows_for(vectors)));
    const int least_rows = static_cast<int>(product.rows) / tiles;
    const int taller_tiles = static_cast<int>(product.rows) % tiles;
    tile.weights = panel_at(column, start);
    tile.prefetch = reinterpret_cast<const char*>(next != nullptr ? next : tile.weights);
    tile.prefetch_step =
        next != nullptr ? std::min(64, (static_cast<int>(width) * 4 + tiles - 1) / tiles) : 0;
    int64_t row = 0;
    for (int index = 0; index < tiles; ++index) {
      const int rows = least_rows + (index < taller_tiles ? 1 : 0);
      const int64_t skipped = product.output_rows != nullptr ? 0 : row;
      tile.inputs = product.inputs + slice.tap * product.rows + row;
      tile.output = product.output + skipped * product.output_stride + column;
      tile.output_rows =
          product.output_rows != nullptr ? product.output_rows + row : kInOrder.data();
      tile.finish = finish.at(skipped, column);
      const TileKernel kernel = kTileKernels[vectors - 1][rows];
      if (next_column <= product.columns) {
        kernel(tile);
      } else {
        multiply_ragged_tile(kernel, tile, rows, product.columns - column);
      }
      tile.prefetch += tile.prefetch_step * (end - start);
      row += rows;
    }
    column = next_column;
  }
}

void multiply(const Product& product) {
  if (product.taps * product.depth <= kSliceDepth * 4 / 3) {
    multiply_slice(product, {0, product.taps, 0, product.depth});
    return;
  }
  const int64_t most_taps = std::max<int64_t>(kSliceDepth / product.depth, 1);
  const int64_t taps = divide_up(product.taps, divide_up(product.taps, most_taps));
  const int64_t depth = divide_up(product.depth, divide_up(product.depth, kSliceDepth));
  for (int64_t tap = 0; tap < product.taps; tap += taps) {
    for (int64_t k = 0; k < product.depth; k += depth) {
      multiply_slice(product, {tap, std::min(taps, product.taps - tap), k,
                               std::min(depth, product.depth - k)});
    }
  }
}

/// Lanes run along the depth, so that none is wasted on columns that do not exist.
template <int kColumns>
void multiply_narrow_columns(const Product& product, int64_t first_column) {
  constexpr int kRows = 4;
  const int64_t total_depth = product.taps * product.depth;
  const Finish finish = product.finish.at(0, first_column);
  for (int64_t first = 0; first < product.rows; first += kRows) {
    const int64_t rows = std::min<int64_t>(kRows, product.rows - first);
    Vector sums[kRows][kColumns];
    for_each_sum<kRows, kColumns>([&](int row, int column)
                                      LAMINA_LAMBDA { sums[row][column] = zero(); });
    const float* weights = product.weights + first_column * total_depth;
    for (int64_t tap = 0; tap < product.taps; ++tap) {
      const float* inputs[kRows];
      LAMINA_UNROLL
      for (int row = 0; row < kRows; ++row) {
        inputs[row] = product.inputs[tap * product.rows + first + (row < rows ? row : 0)];
      }
      const int64_t end = product.input_offset + product.depth;
      for (int64_t k = product.input_offset; k < end; k += kLanes, weights += kLanes) {
        for_each_sum<kRows, kColumns>([&](int row, int column) LAMINA_LAMBDA {
          sums[row][column] =
              hn::MulAdd(Whole().load(inputs[row] + k),
                         hn::Load(kTag, weights + column * total_depth), sums[row][column]);
        });
      }
    }
    float totals[kRows][kColumns];
    for_each_sum<kRows, kColumns>([&](int row, int column) LAMINA_LAMBDA {
      totals[row][column] = hn::GetLane(hn::SumOfLanes(kTag, sums[row][column]));
    });
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place =
          product.output_rows != nullptr ? product.output_rows[first + row] : first + row;
      for (int column = 0; column < kColumns; ++column) {
        float total = totals[row][column];
        total += finish.bias != nullptr ? finish.bias[column] : 0;
        total += finish.residual != nullptr ? *finish.at(place, column).residual : 0;
        product.output[place * product.output_stride + first_column + column] =
            std::min(std::max(total, finish.low), finish.high);
      }
    }
  }
}

void multiply_narrow(const Product& product) {
  for (int64_t column = 0; column < product.columns;) {
    const int64_t left = product.columns - column;
    if (left == 1) {
      multiply_narrow_columns<1>(product, column);
      column += 1;
    } else if (left == 2 || left == 4) {
      multiply_narrow_columns<2>(product, column);
      column += 2;
    } else {
      multiply_narrow_columns<3>(product, column);
      column += 3;
    }
  }
}

void install(Kernels& kernels) {
  kernels.lanes = kLanes;
  kernels.panel_vectors = kPanelVectors;
  kernels.multiply = multiply;
  kernels.multiply_narrow = multiply_narrow;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_product_kernels(Isa isa, Kernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
