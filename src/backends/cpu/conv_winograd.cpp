// 3x3 convolution by Winograd's F(m x m, 3 x 3). That takes (m + 2)^2 multiplications for m^2
// outputs, where a direct sum takes 9 m^2. In three dimensions, the planes under the kernel count
// as further channels.

#include "backends/cpu/conv.h"
#include "backends/cpu/conv_tiles.h"

namespace lamina::cpu {
namespace {

int64_t count_square_tiles(const ConvProblem& problem, int64_t tile) {
  const auto& [depth, height, width] = problem.geometry.axes;
  return problem.batch * depth.output * divide_up(height.output, tile) *
         divide_up(width.output, tile);
}

class WinogradConv {
 public:
  WinogradConv(Lowering& lowering, StepBuilder& step, const ConvProblem& problem, int tile)
      : transforms_(lowering.kernels.winograd[tile / 2 - 1]),
        depth_(problem.geometry.depth()),
        height_(problem.geometry.height()),
        width_(problem.geometry.width()),
        pad_mode_(problem.op.pad_mode),
        tile_(tile),
        tiles_down_(divide_up(height_.output, tile)),
        tiles_across_(divide_up(width_.output, tile)),
        inputs_(problem.inputs),
        layout_(lowering.kernels, (tile_ + 2) * (tile_ + 2), depth_.kernel * inputs_,
                problem.outputs, kChunkColumns),
        products_(lowering, step, layout_, count_square_tiles(problem, tile)),
        input_(lowering.read_pixels(step, problem.node.inputs[0])),
        weights_(lowering.packed(step, problem.node.inputs[1], packing())),
        zeros_(lowering.zeros(step, inputs_ * sizeof(float))),
        finisher_(make_conv_finisher(lowering, step, problem)),
        output_(lowering.write_pixels(step, problem.node.outputs[0])) {
    products_.look_ahead({lowering.processor, input_, sizeof(float),
                          problem.batch * problem.geometry.input_pixels(),
                          lead_of(problem.geometry, tile), count_square_tiles(problem, tile)});
  }

  void operator()(const Frame& frame) const {
    products_(
        frame, frame.at<const float>(weights_),
        [&](const TileProducts::Inputs& block) {
          for (int64_t index = 0; index < block.tiles.count; ++index) {
            transform_input(frame, block.tiles.first + index, block.to + index * block.tile_stride,
                            block.position_stride);
          }
        },
        [&](const TileProducts::Result& result) { transform_output(frame, result); });
  }

 private:
  static constexpr int64_t kChunkColumns = 32;
  static constexpr int64_t kLongestSide = 8;

  /// A tile's first output, in a plane that is counted through all images.
  struct Corner {
    int64_t plane;
    int64_t y;
    int64_t x;
  };

  Packing packing() const {
    const auto pack = [layout = layout_, transform = transforms_.weights, inputs = inputs_,
                       planes = depth_.kernel](const float* from, float* to, Team& team) {
      layout.pack(to, 1, team, [&](const TileWeights::Row& row) {
        std::array<float, 9 * TileWeights::kWidestPanel> taps;
        const float* kernel = from + (row.index % inputs * planes + row.index / inputs) * 9;
        for (int64_t column = 0; column < row.width; ++column) {
          const int64_t first = (row.columns.first + column) * layout.depth() * 9;
          for (int64_t tap = 0; tap < 9; ++tap) {
            taps[tap * row.width + column] = column < row.columns.count ? kernel[first + tap] : 0;
          }
        }
        transform(taps.data(), row.width, row.to, row.position_stride);
      });
    };
    return {packing_form("winograd", {tile_}), layout_.floats(), pack};
  }

  Corner corner_of(int64_t tile) const {
    const int64_t line = tile / tiles_across_;
    return {line / tiles_down_, line % tiles_down_ * tile_, tile % tiles_across_ * tile_};
  }

  void transform_input(const Frame& frame, int64_t tile, float* to, int64_t position_stride) const {
    const Corner corner = corner_of(tile);
    // What lies beyond the padding reaches no output that is kept, but would add rounding error.
    const auto source = [&](const WindowAxis& axis, int64_t padded) {
      return padded < axis.output + 2 ? source_index(padded - axis.pad_begin, axis.input, pad_mode_)
                                      : -1;
    };
    const auto* input = frame.at<const float>(input_.address);
    const auto* zeros = frame.at<const float>(zeros_);
    const int64_t side = tile_ + 2;
    std::array<int64_t, kLongestSide> xs;
    for (int64_t column = 0; column < side; ++column) {
      xs[column] = source(width_, corner.x + column);
    }
    std::array<const float*, kLongestSide * kLongestSide> pixels;
    for (int64_t tap = 0; tap < depth_.kernel; ++tap) {
      const int64_t z =
          source_index(depth_.position(corner.plane % depth_.output, tap), depth_.input, pad_mode_);
      const int64_t plane = corner.plane / depth_.output * depth_.input + z;
      for (int64_t row = 0; row < side; ++row) {
        const int64_t y = source(height_, corner.y + row);
        const int64_t line = (plane * height_.input + y) * width_.input;
        for (int64_t column = 0; column < side; ++column) {
          pixels[row * side + column] =
              (z | y | xs[column]) < 0 ? zeros : input + (line + xs[column]) * input_.stride;
        }
      }
      transforms_.input(pixels.data(), input_.stride, inputs_, to + tap * inputs_, position_stride);
    }
  }

  void transform_output(const Frame& frame, const TileProducts::Result& result) const {
    const Range tiles = result.tiles;
    const Range columns = result.columns;
    const Finish finish = finisher_.in_registers(frame);
    float* output = frame.at<float>(output_.address) + columns.first;
    // Tiles side by side are finished together, so that the rest of the epilogue has long lines.
    for (int64_t done = 0; done < tiles.count;) {
      const Corner corner = corner_of(tiles.first + done);
      const int64_t first = (corner.plane * height_.output + corner.y) * width_.output + corner.x;
      const int64_t height = std::min(tile_, height_.output - corner.y);
      const int64_t width = std::min((tiles.count - done) * tile_, width_.output - corner.x);
      for (int64_t x = 0; x < width; x += tile_, ++done) {
        transforms_.output({result.products + done * result.tile_stride, result.position_stride,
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

  WinogradKernels transforms_;
  WindowAxis depth_;
  WindowAxis height_;
  WindowAxis width_;
  PadMode pad_mode_;
  int64_t tile_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t inputs_;
  TileWeights layout_;
  TileProducts products_;
  Pixels input_;
  Address weights_;
  Address zeros_;
  Finisher finisher_;
  Pixels output_;
};

bool fits_winograd(const ConvProblem& problem) {
  const auto is_three = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return !problem.op.transposed && problem.op.groups == 1 && is_three(problem.geometry.height()) &&
         is_three(problem.geometry.width());
}

void lower_winograd_conv(Lowering& lowering, const ConvProblem& problem, int64_t tile) {
  constexpr std::array kNames = {"conv_winograd_2x2", "conv_winograd_4x4", "conv_winograd_6x6"};
  StepBuilder step = lowering.start(problem.node);
  Kernel kernel = flushing(WinogradConv(lowering, step, problem, static_cast<int>(tile)));
  step.save_work(static_cast<double>(9 * tile * tile) /
                 static_cast<double>((tile + 2) * (tile + 2)));
  step.finish(kNames[tile / 2 - 1], std::move(kernel));
}

}  // namespace

void offer_winograd(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  if (!fits_winograd(problem)) {
    return;
  }
  // For each position of a vector, as measured inside networks on AVX2. In cache it is about 5.
  constexpr double kTransformCycles = 6.5;
  const int64_t lanes = lowering.kernels.lanes;
  const int64_t planes = problem.geometry.depth().kernel;
  const auto vectors = static_cast<double>(planes * divide_up(problem.inputs, lanes) +
                                           divide_up(problem.outputs, lanes));
  for (const int64_t tile : {2, 4, 6}) {
    const int64_t positions = (tile + 2) * (tile + 2);
    const int64_t tiles = count_square_tiles(problem, tile);
    const double transforming =
        static_cast<double>(tiles) * static_cast<double>(positions) * vectors * kTransformCycles;
    best.consider({transforming + product_cycles(lowering, problem, positions, tiles,
                                                 planes * problem.inputs, problem.outputs),
                   lower_winograd_conv, tile});
  }
}

}  // namespace lamina::cpu
