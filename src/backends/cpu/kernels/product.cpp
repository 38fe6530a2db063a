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
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
constexpr int kMostRows = 8;

/// The most rows whose sums fit in registers, beside a row of weights and an input. Each
/// divides 24.
constexpr int rows_for(int vectors) {
  return vectors < kPanelVectors ? kMostRows : vectors == kPanelVectors ? 6 : 4;
}

/// A long sum is cut into slices of about this depth, so that a slice of a panel stays in cache
/// while all the rows pass over it.
constexpr int64_t kSliceDepth = 384;

/// One slice of one panel, and a cursor that goes down the rows a register tile at a time.
struct Pass {
  const float* const* inputs;
  int64_t table_stride;
  int64_t input_offset;
  int64_t taps;
  int64_t depth;
  const float* weights;
  /// Weights come from memory, and a core cannot wait for them: the tiles of one pass share the
  /// work of fetching those of the next.
  const char* prefetch;
  int64_t prefetch_step;
  float* output;
  int64_t output_stride;
  const int64_t* output_rows;
  /// Whether the output holds the sum of earlier slices.
  bool accumulates;
  Finish finish;
  int64_t row;

  int64_t place(int64_t index) const { return output_rows != nullptr ? output_rows[index] : index; }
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

/// Where a tile's rows start in a matrix. They lie too far apart for the processor to foresee, so
/// they are fetched now, and have come by the time that the sums are done.
template <int kRows, int kVectors, class T>
HWY_INLINE void find_rows(const Pass& pass, T* matrix, int64_t stride, T* (&rows)[kRows]) {
  T* next = matrix + pass.row * stride;
  LAMINA_UNROLL
  for (int row = 0; row < kRows; ++row, next += stride) {
    rows[row] = HWY_UNLIKELY(pass.output_rows != nullptr)
                    ? matrix + pass.output_rows[pass.row + row] * stride
                    : next;
    LAMINA_UNROLL
    for (int64_t column = 0; column < kVectors * kLanes; column += kLineFloats) {
      __builtin_prefetch(rows[row] + column);
    }
  }
}

template <int kRows, int kVectors, class T>
HWY_INLINE void add_rows(Vector (&sums)[kRows][kVectors], T* const (&rows)[kRows]) {
  for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
    sums[row][vector] += Whole().load(rows[row] + vector * kLanes);
  });
}

template <int kRows, int kVectors>
HWY_INLINE void add_products(Pass& pass, Vector (&sums)[kRows][kVectors]) {
  const float* weights = pass.weights;
  const float* const* inputs = pass.inputs + pass.row;
  const char* prefetch = pass.prefetch;
  const int64_t prefetch_step = pass.prefetch_step;
  for (int64_t taps = pass.taps; taps > 0; --taps, inputs += pass.table_stride) {
    const float* rows[kRows];
    LAMINA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      rows[row] = inputs[row];
    }
    const int64_t end = pass.input_offset + pass.depth;
    int64_t k = pass.input_offset;
    do {
      Vector row_of_weights[kVectors];
      LAMINA_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        row_of_weights[vector] = hn::Load(kTag, weights + vector * kLanes);
      }
      __builtin_prefetch(prefetch, 0, 2);
      for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
        sums[row][vector] =
            hn::MulAdd(splat(rows[row][k]), row_of_weights[vector], sums[row][vector]);
      });
      weights += kVectors * kLanes;
      prefetch += prefetch_step;
    } while (++k != end);
  }
  pass.prefetch = prefetch;
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(Pass& pass, int count) {
  const Finish& finish = pass.finish;
  for (; count > 0; --count, pass.row += kRows) {
    float* outputs[kRows];
    const float* residuals[kRows] = {};
    find_rows<kRows, kVectors>(pass, pass.output, pass.output_stride, outputs);
    if (finish.residual != nullptr) {
      find_rows<kRows, kVectors>(pass, finish.residual, finish.residual_stride, residuals);
    }
    Vector sums[kRows][kVectors];
    for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
      sums[row][vector] = row > 0                  ? sums[0][vector]
                          : finish.bias != nullptr ? Whole().load(finish.bias + vector * kLanes)
                                                   : zero();
    });
    add_products(pass, sums);
    if (pass.accumulates) {
      add_rows(sums, outputs);
    }
    if (finish.residual != nullptr) {
      add_rows(sums, residuals);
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
}

using TileKernel = void (*)(Pass&, int);

template <int kVectors, int kRows = rows_for(kVectors)>
constexpr void list_tiles(std::array<TileKernel, kMostRows + 1>& kernels) {
  kernels[kRows] = multiply_tiles<kRows, kVectors>;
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

/// Rows in tiles of nearly equal height, since a last one of a row or two would wait on its own
/// sums. The first `taller` tiles have one row more.
struct Tiling {
  Tiling(int64_t all_rows, int panel_vectors) : vectors(panel_vectors) {
    const int total = static_cast<int>(all_rows);
    count = (total + rows_for(vectors) - 1) / rows_for(vectors);
    rows = total / count;
    taller = total % count;
    constexpr int kVectorBytes = kLanes * sizeof(float);
    prefetch_step = std::min<int>((vectors * kVectorBytes + count - 1) / count, 64);
  }

  int vectors;
  int count;
  int rows;
  int taller;
  int prefetch_step;
};

/// For a panel whose last vector is not full: the sums go through a buffer.
HWY_NOINLINE void multiply_ragged(const Pass& pass, const Tiling& tiling, int64_t columns) {
  constexpr int64_t kWidth = (kPanelVectors + 1) * kLanes;
  HWY_ALIGN float sums[kMostRows * kWidth];
  Pass plain = pass;
  plain.output = sums;
  plain.output_stride = kWidth;
  plain.output_rows = nullptr;
  plain.accumulates = false;
  plain.finish = {};
  for (int tile = 0, first = 0; tile < tiling.count; ++tile) {
    const int rows = tiling.rows + (tile < tiling.taller ? 1 : 0);
    plain.inputs = pass.inputs + first;
    plain.row = 0;
    kTileKernels[tiling.vectors - 1][rows](plain, 1);
    for_each_vector(columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const ColumnFinish finish(pass.finish, column, access);
      for (int row = 0; row < rows; ++row) {
        const int64_t place = pass.place(first + row);
        float* output = pass.output + place * pass.output_stride + column;
        Vector sum = Whole().load(sums + row * kWidth + column);
        if (pass.accumulates) {
          sum += access.load(output);
        }
        access.store(finish(sum, place), output);
      }
    });
    first += rows;
  }
}

/// A range of taps, and a range of the depth of each. Only one tap's depth is ever cut.
struct Slice {
  int64_t tap;
  int64_t taps;
  int64_t k;
  int64_t depth;
};

/// Vectors across the panel that starts where this many columns are left.
int panel_vectors(int64_t columns_left) {
  const int64_t vectors = divide_up(columns_left, kLanes);
  return vectors <= kPanelVectors + 1 ? static_cast<int>(vectors) : kPanelVectors;
}

/// Gives a pass its share of the next inputs, by how many weights earlier passes have read. It can
/// fetch one cache line for each term.
HWY_INLINE void fetch_inputs(const Product& product, int64_t weights_read, const Tiling& tiling,
                             Pass& pass) {
  const int64_t bytes = std::ssize(product.next_inputs);
  const int64_t weights = product.taps * product.depth * round_up(product.columns, kLanes);
  pass.prefetch =
      reinterpret_cast<const char*>(product.next_inputs.data()) + bytes * weights_read / weights;
  pass.prefetch_step =
      std::min<int64_t>(divide_up(bytes * tiling.vectors * kLanes, weights * tiling.count), 64);
}

HWY_INLINE void multiply_slice(const Product& product, const Slice& slice) {
  const int64_t total_depth = product.taps * product.depth;
  const int64_t start = slice.tap * product.depth + slice.k;
  const int64_t end = start + slice.taps * slice.depth;
  const auto panel_at = [&](int64_t column, int64_t k) {
    return product.weights + column * total_depth +
           k * panel_vectors(product.columns - column) * kLanes;
  };
  Tiling tiling(product.rows, panel_vectors(product.columns));
  for (int64_t column = 0; column < product.columns; column += tiling.vectors * kLanes) {
    const int64_t left = product.columns - column;
    if (panel_vectors(left) != tiling.vectors) {
      tiling = Tiling(product.rows, panel_vectors(left));
    }
    const int64_t width = tiling.vectors * kLanes;
    const float* next = width < left        ? panel_at(column + width, start)
                        : end < total_depth ? panel_at(0, end)
                                            : product.next_weights;
    const float* weights = panel_at(column, start);
    Pass pass{product.inputs + slice.tap * product.rows,
              product.rows,
              product.input_offset + slice.k,
              slice.taps,
              slice.depth,
              weights,
              reinterpret_cast<const char*>(next != nullptr ? next : weights),
              next != nullptr ? tiling.prefetch_step : 0,
              product.output + column,
              product.output_stride,
              product.output_rows,
              start > 0,
              end == total_depth ? product.finish.at(0, column) : Finish(),
              0};
    if (!product.next_inputs.empty()) {
      fetch_inputs(product, start * round_up(product.columns, kLanes) + column * (end - start),
                   tiling, pass);
    }
    if (width > left) {
      multiply_ragged(pass, tiling, left);
      continue;
    }
    const auto& kernels = kTileKernels[tiling.vectors - 1];
    if (tiling.taller > 0) {
      kernels[tiling.rows + 1](pass, tiling.taller);
    }
    kernels[tiling.rows](pass, tiling.count - tiling.taller);
  }
}

/// For rows that make one tile, so that each weight is used once and fetching it is all the work.
/// Reading several panels abreast keeps more loads in flight, and more sums.
template <int kRows, int kPanels>
HWY_NOINLINE void stream_panels(const Product& product, int64_t column) {
  constexpr int kVectors = kPanels * kPanelVectors;
  constexpr int64_t kAhead = 1024 / kPanels;
  const Finish finish = product.finish.at(0, column);
  const int64_t panel_floats = product.depth * kPanelColumns;
  const float* inputs[kRows];
  Vector sums[kRows][kVectors];
  for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
    inputs[row] = product.inputs[row] + product.input_offset;
    sums[row][vector] = zero();
  });
  const float* weights = product.weights + column * product.depth;
  for (int64_t k = 0; k < product.depth; ++k, weights += kPanelColumns) {
    LAMINA_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      Vector row_of_weights[kPanelVectors];
      LAMINA_UNROLL
      for (int vector = 0; vector < kPanelVectors; ++vector) {
        const float* from = weights + panel * panel_floats + vector * kLanes;
        row_of_weights[vector] = hn::Load(kTag, from);
        if (vector * kLanes % kLineFloats == 0) {
          __builtin_prefetch(from + kAhead);
        }
      }
      for_each_sum<kRows, kPanelVectors>([&](int row, int vector) LAMINA_LAMBDA {
        Vector& sum = sums[row][panel * kPanelVectors + vector];
        sum = hn::MulAdd(splat(inputs[row][k]), row_of_weights[vector], sum);
      });
    }
  }
  HWY_ALIGN float totals[kRows][kVectors * kLanes];
  for_each_sum<kRows, kVectors>([&](int row, int vector) LAMINA_LAMBDA {
    hn::Store(sums[row][vector], kTag, totals[row] + vector * kLanes);
  });
  for (int64_t offset = 0; offset < kVectors * kLanes; offset += kLanes) {
    const ColumnFinish finished(finish, offset, Whole());
    for (int row = 0; row < kRows; ++row) {
      Whole().store(finished(hn::Load(kTag, totals[row] + offset), row),
                    product.output + row * product.output_stride + column + offset);
    }
  }
}

/// Does the columns from `column` up to `end`, which are whole panels.
template <int kRows, int kPanels>
void stream_columns(const Product& product, int64_t column, int64_t end) {
  for (; column + kPanels * kPanelColumns <= end; column += kPanels * kPanelColumns) {
    stream_panels<kRows, kPanels>(product, column);
  }
  if constexpr (kPanels > 1) {
    stream_columns<kRows, kPanels / 2>(product, column, end);
  }
}

constexpr std::array kStreamKernels = {stream_columns<1, 4>, stream_columns<2, 2>,
                                       stream_columns<3, 2>, stream_columns<4, 1>,
                                       stream_columns<5, 1>, stream_columns<6, 1>};

/// A longer sum is more accurate in slices.
constexpr int64_t kDeepestStream = 16384;

void multiply_in_slices(const Product& product) {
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

void multiply(const Product& product) {
  if (product.rows > std::ssize(kStreamKernels) || product.taps != 1 ||
      product.depth > kDeepestStream || product.output_rows != nullptr) {
    multiply_in_slices(product);
    return;
  }
  const int64_t last_panel =
      std::max<int64_t>(product.columns - kLanes - 1, 0) / kPanelColumns * kPanelColumns;
  const int64_t streamed = product.columns % kPanelColumns == 0 ? product.columns : last_panel;
  kStreamKernels[product.rows - 1](product, 0, streamed);
  if (streamed < product.columns) {
    Product rest = product;
    rest.weights += streamed * product.depth;
    rest.columns -= streamed;
    rest.output += streamed;
    rest.finish = product.finish.at(0, streamed);
    multiply_in_slices(rest);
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
