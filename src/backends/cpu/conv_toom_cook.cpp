// Convolution by Winograd's method along one axis, for any kernel of two or more taps.
//
// A tile takes n inputs to m outputs of r taps. The taps of a longer kernel are dealt out in turn
// to several strands of r, which count as further channels, as do the taps along the other axes.
// The taps of a strand lie apart, and so do the outputs of a tile: its neighbours fill the gaps.
// Dilation only widens them, and a stride only multiplies the strands. A transposed convolution is
// a plain one for each phase of its stride, all on the same transformed inputs.

#include "backends/cpu/kernels/toom_cook.h"

#include "backends/cpu/conv.h"
#include "backends/cpu/conv_phases.h"
#include "backends/cpu/conv_tiles.h"

namespace lamina::cpu {
namespace {

/// How one axis is cut into tiles. Only `tiles` depends on the input's size, so a weight has at
/// most one packing for each axis and number of points.
struct LineScheme {
  LineScheme(const ConvProblem& problem, int64_t variant)
      : axis(variant % 3),
        points(variant / 3),
        line(problem.op.transposed ? as_gathering(problem.geometry.axes[axis])
                                   : problem.geometry.axes[axis]),
        phases(problem.op.transposed ? problem.geometry.axes[axis].stride : 1) {
    const int64_t length = divide_up(line.kernel, line.stride);
    int64_t pieces = 0;
    for (int64_t candidate = 2; candidate <= std::min(length, points - 3); ++candidate) {
      const int64_t outputs = points + 1 - candidate;
      if (pieces == 0 || divide_up(length, candidate) * size < pieces * outputs) {
        pieces = divide_up(length, candidate);
        taps = candidate;
        size = outputs;
      }
    }
    strands = pieces * line.stride;
    spacing = pieces * line.dilation;
    tiles = line.output / (spacing * size) * spacing +
            std::min(line.output % (spacing * size), spacing);
  }

  static int64_t variant_of(int64_t axis, int64_t points) { return points * 3 + axis; }

  int64_t axis;
  int64_t points;
  WindowAxis line;
  int64_t phases;
  /// Of one strand.
  int64_t taps = 0;
  /// The outputs of a tile, and the distance from one to the next.
  int64_t size = 0;
  int64_t spacing = 0;
  int64_t strands = 0;
  int64_t tiles = 0;
};

/// The strands of all axes.
int64_t count_strands(const ConvProblem& problem, const LineScheme& scheme) {
  return problem.geometry.taps() / problem.geometry.axes[scheme.axis].kernel * scheme.strands;
}

int64_t count_line_tiles(const ConvProblem& problem, const LineScheme& scheme) {
  return problem.batch * problem.geometry.output_pixels() /
         problem.geometry.axes[scheme.axis].output * scheme.tiles;
}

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

class ToomCookConv {
 public:
  ToomCookConv(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
               const LineScheme& scheme)
      : scheme_(scheme),
        kernels_(toom_cook_kernels(lowering.kernels.isa, scheme.points)),
        geometry_(problem.geometry),
        others_{scheme.axis == 0 ? 1 : 0, scheme.axis == 2 ? 1 : 2},
        pad_mode_(problem.op.pad_mode),
        slope_(problem.input_slope),
        inputs_(problem.group_inputs()),
        outputs_(problem.group_outputs()),
        first_output_(problem.op.transposed ? first_gathered(geometry_.axes[scheme.axis]) : 0),
        layout_(lowering.kernels, scheme.points, count_strands(problem, scheme) * inputs_, outputs_,
                kChunkColumns),
        products_(lowering, step, layout_, count_line_tiles(problem, scheme), problem.groups,
                  scheme.phases),
        input_(lowering.read_pixels(step, problem.data)),
        weights_(lowering.packed(step, problem.node.inputs[1], packing(problem))),
        zeros_(lowering.zeros(step, inputs_ * sizeof(float))),
        finisher_(make_conv_finisher(lowering, step, problem)),
        output_(lowering.write_pixels(step, problem.node.outputs[0])) {}

  void operator()(const Frame& frame) const {
    products_(
        frame, frame.at<const float>(weights_),
        [&](int64_t group, Range tiles, float* to, int64_t stride, int64_t position_stride) {
          for_each_tile(tiles, [&](int64_t index, const Tile& tile) {
            transform_input(frame, group, tile, to + index * stride, position_stride);
          });
        },
        [&](const TileProducts::Result& result) { transform_output(frame, result); });
  }

 private:
  static constexpr int64_t kChunkColumns = 64;

  using Cell = std::array<int64_t, 3>;

  /// Its first output.
  struct Tile {
    int64_t image;
    Cell cell;
  };

  /// The distance between neighbours along each axis of a dense block.
  Cell pitches(int64_t WindowAxis::* size) const {
    return {geometry_.height().*size * geometry_.width().*size, geometry_.width().*size, 1};
  }

  Packing packing(const ConvProblem& problem) const {
    const bool transposed = problem.op.transposed;
    const int64_t matrices = problem.groups * scheme_.phases;
    const auto pack = [=, scheme = scheme_, layout = layout_, transform = kernels_.weights,
                       geometry = geometry_, others = others_, inputs = inputs_, outputs = outputs_,
                       pitch = pitches(&WindowAxis::kernel)](const float* from, float* to,
                                                             Team& team) {
      const WindowAxis& axis = geometry.axes[scheme.axis];
      const int64_t input_stride = geometry.taps() * (transposed ? outputs : 1);
      const int64_t output_stride = geometry.taps() * (transposed ? 1 : inputs);
      layout.pack(to, matrices, team, [&](const TileWeights::Row& row) {
        const int64_t strand = row.index / inputs;
        const int64_t across = strand / scheme.strands;
        const int64_t inner_kernel = geometry.axes[others[1]].kernel;
        const float* kernel =
            from + row.matrix / scheme.phases * inputs * outputs * geometry.taps() +
            row.index % inputs * input_stride + row.columns.first * output_stride +
            across / inner_kernel * pitch[others[0]] + across % inner_kernel * pitch[others[1]];
        std::array<float, kManyPoints * TileWeights::kWidestPanel> taps;
        for (int64_t index = 0; index < scheme.taps; ++index) {
          int64_t tap = index * scheme.strands + strand % scheme.strands;
          tap = transposed ? gathered_tap(axis, row.matrix % scheme.phases, tap) : tap;
          const int64_t count = tap >= 0 && tap < axis.kernel ? row.columns.count : 0;
          float* line = taps.data() + index * row.width;
          for (int64_t column = 0; column < count; ++column) {
            line[column] = kernel[column * output_stride + tap * pitch[scheme.axis]];
          }
          std::fill(line + count, line + row.width, 0.F);
        }
        transform(taps.data(), scheme.taps, row.width, row.to, row.position_stride);
      });
    };
    return {packing_form("line", {scheme_.axis, scheme_.points, geometry_.axes[scheme_.axis].stride,
                                  problem.groups, transposed ? 1 : 0}),
            matrices * layout_.floats(), pack};
  }

  template <class Visitor>
  void for_each_tile(Range tiles, const Visitor& visit) const {
    Cell counts{geometry_.depth().output, geometry_.height().output, geometry_.width().output};
    counts[scheme_.axis] = scheme_.tiles;
    Cell place{};
    int64_t image = tiles.first;
    for (size_t axis = 3; axis-- > 0;) {
      place[axis] = image % counts[axis];
      image /= counts[axis];
    }
    for (int64_t index = 0; index < tiles.count; ++index) {
      Tile tile{image, place};
      int64_t& along = tile.cell[scheme_.axis];
      along += along / scheme_.spacing * scheme_.spacing * (scheme_.size - 1);
      visit(index, tile);
      image += next_index(place, counts) ? 0 : 1;
    }
  }

  /// The strands along one line, which is null if it is padding.
  void transform_line(const float* line, int64_t pitch, int64_t first, const float* zeros,
                      float* to, int64_t position_stride) const {
    const WindowAxis& axis = scheme_.line;
    const int64_t step = scheme_.spacing * axis.stride;
    // What lies beyond this reaches no output that is kept, but would add rounding error.
    const int64_t last_read = axis.position(axis.output - 1, axis.kernel - 1);
    const int64_t last = axis.position(first, scheme_.strands - 1) + (scheme_.points - 1) * step;
    const bool is_inside = line != nullptr && axis.position(first, 0) >= 0 &&
                           last <= std::min(axis.input - 1, last_read);
    const int64_t joined = is_inside && axis.dilation * pitch == inputs_ ? scheme_.strands : 1;
    std::array<const float*, kManyPoints> pixels;
    for (int64_t strand = 0; strand < scheme_.strands; strand += joined) {
      int64_t position = axis.position(first, strand);
      for (int64_t index = 0; index < scheme_.points; ++index, position += step) {
        const int64_t source = is_inside ? position
                               : line != nullptr && position <= last_read
                                   ? source_index(position, axis.input, pad_mode_)
                                   : -1;
        pixels[index] = source < 0 ? zeros : line + source * pitch;
      }
      kernels_.input(pixels.data(), joined * inputs_, slope_, to + strand * inputs_,
                     position_stride);
    }
  }

  void transform_input(const Frame& frame, int64_t group, const Tile& tile, float* to,
                       int64_t position_stride) const {
    const Cell pitch = pitches(&WindowAxis::input);
    const auto source = [&](int64_t axis, int64_t tap) {
      const WindowAxis& along = geometry_.axes[axis];
      return source_index(along.position(tile.cell[axis], tap), along.input, pad_mode_) *
             pitch[axis];
    };
    const float* image = frame.at<const float>(input_.address) + group * inputs_ +
                         tile.image * geometry_.input_pixels() * input_.stride;
    for (int64_t outer = 0; outer < geometry_.axes[others_[0]].kernel; ++outer) {
      for (int64_t inner = 0; inner < geometry_.axes[others_[1]].kernel; ++inner) {
        const int64_t a = source(others_[0], outer);
        const int64_t b = source(others_[1], inner);
        transform_line((a | b) < 0 ? nullptr : image + (a + b) * input_.stride,
                       pitch[scheme_.axis] * input_.stride, tile.cell[scheme_.axis],
                       frame.at<const float>(zeros_), to, position_stride);
        to += scheme_.strands * inputs_;
      }
    }
  }

  void transform_output(const Frame& frame, const TileProducts::Result& result) const {
    const Cell pitch = pitches(&WindowAxis::output);
    const int64_t column = result.group * outputs_ + result.columns.first;
    const int64_t step = scheme_.spacing * scheme_.phases;
    const int64_t pixel_step = step * pitch[scheme_.axis];
    const Finish finish = finisher_.in_registers(frame);
    float* output = frame.at<float>(output_.address) + column;
    const auto run_rest = [&](Range run) {
      finisher_.run_rest(frame,
                         {output + run.first * output_.stride, scheme_.phases * output_.stride,
                          run.count, result.columns.count},
                         run.first, column, scheme_.phases);
    };
    PixelRuns runs(scheme_.phases, pixel_step, run_rest);
    for_each_tile(result.tiles, [&](int64_t index, Tile tile) {
      int64_t& along = tile.cell[scheme_.axis];
      along = along * scheme_.phases + first_output_ + result.matrix;
      const int64_t room = geometry_.axes[scheme_.axis].output - along;
      const int64_t begin = along < 0 ? 1 : 0;
      const int64_t end = room >= scheme_.size * step ? scheme_.size : divide_up(room, step);
      if (end <= begin) {
        return;
      }
      const int64_t pixel = tile.image * geometry_.output_pixels() + tile.cell[0] * pitch[0] +
                            tile.cell[1] * pitch[1] + tile.cell[2] + begin * pixel_step;
      kernels_.output({result.products + index * result.tile_stride, result.position_stride,
                       result.columns.count, scheme_.size, begin, end,
                       output + pixel * output_.stride, output_.stride, pixel_step,
                       finish.at(pixel, column)});
      if (finisher_.has_rest()) {
        runs.add_tile({pixel, end - begin});
      }
    });
    runs.close();
  }

  LineScheme scheme_;
  ToomCookKernels kernels_;
  Geometry geometry_;
  /// The two other axes.
  std::array<int64_t, 2> others_;
  PadMode pad_mode_;
  float slope_;
  /// The channels of one group.
  int64_t inputs_;
  int64_t outputs_;
  int64_t first_output_;
  TileWeights layout_;
  TileProducts products_;
  Pixels input_;
  Address weights_;
  Address zeros_;
  Finisher finisher_;
  Pixels output_;
};

bool fits_toom_cook(const ConvProblem& problem, int64_t index) {
  const WindowAxis& axis = problem.geometry.axes[index];
  if (axis.kernel <= axis.stride) {
    return false;
  }
  if (!problem.op.transposed) {
    return axis.stride == 1 || axis.dilation == 1;
  }
  return axis.dilation == 1 && std::ranges::count_if(problem.geometry.axes, is_identity) == 2;
}

}  // namespace

void lower_toom_cook_conv(Lowering& lowering, const ConvProblem& problem, int64_t variant) {
  const LineScheme scheme(problem, variant);
  StepBuilder step = lowering.start(problem.node);
  if (problem.activation != nullptr) {
    step.computes(*problem.activation);
  }
  Kernel kernel = flushing(ToomCookConv(lowering, step, problem, scheme));
  step.save_work(static_cast<double>(problem.geometry.axes[scheme.axis].kernel * scheme.size) /
                 static_cast<double>(scheme.phases * scheme.strands * scheme.points));
  step.finish(scheme.points == kFewPoints ? "conv_winograd_8" : "conv_winograd_12",
              std::move(kernel));
}

void offer_toom_cook(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  // Cycles for each position of a vector, and for each call of a transform.
  constexpr double kFewPointCycles = 3;
  constexpr double kManyPointCycles = 4;
  constexpr double kCallCycles = 40;
  // A near tie is not worth the error and the memory.
  constexpr double kMargin = 1.05;
  const int64_t lanes = lowering.kernels.lanes;
  const int64_t inputs = problem.group_inputs();
  for (int64_t axis = 3; axis-- > 0;) {
    for (const int64_t points : {kFewPoints, kManyPoints}) {
      if (!fits_toom_cook(problem, axis)) {
        break;
      }
      const LineScheme scheme(problem, LineScheme::variant_of(axis, points));
      const int64_t strands = count_strands(problem, scheme);
      const int64_t joined =
          axis == 2 && scheme.line.dilation == 1 && problem.groups == 1 ? scheme.strands : 1;
      const int64_t tiles = count_line_tiles(problem, scheme);
      const int64_t vectors = strands / joined * divide_up(joined * inputs, lanes) +
                              scheme.phases * divide_up(problem.group_outputs(), lanes);
      const int64_t calls = strands / joined + scheme.phases;
      const double tile_cycles = static_cast<double>(points * vectors) *
                                     (points == kFewPoints ? kFewPointCycles : kManyPointCycles) +
                                 static_cast<double>(calls) * kCallCycles;
      const double cycles =
          static_cast<double>(problem.groups) * static_cast<double>(tiles) * tile_cycles +
          product_cycles(lowering, problem, problem.groups * scheme.phases * points, tiles,
                         strands * inputs, problem.group_outputs());
      best.consider({cycles * kMargin, lower_toom_cook_conv, LineScheme::variant_of(axis, points)});
    }
  }
}

}  // namespace lamina::cpu
