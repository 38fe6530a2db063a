// Convolution as a matrix product whose rows are pixels. Each task lists where the inputs of its
// pixels lie, tap by tap, and the product reads them in place.

#include <fmt/format.h>

#include "backends/cpu/conv_weights.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

/// One phase, with the same weights' packing and tasks for each group.
struct PhaseProduct {
  Phase phase;
  Panels panels;
  /// Of its first group's panels, in the packed weights.
  int64_t weight_offset = 0;
  /// Absent if the phase has no pixels.
  std::optional<Blocking> blocking;
};

class DirectConv {
 public:
  DirectConv(Lowering& lowering, StepBuilder& step, const ConvProblem& problem)
      : geometry_(problem.geometry),
        pad_mode_(problem.op.pad_mode),
        groups_(problem.groups),
        group_inputs_(problem.group_inputs()),
        scatters_(problem.op.transposed) {
    const bool joins_taps = is_first_layer(lowering, problem);
    if (joins_taps) {
      read_with_padded_lines(lowering, step, problem);
    } else {
      input_ = lowering.read_pixels(step, problem.node.inputs[0]);
    }
    plan_phases(lowering, step, problem, joins_taps);
    zeros_ = lowering.zeros(step, groups_ * products_[0].panels.depth() * sizeof(float));
    finisher_ = make_conv_finisher(lowering, step, problem);
    output_ = lowering.write_pixels(step, problem.node.outputs[0]);
    step.need_scratch(scratch_bytes_);
  }

  /// With so few channels, a tap is too short a sum. But in dense, padded lines the taps along the
  /// width are adjacent, and make one.
  static bool is_first_layer(const Lowering& lowering, const ConvProblem& problem) {
    const WindowAxis& width = problem.geometry.width();
    return !problem.op.transposed && problem.op.groups == 1 && width.kernel > 1 &&
           width.dilation == 1 &&
           width.pad_begin + width.pad_end <= width.input + 2 * width.kernel &&
           problem.inputs < std::min<int64_t>(lowering.kernels.lanes * 2, 16);
  }

  void operator()(const Frame& frame) const {
    for (const Copy& copy : padding_) {
      copy(frame);
    }
    // Groups and phases that touch the same pixels follow each other.
    const int64_t ranges = group_ranges_.count();
    const int64_t variants = ranges * std::ssize(products_);
    frame.team.parallel(blocks_ * variants, [&](int64_t index, int thread) {
      const PhaseProduct& product = products_[index % variants / ranges];
      if (!product.blocking || index / variants >= product.blocking->count()) {
        return;
      }
      const Blocking::Task task = (*product.blocking)[index / variants];
      const RowTables tables = list_rows(frame, product.phase, task.rows, thread);
      const Range groups = group_ranges_[index % ranges];
      for (int64_t group = groups.first; group < groups.end(); ++group) {
        run_block(frame, product, group, task, tables);
      }
    });
  }

 private:
  /// Pixels of a phase that lie on one line of the output.
  struct Run {
    int64_t image;
    std::array<int64_t, 3> index;
    int64_t count;
    /// Of its first pixel: in the task's rows, and in the whole output.
    int64_t row;
    int64_t output_row;
  };

  /// As a `Product` takes them.
  struct RowTables {
    const float* const* inputs;
    const int64_t* outputs;
  };

  void read_with_padded_lines(Lowering& lowering, StepBuilder& step, const ConvProblem& problem) {
    const ValueId id = problem.node.inputs[0];
    const Fact& input = lowering.fact(id);
    const Placement from = lowering.builder.placement(id);
    step.read(id, from);
    WindowAxis& width = geometry_.axes[2];
    std::vector<PadAmount> amounts(input.rank());
    amounts.back() = {width.pad_begin, width.pad_end};
    Shape shape = input.shape;
    shape.back() = width.input += width.pad_begin + width.pad_end;
    check_shape(shape);
    const Placement to{step.use(lowering.builder.temporary(element_count(shape) * sizeof(float))),
                       strides_in(shape, channels_last(shape.size()))};
    padding_ = padding_copies(lowering.kernels, {input.dtype, input.shape}, from, to, amounts,
                              pad_mode_, lowering.zeros(step, sizeof(float)));
    input_ = {to.address, problem.inputs};
  }

  void plan_phases(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
                   bool joins_taps) {
    std::vector<std::vector<int64_t>> rows;
    std::vector<Phase> phases = make_phases(problem.geometry, problem.op.transposed);
    int64_t floats = 0;
    for (Phase& phase : phases) {
      rows.push_back(weight_rows(problem, phase));
      int64_t depth = group_inputs_;
      if (joins_taps) {
        depth *= geometry_.width().kernel;
        phase.sweeps[2].taps = {{0, 0}};
      }
      const Panels panels(lowering.kernels, phase.taps(), depth, problem.group_outputs());
      PhaseProduct& product = products_.emplace_back(PhaseProduct{phase, panels, floats});
      floats += groups_ * panels.floats();
      if (phase.pixels() > 0) {
        const Blocking& blocking = product.blocking.emplace(
            lowering, panels, problem.batch * phase.pixels(), groups_ * std::ssize(phases));
        blocks_ = std::max(blocks_, blocking.count());
        scratch_bytes_ = std::max<int64_t>(
            scratch_bytes_, blocking.most_rows() * (phase.taps() + 1) * sizeof(float*));
      }
    }
    // The groups of a task share its table of inputs.
    const int64_t tasks = blocks_ * std::ssize(products_);
    group_ranges_ = Pieces(groups_, groups_ * tasks / (8 * lowering.builder.threads()));
    const int64_t group_size = group_inputs_ * problem.group_outputs() * problem.geometry.taps();
    const int64_t column_stride = problem.geometry.taps() * (scatters_ ? 1 : group_inputs_);
    const auto pack = [products = products_, rows = std::move(rows), groups = groups_, group_size,
                       column_stride](const float* from, float* to, Team& team) {
      for (size_t index = 0; index < products.size(); ++index) {
        const Panels& panels = products[index].panels;
        const int64_t values = std::ssize(rows[index]) * panels.width(0);
        for_each_item(team, groups * panels.count(), values, [&](int64_t item, int /*thread*/) {
          const int64_t group = item / panels.count();
          panels.pack(item % panels.count(), from + group * group_size, rows[index], column_stride,
                      to + products[index].weight_offset + group * panels.floats());
        });
      }
    };
    std::string form = fmt::format("direct {} {} {}", groups_, scatters_, joins_taps);
    for (const WindowAxis& axis : problem.geometry.axes) {
      form += scatters_ ? fmt::format(" {} {}", axis.stride, axis.dilation) : "";
    }
    weights_ = lowering.packed(step, problem.node.inputs[1],
                               with_groups_joined(problem, {form, floats, pack}));
  }

  template <class Visitor>
  void for_each_run(const Phase& phase, Range rows, const Visitor& visit) const {
    const auto& [depth, height, width] = phase.sweeps;
    Run run{};
    int64_t rest = rows.first;
    for (size_t axis = 3; axis-- > 0;) {
      run.index[axis] = rest % phase.sweeps[axis].count;
      rest /= phase.sweeps[axis].count;
    }
    for (run.image = rest; run.row < rows.count; run.row += run.count) {
      run.count = std::min(width.count - run.index[2], rows.count - run.row);
      run.output_row = run.image;
      for (size_t axis = 0; axis < 3; ++axis) {
        const Sweep& sweep = phase.sweeps[axis];
        run.output_row = run.output_row * geometry_.axes[axis].output + sweep.first_output +
                         run.index[axis] * sweep.output_step;
      }
      visit(run);
      run.index[2] = 0;
      if (!next_index(std::span(run.index).first(2), std::array{depth.count, height.count})) {
        ++run.image;
      }
    }
  }

  /// Lists the pixels of one input line from `x` on. Only those at the ends can be padding.
  void list_line(const float* line, int64_t x, int64_t step, const float* zeros,
                 std::span<const float*> table) const {
    const int64_t width = geometry_.width().input;
    const int64_t stride = input_.stride;
    const auto padded = [&](int64_t position) {
      const int64_t inside = source_index(position, width, pad_mode_);
      return inside < 0 ? zeros : line + inside * stride;
    };
    int64_t end = std::ssize(table);
    for (; end > 0 && x + (end - 1) * step >= width; --end) {
      table[end - 1] = padded(x + (end - 1) * step);
    }
    int64_t index = 0;
    for (; index < end && x < 0; ++index, x += step) {
      table[index] = padded(x);
    }
    for (int64_t offset = x * stride; index < end; ++index, offset += step * stride) {
      table[index] = line + offset;
    }
  }

  /// Fills the run's columns of a table of [taps][rows].
  void list_inputs(const Frame& frame, const Phase& phase, const Run& run, int64_t rows,
                   const float** table) const {
    const auto* input = frame.at<const float>(input_.address);
    const auto* zeros = frame.at<const float>(zeros_);
    const auto source = [&](size_t axis, int64_t index, const Sweep::Tap& tap) {
      return source_index(index * phase.sweeps[axis].input_step + tap.offset,
                          geometry_.axes[axis].input, pad_mode_);
    };
    const int64_t step = phase.sweeps[2].input_step;
    const int64_t width = geometry_.width().input;
    table += run.row;
    for (const Sweep::Tap& depth_tap : phase.sweeps[0].taps) {
      const int64_t z = source(0, run.index[0], depth_tap);
      for (const Sweep::Tap& height_tap : phase.sweeps[1].taps) {
        const int64_t y = source(1, run.index[1], height_tap);
        const int64_t line =
            (run.image * geometry_.depth().input + z) * geometry_.height().input + y;
        for (const Sweep::Tap& tap : phase.sweeps[2].taps) {
          if (z < 0 || y < 0) {
            std::fill_n(table, run.count, zeros);
          } else {
            list_line(input + line * width * input_.stride, run.index[2] * step + tap.offset, step,
                      zeros, {table, static_cast<size_t>(run.count)});
          }
          table += rows;
        }
      }
    }
  }

  RowTables list_rows(const Frame& frame, const Phase& phase, Range rows, int thread) const {
    auto* outputs = frame.scratch<int64_t>(thread);
    auto* inputs = reinterpret_cast<const float**>(outputs + rows.count);
    for_each_run(phase, rows, [&](const Run& run) {
      list_inputs(frame, phase, run, rows.count, inputs);
      for (int64_t index = 0; scatters_ && index < run.count; ++index) {
        outputs[run.row + index] = run.output_row + index * phase.sweeps[2].output_step;
      }
    });
    return {inputs, scatters_ ? outputs : nullptr};
  }

  void run_block(const Frame& frame, const PhaseProduct& product, int64_t group,
                 const Blocking::Task& task, const RowTables& tables) const {
    const Phase& phase = product.phase;
    const Panels& panels = product.panels;
    const int64_t output_step = phase.sweeps[2].output_step;
    const float* weights =
        frame.at<const float>(weights_) + product.weight_offset + group * panels.floats();
    const int64_t column = group * panels.columns() + task.columns.first;
    const int64_t first_row = scatters_ ? 0 : task.rows.first;
    float* output = frame.at<float>(output_.address) + first_row * output_.stride + column;
    panels.multiply(
        {.inputs = tables.inputs,
         .input_offset = group * group_inputs_,
         .rows = task.rows.count,
         .taps = panels.taps(),
         .depth = panels.depth(),
         .weights = weights + panels.offset(task.columns.first),
         .columns = task.columns.count,
         .next_weights = task.next_column ? weights + panels.offset(*task.next_column) : nullptr,
         .output = output,
         .output_stride = output_.stride,
         .output_rows = tables.outputs,
         .finish = finisher_.in_registers(frame).at(first_row, column)});

    if (!scatters_) {
      finisher_.run_rest(frame, {output, output_.stride, task.rows.count, task.columns.count},
                         first_row, column);
    } else if (finisher_.has_rest()) {
      for_each_run(phase, task.rows, [&](const Run& run) {
        const Block block{output + run.output_row * output_.stride, output_step * output_.stride,
                          run.count, task.columns.count};
        finisher_.run_rest(frame, block, run.output_row, column, output_step);
      });
    }
  }

  /// As the product sees it: the first layer's lines are already padded.
  Geometry geometry_;
  PadMode pad_mode_;
  int64_t groups_;
  int64_t group_inputs_;
  /// Whether a phase's pixels lie apart in the output.
  bool scatters_;
  std::vector<Copy> padding_;
  std::vector<PhaseProduct> products_;
  /// The most tasks that a phase has for one group.
  int64_t blocks_ = 0;
  Pieces group_ranges_;
  int64_t scratch_bytes_ = 0;
  Pixels input_;
  Pixels output_;
  Address weights_;
  Address zeros_;
  Finisher finisher_;
};

}  // namespace

void lower_direct_conv(Lowering& lowering, const ConvProblem& problem) {
  StepBuilder step = lowering.start(problem.node);
  const char* name = problem.op.transposed                           ? "conv_transposed"
                     : problem.op.groups > 1                         ? "conv_grouped"
                     : DirectConv::is_first_layer(lowering, problem) ? "conv_first_layer"
                     : problem.geometry.taps() == 1                  ? "conv_pointwise"
                                                                     : "conv_direct";
  Kernel kernel = flushing(DirectConv(lowering, step, problem));
  step.finish(name, std::move(kernel));
}

}  // namespace lamina::cpu
