// Convolution by Winograd's method along one axis, for any kernel of two or more taps.

#include "backends/cpu/conv_phases.h"
#include "backends/cpu/line_inputs.h"

namespace lamina::cpu {
namespace {

/// Gathers the outputs of tiles into runs of evenly spaced pixels, which the rest of an epilogue
/// takes much faster than it would single tiles.
class PixelRuns {
 public:
  /// A run's pixels are `unit` apart, and a tile's `step`.
  PixelRuns(int64_t unit, int64_t step, FunctionRef<void(Range)> take)
      : unit_(unit), step_(step), take_(take) {}

  void add_tile(Range pixels) {
    if (pixels.count != tile_.count || pixels.first != tile_.first + abreast_ * unit_) {
      close_tiles();
      tile_ = pixels;
    }
    ++abreast_;
  }

  void close() {
    close_tiles();
    take_(run_);
  }

 private:
  void close_tiles() {
    for (int64_t index = 0; index < tile_.count; ++index) {
      const int64_t first = tile_.first + index * step_;
      if (first != run_.first + run_.count * unit_) {
        take_(run_);
        run_ = {first, 0};
      }
      run_.count += abreast_;
    }
    abreast_ = 0;
  }

  int64_t unit_;
  int64_t step_;
  FunctionRef<void(Range)> take_;
  /// The first of some tiles that are side by side.
  Range tile_;
  int64_t abreast_ = 0;
  Range run_;
};

/// Whether lanes run along the depth, as for few outputs they should.
bool has_narrow_products(const Kernels& kernels, const ConvProblem& problem,
                         const LineScheme& scheme) {
  return problem.group_inputs() % kernels.lanes == 0 &&
         Panels(kernels, scheme.all_strands(), problem.group_inputs(), problem.group_outputs())
             .is_narrow();
}

class ToomCookConv {
 public:
  ToomCookConv(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
               const LineScheme& scheme)
      : scheme_(scheme),
        kernels_(toom_cook_kernels(lowering.kernels.isa, scheme.points)),
        geometry_(problem.geometry),
        outputs_(problem.group_outputs()),
        inputs_(lowering, step, problem, scheme),
        layout_(lowering.kernels, scheme.points, scheme.all_strands() * problem.group_inputs(),
                outputs_, kChunkColumns, has_narrow_products(lowering.kernels, problem, scheme)),
        products_(lowering, step, layout_, scheme.all_tiles(problem.batch), problem.groups,
                  scheme.phase_count(), inputs_.overlap()),
        weights_(lowering.packed(step, problem.node.inputs[1], packing(problem))),
        finisher_(make_conv_finisher(lowering, step, problem)),
        output_(lowering.write_pixels(step, problem.node.outputs[0])) {
    for (size_t axis = 0; problem.op.transposed && axis < 3; ++axis) {
      first_output_[axis] = first_gathered(geometry_.axes[axis]);
    }
    const int64_t reach = scheme.spacing * scheme.size;
    const int64_t lead = lead_of(scheme.window, scheme.axis == 1 ? reach : 1) +
                         (scheme.axis == 2 ? scheme.spacing * scheme.points : 0);
    products_.look_ahead({lowering.processor, inputs_.pixels(), sizeof(float),
                          problem.batch * geometry_.input_pixels(), lead,
                          scheme.all_tiles(problem.batch)});
  }

  void operator()(const Frame& frame) const {
    products_(
        frame, frame.at<const float>(weights_),
        [&](const TileProducts::Inputs& block) { inputs_(frame, block); },
        [&](const TileProducts::Result& result) { transform_output(frame, result); });
  }

 private:
  static constexpr int64_t kChunkColumns = 64;

  Packing packing(const ConvProblem& problem) const {
    const bool transposed = problem.op.transposed;
    const int64_t matrices = problem.groups * scheme_.phase_count();
    const auto pack = [=, scheme = scheme_, layout = layout_, transform = kernels_.weights,
                       geometry = geometry_, inputs = problem.group_inputs(),
                       outputs = outputs_](const float* from, float* to, Team& team) {
      const int64_t input_stride = geometry.taps() * (transposed ? outputs : 1);
      const int64_t output_stride = geometry.taps() * (transposed ? 1 : inputs);
      layout.pack(to, matrices, team, [&](const TileWeights::Row& row) {
        const float* kernel =
            from + row.matrix / scheme.phase_count() * inputs * outputs * geometry.taps() +
            row.index % inputs * input_stride + row.columns.first * output_stride;
        const LineCell phase = scheme.phase(row.matrix % scheme.phase_count());
        LineCell tap = scheme.first_tap(row.index / inputs);
        std::array<float, kManyPoints * TileWeights::kWidestPanel> taps;
        for (int64_t index = 0; index < scheme.taps; ++index, tap[scheme.axis] += scheme.strands) {
          const int64_t place = kernel_index(geometry, transposed, phase, tap);
          const int64_t count = place >= 0 ? row.columns.count : 0;
          float* line = taps.data() + index * row.width;
          for (int64_t column = 0; column < count; ++column) {
            line[column] = kernel[column * output_stride + place];
          }
          std::fill(line + count, line + row.width, 0.F);
        }
        transform(taps.data(), scheme.taps, row.width, row.to, row.position_stride);
      });
    };
    const auto& [depth, height, width] = geometry_.axes;
    return {packing_form("line",
                         {scheme_.axis, scheme_.points, depth.stride, height.stride, width.stride,
                          problem.groups, transposed ? 1 : 0, scheme_.shares_pixels ? 1 : 0}),
            matrices * layout_.floats(), pack};
  }

  void transform_output(const Frame& frame, const TileProducts::Result& result) const {
    const LineCell pitch = pitches_of(geometry_, &WindowAxis::output);
    const LineCell phase = scheme_.phase(result.matrix);
    const int64_t column = result.group * outputs_ + result.columns.first;
    const int64_t step = scheme_.spacing * scheme_.phases[scheme_.axis];
    const int64_t pixel_step = step * pitch[scheme_.axis];
    // In pixels, from the outputs of a tile to those of its neighbour in the same phase.
    const int64_t unit = scheme_.phases[geometry_.width().output > 1 ? 2 : scheme_.axis];
    // Tiles follow each other along the width, or else along their own axis. Two neighbours or one
    // whole tile ahead is far enough for a fetch to arrive.
    const bool go_abreast = scheme_.axis != 2 && geometry_.width().output > 1;
    const int64_t ahead = (go_abreast ? 2 * unit : scheme_.size * pixel_step) * output_.stride;
    const Finish finish = finisher_.in_registers(frame);
    float* output = frame.at<float>(output_.address) + column;
    const auto run_rest = [&](Range run) {
      finisher_.run_rest(frame,
                         {output + run.first * output_.stride, unit * output_.stride, run.count,
                          result.columns.count},
                         run.first, column, unit);
    };
    PixelRuns runs(unit, pixel_step, run_rest);
    scheme_.for_each_tile(result.tiles, [&](int64_t index, const LineScheme::Tile& tile) {
      LineCell cell;
      int64_t pixel = tile.image * geometry_.output_pixels();
      for (size_t at = 0; at < 3; ++at) {
        cell[at] = tile.cell[at] * scheme_.phases[at] + first_output_[at] + phase[at];
        pixel += cell[at] * pitch[at];
      }
      const auto is_outside = [&](int64_t at) {
        return cell[at] < 0 || cell[at] >= geometry_.axes[at].output;
      };
      const int64_t room = geometry_.axes[scheme_.axis].output - cell[scheme_.axis];
      const int64_t begin = cell[scheme_.axis] < 0 ? 1 : 0;
      const int64_t end = room >= scheme_.size * step ? scheme_.size : divide_up(room, step);
      if (end <= begin || std::ranges::any_of(scheme_.others, is_outside)) {
        return;
      }
      pixel += begin * pixel_step;
      kernels_.output({result.products + index * result.tile_stride, result.position_stride,
                       result.columns.count, scheme_.size, begin, end,
                       output + pixel * output_.stride, output_.stride, pixel_step,
                       finish.at(pixel, column), ahead});
      if (finisher_.has_rest()) {
        runs.add_tile({pixel, end - begin});
      }
    });
    runs.close();
  }

  LineScheme scheme_;
  ToomCookKernels kernels_;
  Geometry geometry_;
  /// The channels of one group.
  int64_t outputs_;
  LineCell first_output_{};
  LineInputs inputs_;
  TileWeights layout_;
  TileProducts products_;
  Address weights_;
  Finisher finisher_;
  Pixels output_;
};

/// What it takes to transform the inputs and the outputs of one tile.
double line_transform_cycles(const ConvProblem& problem, const LineScheme& scheme, int64_t lanes) {
  // For each position of a vector, and for each call of a transform.
  const double position_cycles = scheme.points == kFewPoints ? 3 : 4;
  constexpr double kCallCycles = 40;
  const WindowAxis& width = scheme.window.width();
  const int64_t inputs = problem.group_inputs();
  const auto cycles = [&](int64_t floats) {
    return static_cast<double>(scheme.points * divide_up(floats, lanes)) * position_cycles +
           kCallCycles;
  };
  const double outputs =
      static_cast<double>(scheme.phase_count()) * cycles(problem.group_outputs());
  if (scheme.shares_pixels) {
    const int64_t tiles = std::min(width.output, TileProducts::kOverlapTiles);
    const int64_t pixels = (tiles - 1) * width.stride + width.kernel;
    const int64_t joined = problem.groups == 1 ? pixels : 1;
    const int64_t calls = scheme.all_strands() / width.kernel * pixels / joined;
    return outputs +
           static_cast<double>(calls) * cycles(joined * inputs) / static_cast<double>(tiles);
  }
  const int64_t joined =
      scheme.axis == 2 && width.dilation == 1 && problem.groups == 1 ? scheme.strands : 1;
  const int64_t calls = scheme.all_strands() / joined;
  return outputs + static_cast<double>(calls) * cycles(joined * inputs);
}

}  // namespace

void lower_toom_cook_conv(Lowering& lowering, const ConvProblem& problem, int64_t variant) {
  const LineScheme scheme(problem, variant);
  StepBuilder step(lowering.builder, "cpu");
  if (problem.activation != nullptr) {
    step.computes(*problem.activation);
  }
  step.computes(problem.node);
  Kernel kernel = flushing(ToomCookConv(lowering, step, problem, scheme));
  step.save_work(static_cast<double>(problem.geometry.taps() * scheme.size) /
                 static_cast<double>(scheme.phase_count() * scheme.all_strands() * scheme.points));
  step.finish(scheme.points == kFewPoints ? "conv_winograd_8" : "conv_winograd_12",
              std::move(kernel));
}

void offer_toom_cook(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  // A near tie is not worth the error and the memory.
  constexpr double kMargin = 1.05;
  // Many points have six times the error of few, which a few microseconds are not worth either.
  constexpr double kManyPointsMargin = 20'000;
  const Kernels& kernels = lowering.kernels;
  for (int64_t axis = 3; axis-- > 0;) {
    for (const int64_t points : {kFewPoints, kManyPoints}) {
      if (!LineScheme::fits(problem, axis)) {
        break;
      }
      const int64_t variant = LineScheme::variant_of(axis, points);
      const LineScheme scheme(problem, variant);
      const int64_t tiles = scheme.all_tiles(problem.batch);
      const int64_t matrices = problem.groups * scheme.phase_count() * points;
      const int64_t depth = scheme.all_strands() * problem.group_inputs();
      const int64_t columns = problem.group_outputs();
      double cycles = product_cycles(lowering, problem, matrices, tiles, depth, columns);
      if (has_narrow_products(kernels, problem, scheme)) {
        cycles = std::min(cycles, narrow_cycles(kernels, matrices * tiles, depth, columns));
      }
      cycles += static_cast<double>(problem.groups) * static_cast<double>(tiles) *
                line_transform_cycles(problem, scheme, kernels.lanes);
      cycles += points == kManyPoints ? kManyPointsMargin : 0;
      best.consider({cycles * kMargin, lower_toom_cook_conv, variant});
    }
  }
}

}  // namespace lamina::cpu
