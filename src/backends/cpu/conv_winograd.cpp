// 3x3 convolution by Winograd's F(m x m, 3 x 3). Tiles of the input are transformed, each of their
// (m + 2)^2 positions is one matrix product over the channels, and the products are transformed
// back. That takes (m + 2)^2 multiplications for m^2 outputs, where a direct sum takes 9 m^2.

#include <fmt/format.h>

#include <utility>

#include "backends/cpu/conv.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

constexpr int64_t kMostPositions = 64;

/// Positions lie an odd number of cache lines apart, so that a tile's fall into different sets.
int64_t position_stride(int64_t floats) {
  constexpr int64_t kLine = os::kAlignment / sizeof(float);
  return (divide_up(floats, kLine) | 1) * kLine;
}

/// The transformed weights: for each chunk of output channels, a packed matrix for each position.
/// That is the order in which they are read.
class WinogradWeights {
 public:
  WinogradWeights(const Kernels& kernels, int tile, int64_t inputs, int64_t outputs)
      : transform_(kernels.winograd[tile / 2 - 1].weights),
        positions_((tile + 2) * (tile + 2)),
        lanes_(kernels.lanes),
        panels_(kernels, 1, inputs, outputs, false),
        chunks_(panels_.count(), kChunkColumns / panels_.width(0)) {}

  int64_t floats() const { return positions_ * panels_.floats(); }
  int64_t chunk_count() const { return chunks_.count(); }
  Range columns(int64_t chunk) const { return panels_.columns(chunks_[chunk]); }

  /// The most floats across a chunk.
  int64_t width() const {
    return round_up(std::max(columns(0).count, columns(chunk_count() - 1).count), lanes_);
  }

  int64_t offset(int64_t chunk, int64_t position) const {
    const Range range = columns(chunk);
    return panels_.offset(range.first * positions_ + round_up(range.count, lanes_) * position);
  }

  void operator()(const float* from, float* to, Team& team) const {
    team.parallel(panels_.count(), [&](int64_t panel, int /*thread*/) {
      const int64_t chunk = panel / chunks_.size();
      const Range range = panels_.columns({panel, 1});
      const int64_t panel_width = panels_.width(panel);
      const int64_t stride = offset(chunk, 1) - offset(chunk, 0);
      float* packed = to + offset(chunk, 0) + panels_.offset(range.first - columns(chunk).first);
      std::array<float, 9 * kWidestPanel> taps{};
      for (int64_t input = 0; input < panels_.depth(); ++input) {
        for (int64_t column = 0; column < range.count; ++column) {
          const float* kernel = from + ((range.first + column) * panels_.depth() + input) * 9;
          for (int64_t tap = 0; tap < 9; ++tap) {
            taps[tap * panel_width + column] = kernel[tap];
          }
        }
        transform_(taps.data(), panel_width, packed + input * panel_width, stride);
      }
    });
  }

 private:
  /// Few enough that a block's products stay in cache until they are transformed.
  static constexpr int64_t kChunkColumns = 32;
  static constexpr int64_t kWidestPanel = 80;

  decltype(WinogradKernels::weights) transform_;
  int64_t positions_;
  int64_t lanes_;
  Panels panels_;
  Pieces chunks_;
};

class WinogradConv {
 public:
  WinogradConv(Lowering& lowering, StepBuilder& step, const ConvProblem& problem, int tile)
      : threads_(lowering.builder.threads()),
        transforms_(lowering.kernels.winograd[tile / 2 - 1]),
        multiply_(lowering.kernels.multiply),
        height_(problem.geometry.height()),
        width_(problem.geometry.width()),
        pad_mode_(problem.op.pad_mode),
        tile_(tile),
        positions_((tile + 2) * (tile + 2)),
        tiles_down_(divide_up(height_.output, tile)),
        tiles_across_(divide_up(width_.output, tile)),
        tiles_(problem.batch * tiles_down_ * tiles_across_),
        inputs_(problem.inputs),
        input_width_(round_up(inputs_, lowering.kernels.lanes)),
        layout_(lowering.kernels, tile, inputs_, problem.outputs),
        input_(lowering.read_pixels(step, problem.node.inputs[0])),
        weights_(lowering.packed(step, problem.node.inputs[1],
                                 {fmt::format("winograd {}", tile), layout_.floats(), layout_})),
        zeros_(lowering.zeros(step, inputs_ * sizeof(float))),
        finisher_(make_conv_finisher(lowering, step, problem)),
        output_(lowering.write_pixels(step, problem.node.outputs[0])) {
    // Each block reads all the weights, so the less they fit in cache, the more tiles it takes.
    const bool streams = layout_.floats() * sizeof(float) > lowering.processor.level2_bytes / 2;
    const int64_t block_tiles = streams ? kMostBlockTiles : 12;
    blocks_ = Pieces(tiles_, block_tiles, tiles_ > block_tiles ? 6 : 1);
    input_positions_ = position_stride(blocks_.size() * input_width_);
    product_positions_ = position_stride(blocks_.size() * layout_.width());
    step.need_scratch(os::kAlignment +
                      positions_ * (input_positions_ + product_positions_) * sizeof(float));
  }

  /// A task is one chunk of one block. A thread transforms a block's inputs for itself when it
  /// first meets it, which costs less than reading several times their size from another core's
  /// cache.
  void operator()(const Frame& frame) const {
    for (int thread = 0; thread < threads_; ++thread) {
      *frame.scratch<int64_t>(thread) = -1;
    }
    const int64_t chunks = layout_.chunk_count();
    frame.team.parallel(blocks_.count() * chunks, [&](int64_t task, int thread) {
      const Range tiles = blocks_[task / chunks];
      float* products = frame.scratch<float>(thread) + os::kAlignment / sizeof(float);
      float* transformed = products + positions_ * product_positions_;
      if (std::exchange(*frame.scratch<int64_t>(thread), tiles.first) != tiles.first) {
        for (int64_t index = 0; index < tiles.count; ++index) {
          transform_input(frame, tiles.first + index, transformed + index * input_width_);
        }
      }
      run_chunk(frame, tiles, task % chunks, transformed, products);
    });
  }

 private:
  static constexpr int64_t kMostBlockTiles = 36;

  /// A tile's image and its first output.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner corner_of(int64_t tile) const {
    const int64_t line = tile / tiles_across_;
    return {line / tiles_down_, line % tiles_down_ * tile_, tile % tiles_across_ * tile_};
  }

  void transform_input(const Frame& frame, int64_t tile, float* to) const {
    const Corner corner = corner_of(tile);
    // What lies beyond the padding reaches no output that is kept, but would add rounding error.
    const auto source = [&](const WindowAxis& axis, int64_t padded) {
      return padded < axis.output + 2 ? source_index(padded - axis.pad_begin, axis.input, pad_mode_)
                                      : -1;
    };
    const auto* input = frame.at<const float>(input_.address);
    const auto* zeros = frame.at<const float>(zeros_);
    const int64_t side = tile_ + 2;
    std::array<int64_t, 8> xs;
    for (int64_t column = 0; column < side; ++column) {
      xs[column] = source(width_, corner.x + column);
    }
    std::array<const float*, kMostPositions> pixels;
    for (int64_t row = 0; row < side; ++row) {
      const int64_t y = source(height_, corner.y + row);
      const int64_t line = (corner.image * height_.input + y) * width_.input;
      for (int64_t column = 0; column < side; ++column) {
        pixels[row * side + column] =
            (y | xs[column]) < 0 ? zeros : input + (line + xs[column]) * input_.stride;
      }
    }
    transforms_.input(pixels.data(), inputs_, to, input_positions_);
  }

  void run_chunk(const Frame& frame, Range tiles, int64_t chunk, const float* transformed,
                 float* products) const {
    const Range columns = layout_.columns(chunk);
    const int64_t matrix_floats = layout_.offset(chunk, 1) - layout_.offset(chunk, 0);
    std::array<const float*, kMostBlockTiles> rows;
    for (int64_t index = 0; index < tiles.count; ++index) {
      rows[index] = transformed + index * input_width_;
    }
    Product product{.inputs = rows.data(),
                    .rows = tiles.count,
                    .depth = inputs_,
                    .weights = frame.at<const float>(weights_) + layout_.offset(chunk, 0),
                    .columns = matrix_floats / inputs_,
                    .output = products,
                    .output_stride = matrix_floats / inputs_};
    for (int64_t position = 0; position < positions_; ++position) {
      product.next_weights = product.weights + matrix_floats;
      multiply_(product);
      product.weights = product.next_weights;
      product.input_offset += input_positions_;
      product.output += product_positions_;
    }

    const Finish finish = finisher_.in_registers(frame);
    float* output = frame.at<float>(output_.address) + columns.first;
    // Tiles side by side are finished together, so that the rest of the epilogue has long lines.
    for (int64_t done = 0; done < tiles.count;) {
      const Corner corner = corner_of(tiles.first + done);
      const int64_t first = (corner.image * height_.output + corner.y) * width_.output + corner.x;
      const int64_t height = std::min(tile_, height_.output - corner.y);
      const int64_t width = std::min((tiles.count - done) * tile_, width_.output - corner.x);
      for (int64_t x = 0; x < width; x += tile_, ++done) {
        transforms_.output({products + done * product.output_stride, product_positions_,
                            columns.count, output + (first + x) * output_.stride, output_.stride,
                            width_.output, height, std::min(tile_, width - x),
                            finish.at(first + x, columns.first)});
      }
      for (int64_t y = 0; y < height; ++y) {
        const int64_t pixel = first + y * width_.output;
        finisher_.run_rest(frame,
                           {output + pixel * output_.stride, output_.stride, width, columns.count},
                           pixel, columns.first);
      }
    }
  }

  int threads_;
  WinogradKernels transforms_;
  decltype(Kernels::multiply) multiply_;
  WindowAxis height_;
  WindowAxis width_;
  PadMode pad_mode_;
  int64_t tile_;
  int64_t positions_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t inputs_;
  int64_t input_width_;
  WinogradWeights layout_;
  Pixels input_;
  Address weights_;
  Address zeros_;
  Finisher finisher_;
  Pixels output_;
  Pieces blocks_;
  /// Floats from one position to the next in a block's transformed inputs, and in its products.
  int64_t input_positions_ = 0;
  int64_t product_positions_ = 0;
};

bool fits_winograd(const ConvProblem& problem) {
  const auto is_three = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const WindowAxis& depth = problem.geometry.depth();
  return !problem.op.transposed && problem.op.groups == 1 && depth.input == 1 &&
         depth.output == 1 && depth.kernel == 1 && depth.pad_begin == 0 &&
         is_three(problem.geometry.height()) && is_three(problem.geometry.width());
}

}  // namespace

int choose_winograd_tile(const Processor& processor, const ConvProblem& problem) {
  if (!fits_winograd(problem)) {
    return 0;
  }
  // Costs are in cycles of a core that starts two vector multiply-adds in each.
  constexpr double kBytesPerCycle = 5;
  constexpr double kTransformCycles = 5;
  constexpr double kTileOverhead = 8;
  const int64_t lanes = processor.kernels.lanes;
  const auto input_vectors = static_cast<double>(divide_up(problem.inputs, lanes));
  const auto output_vectors = static_cast<double>(divide_up(problem.outputs, lanes));
  // Weights are fetched from memory while the products run, but not quite for free.
  const auto product_cost = [&](int64_t rows, int64_t matrices) {
    const double vectors = static_cast<double>(matrices * problem.inputs) * output_vectors;
    const double overhead = static_cast<double>(matrices > 9 ? matrices : 1) * kTileOverhead;
    const double multiplying =
        (vectors + overhead * output_vectors) * static_cast<double>(rows) / 2;
    const double fetching = vectors * static_cast<double>(lanes * sizeof(float)) / kBytesPerCycle;
    return std::max(multiplying, fetching) + std::min(multiplying, fetching) / 4;
  };
  int best = 0;
  double least = product_cost(problem.batch * problem.geometry.output_pixels(), 9);
  for (const int tile : {2, 4, 6}) {
    const int64_t positions = (tile + 2) * (tile + 2);
    const int64_t tiles = problem.batch * divide_up(problem.geometry.height().output, tile) *
                          divide_up(problem.geometry.width().output, tile);
    const double cost = product_cost(tiles, positions) + static_cast<double>(tiles * positions) *
                                                             (input_vectors + output_vectors) *
                                                             kTransformCycles;
    if (cost < least) {
      best = tile;
      least = cost;
    }
  }
  return best;
}

void lower_winograd_conv(Lowering& lowering, const ConvProblem& problem, int tile) {
  StepBuilder step = lowering.start(problem.node);
  Kernel kernel = flushing(WinogradConv(lowering, step, problem, tile));
  step.finish(fmt::format("conv_winograd_{0}x{0}", tile), std::move(kernel));
}

}  // namespace lamina::cpu
