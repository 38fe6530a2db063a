// A layer's result is cut into tiles of rows and columns. For each, the inputs are gathered into
// scratch, so that the vector kernels need to know no layout and no edge.

#include <atomic>
#include <utility>

#include "backends/int16/runs.h"
#include "backends/int16/work.h"

namespace lamina::int16 {
namespace {

/// Enough rows to share the reading of a panel, and few enough that they stay in the first cache.
constexpr int64_t kBlockRows = 24;
constexpr int64_t kBlockColumns = 8 * Matrix::kPanel;
/// In multiplications: less is not worth waking a thread.
constexpr int64_t kWorthSharing = 1 << 19;

/// The scratch starts with this. Gathered inputs follow.
struct Block {
  int16_t* gathered() { return reinterpret_cast<int16_t*>(this + 1); }

  std::array<std::array<int32_t, kBlockColumns>, kBlockRows> sums;
  std::array<int16_t, kBlockColumns> narrowed;
};

struct Tile {
  int64_t row;
  int64_t rows;
  int64_t group;
  /// Counted through all groups.
  int64_t column;
  int64_t columns;
};

/// Covers a result of `rows` by `groups` times `columns`.
struct Tiling {
  template <class Task>
  int64_t run(const Frame& frame, const Task& task) const {
    const int64_t across = divide_up(columns, kBlockColumns);
    const int64_t count = divide_up(rows, kBlockRows) * groups * across;
    std::atomic<int64_t> clamps = 0;
    const auto run_tile = [&](int64_t index, int thread) {
      const int64_t row = index / across / groups * kBlockRows;
      const int64_t group = index / across % groups;
      const int64_t column = index % across * kBlockColumns;
      const Tile tile{row, std::min(kBlockRows, rows - row), group, group * columns + column,
                      std::min(kBlockColumns, columns - column)};
      if (const int64_t own = task(tile, *frame.scratch<Block>(thread)); own > 0) {
        clamps += own;
      }
    };
    if (rows * groups * columns >= kWorthSharing / terms) {
      frame.team.parallel(count, run_tile);
    } else {
      for (int64_t index = 0; index < count; ++index) {
        run_tile(index, 0);
      }
    }
    return clamps;
  }

  int64_t rows;
  int64_t groups;
  int64_t columns;
  int64_t terms;
};

/// Where sums go.
struct Sink {
  int64_t take(const Frame& frame, const Tile& tile, Block& block, const Kernels& kernels) const {
    int64_t clamps = 0;
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (sums) {
        sums.store(frame, tile.row + row, tile.column, tile.columns, block.sums[row].data());
      }
      if (narrowed) {
        clamps += kernels.apply_pwl(pwl->table(), block.sums[row].data(), block.narrowed.data(),
                                    tile.columns);
        narrowed.store(frame, tile.row + row, tile.column, tile.columns, block.narrowed.data());
      }
    }
    return clamps;
  }

  Rows sums;
  Rows narrowed;
  std::shared_ptr<const Pwl> pwl;
};

Sink sink_along(const Evaluation& job, int axis) {
  return {rows_along(job.sums, axis), rows_along(job.narrowed, axis), job.layer->pwl};
}

Work with_scratch(int64_t gathered, std::function<int64_t(const Frame&)> run) {
  return {std::move(run), static_cast<int64_t>(sizeof(Block) + gathered * sizeof(int16_t))};
}

/// `gather(frame, row, group, to)` writes one row of terms.
template <class Gather>
Work multiplying(const std::shared_ptr<const Matrix>& matrix, int64_t rows, Gather gather,
                 const Sink& sink, const Kernels& kernels) {
  const Matrix::Form& form = matrix->form();
  const Tiling tiling{rows, form.groups, form.outputs / form.groups, form.terms};
  const int64_t stride = round_up(form.terms, Matrix::kPanel);
  return with_scratch(std::min(rows, kBlockRows) * stride, [=](const Frame& frame) {
    return tiling.run(frame, [&](const Tile& tile, Block& block) {
      int16_t* x = block.gathered();
      for (int64_t row = 0; row < tile.rows; ++row) {
        gather(frame, tile.row + row, tile.group, x + row * stride);
        std::fill(x + row * stride + tiling.terms, x + (row + 1) * stride, 0);
      }
      const int64_t safe_pairs = matrix->safe_pairs(kernels.peak(x, tile.rows * stride));
      int64_t clamps = 0;
      for (int64_t column = 0; column < tile.columns; column += Matrix::kPanel) {
        clamps += kernels.multiply_panel(
            {x, stride, tile.rows, matrix->address(tile.column + column, 0),
             matrix->biases(tile.column + column), divide_up(tiling.terms, 2), safe_pairs,
             &block.sums[0][column], kBlockColumns});
      }
      return clamps + sink.take(frame, tile, block, kernels);
    });
  });
}

Work affine_work(const Evaluation& job, const Kernels& kernels) {
  const Shape& shape = job.layer->shape;
  const int axis = static_cast<int>(shape.size()) - 1;
  std::vector<std::pair<Rows, int64_t>> parts;
  parts.reserve(job.inputs.size());
  for (const Binding& input : job.inputs) {
    parts.emplace_back(rows_along(input, axis), input.type.shape.back());
  }
  const auto gather = [parts](const Frame& frame, int64_t row, int64_t /*group*/, int16_t* to) {
    for (const auto& [rows, length] : parts) {
      rows.load(frame, row, 0, length, std::exchange(to, to + length));
    }
  };
  return multiplying(job.layer->matrix, element_count(shape) / shape.back(), gather,
                     sink_along(job, axis), kernels);
}

/// Copies the channels from `first` on of each tap of a window.
class WindowReader {
 public:
  WindowReader(const Binding& input, const Geometry& window)
      : address_(input.placement.address), window_(window) {
    const Strides& strides = input.placement.strides;
    std::copy_n(strides.begin(), 2, strides_.begin());
    std::copy_backward(strides.begin() + 2, strides.end(), strides_.end());
  }

  void read(const Frame& frame, int64_t row, int64_t first, int64_t count, int16_t* to) const {
    const int64_t pixels = window_.output_pixels();
    const int16_t* image =
        frame.at<int16_t>(address_) + row / pixels * strides_[0] + first * strides_[1];
    int64_t filled = 0;
    for_each_tap(window_, row % pixels, [&](int64_t tap, int64_t z, int64_t y, int64_t x) {
      std::fill(to + filled * count, to + tap * count, 0);
      Rows::copy(image + z * strides_[2] + y * strides_[3] + x * strides_[4], strides_[1],
                 to + tap * count, 1, count);
      filled = tap + 1;
    });
    std::fill(to + filled * count, to + window_.taps() * count, 0);
  }

 private:
  Address address_;
  Geometry window_;
  /// Batch, channel, depth, height and width.
  std::array<int64_t, 5> strides_{};
};

Work convolving(const Evaluation& job, const Sink& sink, const Kernels& kernels) {
  const std::shared_ptr<const Matrix>& matrix = job.layer->matrix;
  const Matrix::Form form = matrix->form();
  const WindowReader reader(job.inputs[0], job.layer->window);
  const int64_t rows = job.layer->shape[0] * job.layer->window.output_pixels();
  if (!form.is_depthwise) {
    const int64_t channels = job.inputs[0].type.shape[1] / form.groups;
    const auto gather = [=](const Frame& frame, int64_t row, int64_t group, int16_t* to) {
      reader.read(frame, row, group * channels, channels, to);
    };
    return multiplying(matrix, rows, gather, sink, kernels);
  }
  const Tiling tiling{rows, 1, form.outputs, form.terms};
  const int64_t gathered = form.terms * std::min(form.outputs, kBlockColumns) + Matrix::kPanel;
  const int64_t weight_stride = form.is_level ? 0 : round_up(form.outputs, Matrix::kPanel);
  return with_scratch(gathered, [=](const Frame& frame) {
    return tiling.run(frame, [&](const Tile& tile, Block& block) {
      int64_t clamps = 0;
      for (int64_t row = 0; row < tile.rows; ++row) {
        reader.read(frame, tile.row + row, tile.column, tile.columns, block.gathered());
        clamps += kernels.multiply_lanes(
            {block.gathered(), tile.columns, matrix->address(tile.column, 0), weight_stride,
             form.terms, matrix->biases(tile.column), tile.columns, block.sums[row].data()});
      }
      return clamps + sink.take(frame, tile, block, kernels);
    });
  });
}

Work convolution_work(const Evaluation& job, const Kernels& kernels) {
  if (!job.layer->pool) {
    return convolving(job, sink_along(job, 1), kernels);
  }
  const Geometry pool = *job.layer->pool;
  const int64_t batch = job.layer->shape[0];
  const int64_t channels = job.layer->shape[1];
  const Rows unpooled{
      job.unpooled, Walk(std::array{batch * pool.input_pixels()}, std::array{channels}, Order{0})};
  const Work first = convolving(job, {.sums = unpooled}, kernels);
  const Tiling tiling{batch * pool.output_pixels(), 1, channels, pool.taps()};
  const auto run = [=, sink = sink_along(job, 1)](const Frame& frame) {
    const int64_t clamps = first.run(frame);
    return clamps + tiling.run(frame, [&](const Tile& tile, Block& block) {
      for (int64_t row = 0; row < tile.rows; ++row) {
        int32_t* most = block.sums[row].data();
        std::fill_n(most, tile.columns, std::numeric_limits<int32_t>::min());
        const int64_t image = (tile.row + row) / pool.output_pixels() * pool.input_pixels();
        for_each_tap(pool, (tile.row + row) % pool.output_pixels(),
                     [&](int64_t /*tap*/, int64_t z, int64_t y, int64_t x) {
                       const int64_t pixel = (z * pool.height().input + y) * pool.width().input + x;
                       const auto* sums = unpooled.at<int32_t>(frame, image + pixel, tile.column);
                       std::transform(most, most + tile.columns, sums, most, std::ranges::max);
                     });
      }
      return sink.take(frame, tile, block, kernels);
    });
  };
  return {run, first.scratch_bytes};
}

Work diagonal_work(const Evaluation& job, const Kernels& kernels) {
  const JointRows rows(std::array{job.sums.value != kNoValue ? job.sums : job.narrowed, job.sums,
                                  job.narrowed, job.inputs[Layer::kX], job.inputs[Layer::kW],
                                  job.inputs[Layer::kB]});
  const Sink sink{rows.arrays[1], rows.arrays[2], job.layer->pwl};
  const Tiling tiling{rows.count, 1, rows.length, 1};
  return with_scratch(2 * kBlockColumns, [=, x = rows.arrays[3], w = rows.arrays[4],
                                          b = rows.arrays[5]](const Frame& frame) {
    return tiling.run(frame, [&](const Tile& tile, Block& block) {
      int64_t clamps = 0;
      for (int64_t row = 0; row < tile.rows; ++row) {
        int32_t* sums = block.sums[row].data();
        if (b) {
          b.load(frame, tile.row + row, tile.column, tile.columns, sums);
        } else {
          std::fill_n(sums, tile.columns, 0);
        }
        if (x) {
          int16_t* factors = block.gathered();
          x.load(frame, tile.row + row, tile.column, tile.columns, factors);
          w.load(frame, tile.row + row, tile.column, tile.columns, factors + kBlockColumns);
          clamps += kernels.multiply_lanes(
              {factors, 0, factors + kBlockColumns, 0, 1, sums, tile.columns, sums});
        }
      }
      return clamps + sink.take(frame, tile, block, kernels);
    });
  });
}

}  // namespace

Work work_for(const Evaluation& evaluation, const Kernels& kernels) {
  const Layer::Kind kind = evaluation.layer->kind;
  return kind == Layer::Kind::affine     ? affine_work(evaluation, kernels)
         : kind == Layer::Kind::diagonal ? diagonal_work(evaluation, kernels)
                                         : convolution_work(evaluation, kernels);
}

}  // namespace lamina::int16
