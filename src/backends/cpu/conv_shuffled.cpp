// A transposed convolution with too few output channels to fill a vector, such as the last layer of
// a decoder or an inverse STFT. All the phases of its stride become the columns of one product,
// whose rows are then spread over the output.

#include "backends/cpu/conv.h"
#include "backends/cpu/conv_rows.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

Geometry gathering_geometry(const Geometry& transposed) {
  return {{as_gathering(transposed.depth()), as_gathering(transposed.height()),
           as_gathering(transposed.width())}};
}

class ShuffledConv {
 public:
  ShuffledConv(Lowering& lowering, StepBuilder& step, const ConvProblem& problem)
      : geometry_(problem.geometry),
        outputs_(problem.outputs),
        phase_(plain_phase(gathering_geometry(geometry_), false)),
        panels_(lowering.kernels, phase_.taps(), problem.inputs, count_phases(geometry_) * outputs_,
                false),
        width_(round_up(panels_.columns(), lowering.kernels.lanes)),
        blocks_(problem.batch * phase_.pixels(), panels_.floats() > kTaskValues ? 24 : 192, 6),
        rows_{geometry_, PadMode::constant, lowering.read_pixels(step, problem.data),
              lowering.zeros(step, problem.inputs * sizeof(float))},
        weights_(lowering.packed(step, problem.node.inputs[1], packing())),
        bias_(read_bias(lowering, step, problem)),
        finisher_(FinisherBuilder(lowering, step,
                                  Grid::of_pixels(lowering.fact(problem.node.outputs[0]).shape))
                      .finish(problem.node.epilogue, false)),
        output_(lowering.write_pixels(step, problem.node.outputs[0])) {
    step.need_scratch((blocks_.size() + 1) * width_ * sizeof(float) +
                      blocks_.size() * phase_.taps() * sizeof(float*));
  }

  void operator()(const Frame& frame) const {
    frame.team.parallel(blocks_.count(), [&](int64_t task, int thread) {
      const Range block = blocks_[task];
      auto* bias = frame.scratch<float>(thread);
      float* sums = bias + width_;
      auto* table = reinterpret_cast<const float**>(sums + blocks_.size() * width_);
      for (int64_t column = 0; bias_ && column < width_; ++column) {
        bias[column] =
            column < outputs_ ? frame.at<const float>(*bias_)[column] : bias[column - outputs_];
      }
      for_each_run(phase_, block,
                   [&](const LineRun& run) { rows_.list(frame, phase_, run, block.count, table); });
      panels_.multiply({.inputs = table,
                        .rows = block.count,
                        .taps = panels_.taps(),
                        .depth = panels_.depth(),
                        .weights = frame.at<const float>(weights_),
                        .columns = width_,
                        .output = sums,
                        .output_stride = width_,
                        .finish = {.bias = bias_ ? bias : nullptr}});
      for_each_run(phase_, block,
                   [&](const LineRun& run) { spread(frame, run, sums + run.row * width_); });
    });
  }

 private:
  /// Columns go by phase along each axis, and then by channel.
  Packing packing() const {
    const auto pack = [panels = panels_, geometry = geometry_, outputs = outputs_](
                          const float* from, float* to, Team& team) {
      std::fill_n(to, panels.floats(), 0.F);
      team.parallel(panels.count(), [&](int64_t panel, int /*thread*/) {
        const Range columns = panels.columns({panel, 1});
        const int64_t width = panels.width(panel);
        for (int64_t tap = 0; tap < panels.taps(); ++tap) {
          float* rows = to + panels.offset(columns.first) + tap * panels.depth() * width;
          for (int64_t column = columns.first; column < columns.end(); ++column) {
            const int64_t index = flat_kernel_index(geometry, column / outputs, tap);
            for (int64_t input = 0; index >= 0 && input < panels.depth(); ++input) {
              rows[input * width + column - columns.first] =
                  from[(input * outputs + column % outputs) * geometry.taps() + index];
            }
          }
        }
      });
    };
    const auto& [depth, height, width] = geometry_.axes;
    return {packing_form("shuffled", {depth.stride, height.stride, width.stride}), panels_.floats(),
            pack};
  }

  /// From a phase and a tap that are each counted through all axes. Negative if there is none.
  static int64_t flat_kernel_index(const Geometry& geometry, int64_t phase, int64_t tap) {
    std::array<int64_t, 3> phases;
    std::array<int64_t, 3> taps;
    for (size_t at = 3; at-- > 0;) {
      const WindowAxis& axis = geometry.axes[at];
      const int64_t count = divide_up(axis.kernel, axis.stride);
      phases[at] = phase % axis.stride;
      taps[at] = tap % count;
      phase /= axis.stride;
      tap /= count;
    }
    return kernel_index(geometry, true, phases, taps);
  }

  void spread(const Frame& frame, const LineRun& run, const float* sums) const {
    const auto& [depth, height, width] = geometry_.axes;
    const auto first_of = [&](size_t axis) {
      return first_gathered(geometry_.axes[axis]) + run.index[axis] * geometry_.axes[axis].stride;
    };
    const int64_t begin = std::max<int64_t>(first_of(2), 0);
    const int64_t end = std::min(first_of(2) + run.count * width.stride, width.output);
    for (int64_t line = 0; line < depth.stride * height.stride; ++line) {
      const int64_t z = first_of(0) + line / height.stride;
      const int64_t y = first_of(1) + line % height.stride;
      if (z < 0 || z >= depth.output || y < 0 || y >= height.output) {
        continue;
      }
      const int64_t pixel =
          ((run.image * depth.output + z) * height.output + y) * width.output + begin;
      const Block block{frame.at<float>(output_.address) + pixel * output_.stride, output_.stride,
                        end - begin, outputs_};
      interleave(sums + line * width.stride * outputs_, begin - first_of(2), block);
      finisher_.run_rest(frame, block, pixel, 0);
    }
  }

  /// Each row of sums has a pixel for each phase along the width, of which the first is `skipped`.
  void interleave(const float* sums, int64_t skipped, const Block& to) const {
    const int64_t stride = geometry_.width().stride;
    for (int64_t first = 0; first < std::min(stride, to.rows); ++first) {
      const int64_t place = skipped + first;
      for (int64_t channel = 0; channel < to.columns; ++channel) {
        const float* from = sums + place / stride * width_ + place % stride * to.columns + channel;
        for (int64_t pixel = first; pixel < to.rows; pixel += stride, from += width_) {
          to.data[pixel * to.stride + channel] = *from;
        }
      }
    }
  }

  Geometry geometry_;
  int64_t outputs_;
  Phase phase_;
  Panels panels_;
  /// The floats in a row of sums.
  int64_t width_;
  Pieces blocks_;
  InputRows rows_;
  Address weights_;
  std::optional<Address> bias_;
  Finisher finisher_;
  Pixels output_;
};

void lower_shuffled_conv(Lowering& lowering, const ConvProblem& problem, int64_t /*variant*/) {
  StepBuilder step = lowering.start(problem.node);
  Kernel kernel = flushing(ShuffledConv(lowering, step, problem));
  step.finish("conv_shuffled", std::move(kernel));
}

}  // namespace

void offer_shuffled(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  const auto is_dilated = [](const WindowAxis& axis) { return axis.dilation > 1; };
  if (!problem.op.transposed || problem.groups > 1 || problem.outputs >= lowering.kernels.lanes ||
      std::ranges::any_of(problem.geometry.axes, is_dilated)) {
    return;
  }
  const Geometry plain = gathering_geometry(problem.geometry);
  const auto spreading = static_cast<double>(lowering.fact(problem.node.outputs[0]).size());
  best.consider(
      {spreading + product_cycles(lowering, problem, 1, problem.batch * plain.output_pixels(),
                                  plain.taps() * problem.inputs,
                                  count_phases(problem.geometry) * problem.outputs),
       lower_shuffled_conv});
}

}  // namespace lamina::cpu
