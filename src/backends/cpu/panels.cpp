#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

/// Every register tile's height divides this.
constexpr int64_t kRowUnit = 24;

/// The least vector multiply-adds worth a task of their own: about two microseconds.
constexpr int64_t kTaskMultiplies = 12'000;

/// Fetching a weight takes about as long as multiplying it by this many rows.
constexpr int64_t kFetchRows = 8;

/// Enough that the last task to finish leaves the other threads idle only briefly.
constexpr int64_t kTasksPerThread = 8;

}  // namespace

Panels::Panels(const Kernels& kernels, int64_t taps, int64_t depth, int64_t columns,
               bool may_be_narrow)
    : taps_(taps),
      depth_(depth),
      columns_(columns),
      lanes_(kernels.lanes),
      panel_columns_(kernels.panel_vectors * kernels.lanes),
      narrow_(may_be_narrow && columns <= lanes_ / 2 && depth % lanes_ == 0 &&
              taps * depth >= 4 * lanes_),
      count_(std::max<int64_t>(divide_up(columns - lanes_, panel_columns_), 1)),
      transpose_(kernels.transpose) {
  multiply = narrow_ ? kernels.multiply_narrow : kernels.multiply;
}

Range Panels::columns(Range panels) const {
  const int64_t first = panels.first * panel_columns_;
  return {first, panels.end() == count_ ? columns_ - first : panels.count * panel_columns_};
}

void Panels::pack(int64_t panel, const float* from, std::span<const int64_t> rows, int64_t stride,
                  float* to) const {
  const Range range = columns({panel, 1});
  from += range.first * stride;
  to += offset(range.first);
  if (narrow_) {
    for (int64_t column = 0; column < range.count; ++column) {
      to = std::ranges::transform(rows, to, [&](int64_t row) {
             return from[row + column * stride];
           }).out;
    }
    return;
  }
  const int64_t row_floats = width(panel);
  for (const int64_t row : rows) {
    for (int64_t column = 0; column < range.count; ++column) {
      to[column] = from[row + column * stride];
    }
    std::fill(to + range.count, to + row_floats, 0.F);
    to += row_floats;
  }
}

void Panels::pack_strided(int64_t panel, const float* from, int64_t row_stride,
                          int64_t column_stride, float* to) const {
  const Range range = columns({panel, 1});
  from += range.first * column_stride;
  Block block{to + offset(range.first), width(panel), taps_ * depth_, range.count};
  if (narrow_) {
    block = {block.data, block.rows, block.columns, block.rows};
    std::swap(row_stride, column_stride);
  }
  const bool transposes = row_stride == 1 && column_stride != 1;
  if (transposes) {
    transpose_(from, column_stride, block);
  }
  for (int64_t row = 0; row < block.rows; ++row, from += row_stride) {
    float* line = block.data + row * block.stride;
    if (column_stride == 1) {
      std::copy_n(from, block.columns, line);
    } else if (!transposes) {
      for (int64_t column = 0; column < block.columns; ++column) {
        line[column] = from[column * column_stride];
      }
    }
    std::fill(line + block.columns, line + block.stride, 0.F);
  }
}

double panel_cycles(const Kernels& kernels, int64_t matrices, int64_t rows, int64_t depth,
                    int64_t columns) {
  constexpr double kBytesPerCycle = 5;
  // What it takes to start and end a sum, as terms of it.
  constexpr int64_t kSumOverhead = 8;
  const double vectors =
      static_cast<double>(matrices) * static_cast<double>(divide_up(columns, kernels.lanes));
  const double multiplying =
      vectors * static_cast<double>(depth + kSumOverhead) * static_cast<double>(rows) / 2;
  const double fetching =
      vectors * static_cast<double>(depth * kernels.lanes) * sizeof(float) / kBytesPerCycle;
  // Weights are fetched from memory while the products run, but not quite for free.
  return std::max(multiplying, fetching) + std::min(multiplying, fetching) / 4;
}

double narrow_cycles(const Kernels& kernels, int64_t rows, int64_t depth, int64_t columns) {
  // Loading a vector of inputs takes about as long as one column's multiply-add.
  constexpr int64_t kCyclesToAddLanes = 8;
  const auto vectors = static_cast<double>(divide_up(depth, kernels.lanes) * (columns + 1));
  return static_cast<double>(rows) *
         (vectors / 2 + static_cast<double>(columns * kCyclesToAddLanes));
}

void pack_strided_matrices(const Panels& panels, const float* from, const Walk& matrices,
                           int64_t row_stride, int64_t column_stride, float* to, Team& team) {
  const int64_t items = element_count(matrices.sizes) * panels.count();
  for_each_item(team, items, panels.depth() * panels.width(0), [&](int64_t item, int /*thread*/) {
    const int64_t matrix = item / panels.count();
    panels.pack_strided(item % panels.count(), from + matrices.offset(matrix), row_stride,
                        column_stride, to + matrix * panels.floats());
  });
}

Packing pack_matrices(const Panels& panels, int64_t matrices, bool transposed) {
  Walk each;
  if (matrices > 1) {
    each.sizes = {matrices};
    each.strides = {panels.depth() * panels.columns()};
  }
  return {transposed ? "transposed" : "matrix", matrices * panels.floats(),
          [=](const float* from, float* to, Team& team) {
            pack_strided_matrices(panels, from, each, transposed ? 1 : panels.columns(),
                                  transposed ? panels.depth() : 1, to, team);
          }};
}

Blocking::Blocking(const Lowering& lowering, const Panels& panels, int64_t rows, int64_t products)
    : panels_(panels) {
  const int64_t cache_floats = lowering.processor.level2_bytes / sizeof(float);
  const int64_t total_depth = std::max<int64_t>(panels.taps() * panels.depth(), 1);
  const int64_t row_multiplies = divide_up(panels.floats(), lowering.kernels.lanes) + 1;
  int64_t block_panels = panels.count();
  // While the weights stay in the second-level cache, few rows at a time keep the rest in the
  // first. Larger weights are fetched anew for each block, which should then have all the rows
  // whose inputs and sums that cache can hold.
  int64_t block_rows = std::clamp(kTaskMultiplies / row_multiplies, kRowUnit, 10 * kRowUnit);
  streams_ = panels.floats() > cache_floats / 4;
  if (streams_) {
    constexpr int64_t kBlockColumns = 256;
    block_panels = std::min(kBlockColumns / panels.width(0), panels.count());
    const int64_t row_floats = std::min<int64_t>(total_depth, 512) + block_panels * panels.width(0);
    block_rows = std::max(cache_floats * 5 / 8 / row_floats, kRowUnit);
  }
  rows_ = Pieces(rows, block_rows, rows > block_rows ? (streams_ ? kRowUnit / 2 : kRowUnit) : 1);
  const int threads = lowering.builder.threads();
  if (threads > 1) {
    const int64_t worthwhile = std::max(rows, kFetchRows) * row_multiplies / kTaskMultiplies;
    const int64_t wanted = std::min(worthwhile, divide_up(threads * kTasksPerThread, products));
    const int64_t ranges = std::max<int64_t>(divide_up(wanted, rows_.count()), 1);
    block_panels = std::min(block_panels, divide_up(panels.count(), ranges));
  }
  panel_ranges_ = Pieces(panels.count(), block_panels);
  // Rows that another core wrote cost several times what weights do, which no one writes.
  by_columns_ = panels.columns() * panels.taps() > 4 * rows;
}

Blocking::Task Blocking::operator[](int64_t index) const {
  const auto range_of = [&](int64_t task) {
    return by_columns_ ? task / rows_.count() % panel_ranges_.count()
                       : task % panel_ranges_.count();
  };
  Task task{rows_[by_columns_ ? index % rows_.count() : index / panel_ranges_.count()],
            panels_.columns(panel_ranges_[range_of(index)])};
  if (panel_ranges_.count() > 1) {
    task.next_column = panels_.columns(panel_ranges_[range_of(index + 1)]).first;
  }
  return task;
}

}  // namespace lamina::cpu
