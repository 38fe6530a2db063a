// Convolution as a matrix product whose rows are pixels. Each task lists where the inputs of its
// pixels lie, tap by tap, and the product reads them in place.

#include <utility>

#include "backends/cpu/conv_rows.h"
#include "backends/cpu/conv_weights.h"
#include "backends/cpu/lookahead.h"
#include "backends/cpu/padded_lines.h"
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
      : rows_{problem.geometry, problem.op.pad_mode},
        groups_(problem.groups),
        group_inputs_(problem.group_inputs()),
        scatters_(problem.op.transposed) {
    const bool joins_taps = is_first_layer(lowering, problem);
    if (joins_taps) {
      WindowAxis& width = rows_.geometry.axes[2];
      lines_ = {lowering, step,           problem.node.inputs[0],
                width,    rows_.pad_mode, lowering.zeros(step, sizeof(float))};
      width.input += width.pad_begin + width.pad_end;
      rows_.input = lines_.pixels();
    } else {
      rows_.input = lowering.read_pixels(step, problem.node.inputs[0]);
    }
    plan_phases(lowering, step, problem, joins_taps);
    if (!is_pixel_for_pixel(problem.geometry)) {
      rows_.zeros = lowering.zeros(step, groups_ * products_[0].panels.depth() * sizeof(float));
    } else {
      rows_.zeros = rows_.input.address;  // Nothing is padding.
    }
    if (!scatters_ && groups_ == 1 && !products_[0].blocking->streams_weights()) {
      const Geometry& geometry = rows_.geometry;
      lookahead_ = {lowering.processor,   rows_.input,
                    sizeof(float),        problem.batch * geometry.input_pixels(),
                    lead_of(geometry, 1), problem.batch * geometry.output_pixels()};
    }
    finisher_ = make_conv_finisher(lowering, step, problem);
    output_ = lowering.write_pixels(step, problem.node.outputs[0]);
    step.need_scratch(scratch_bytes_);
  }

  static bool is_first_layer(const Lowering& lowering, const ConvProblem& problem) {
    return !problem.op.transposed && problem.op.groups == 1 &&
           wants_padded_lines(lowering.kernels, problem.geometry.width(), problem.inputs);
  }

  void operator()(const Frame& frame) const {
    lines_.fill(frame);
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
  /// As a `Product` takes them.
  struct RowTables {
    const float* const* inputs;
    const int64_t* outputs;
  };

  void plan_phases(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
                   bool joins_taps) {
    const bool trims = !joins_taps && rows_.pad_mode == PadMode::constant;
    const std::vector<Phase> phases = scatters_ ? transposed_phases(problem.geometry)
                                                : std::vector{plain_phase(problem.geometry, trims)};
    products_.reserve(phases.size());
    int64_t floats = 0;
    for (Phase phase : phases) {
      int64_t depth = group_inputs_;
      if (joins_taps) {
        depth *= std::exchange(phase.sweeps[2].taps, 1);
        phase.sweeps[2].first_offset = 0;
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
    pack_weights(lowering, step, problem, phases, floats);
  }

  Packing packing(const ConvProblem& problem, const std::vector<Phase>& phases,
                  int64_t floats) const {
    std::vector<std::vector<int64_t>> rows;
    rows.reserve(phases.size());
    for (const Phase& phase : phases) {
      rows.push_back(weight_rows(problem, phase));
    }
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
    return with_groups_joined(problem, {"direct", floats, pack});
  }

  /// A constant's tables are made only if it has no such packing yet.
  void pack_weights(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
                    const std::vector<Phase>& phases, int64_t floats) {
    const Tensor& weight = lowering.builder.graph().values[problem.node.inputs[1]].constant;
    if (!weight) {
      weights_ = lowering.packed(step, problem.node.inputs[1], packing(problem, phases, floats));
      return;
    }
    std::string form = packing_form(scatters_ ? "transposed" : "direct",
                                    {problem.op.groups, groups_, products_[0].panels.depth()});
    for (size_t axis = 0; axis < 3; ++axis) {
      const WindowAxis& along = problem.geometry.axes[axis];
      const Sweep& sweep = phases[0].sweeps[axis];
      form += scatters_ ? packing_form("", {along.stride, along.dilation})
                        : packing_form("", {sweep.first_index, sweep.taps});
    }
    weights_ =
        lowering.prepared(step, weight, form, floats * sizeof(float), [&](void* to, Team& team) {
          packing(problem, phases, floats)
              .pack(weight.data<float>(), static_cast<float*>(to), team);
        });
  }

  /// Where a run starts in the whole output.
  int64_t output_row(const Phase& phase, const LineRun& run) const {
    int64_t row = run.image;
    for (size_t axis = 0; axis < 3; ++axis) {
      const Sweep& sweep = phase.sweeps[axis];
      row = row * rows_.geometry.axes[axis].output + sweep.first_output +
            run.index[axis] * sweep.output_step;
    }
    return row;
  }

  RowTables list_rows(const Frame& frame, const Phase& phase, Range rows, int thread) const {
    auto* outputs = frame.scratch<int64_t>(thread);
    auto* inputs = reinterpret_cast<const float**>(outputs + rows.count);
    for_each_run(phase, rows, [&](const LineRun& run) {
      rows_.list(frame, phase, run, rows.count, inputs);
      const int64_t first = scatters_ ? output_row(phase, run) : 0;
      for (int64_t index = 0; scatters_ && index < run.count; ++index) {
        outputs[run.row + index] = first + index * phase.sweeps[2].output_step;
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
         .next_inputs = task.columns.first == 0 ? lookahead_.after(frame, task.rows)
                                                : std::span<const std::byte>(),
         .output = output,
         .output_stride = output_.stride,
         .output_rows = tables.outputs,
         .finish = finisher_.in_registers(frame).at(first_row, column)});

    if (!scatters_) {
      finisher_.run_rest(frame, {output, output_.stride, task.rows.count, task.columns.count},
                         first_row, column);
    } else if (finisher_.has_rest()) {
      for_each_run(phase, task.rows, [&](const LineRun& run) {
        const int64_t row = tables.outputs[run.row];
        const Block block{output + row * output_.stride, output_step * output_.stride, run.count,
                          task.columns.count};
        finisher_.run_rest(frame, block, row, column, output_step);
      });
    }
  }

  /// As the product sees it: the first layer's lines are already padded.
  InputRows rows_;
  int64_t groups_;
  int64_t group_inputs_;
  /// Whether a phase's pixels lie apart in the output.
  bool scatters_;
  PaddedLines lines_;
  InputLookahead lookahead_;
  std::vector<PhaseProduct> products_;
  /// The most tasks that a phase has for one group.
  int64_t blocks_ = 0;
  Pieces group_ranges_;
  int64_t scratch_bytes_ = 0;
  Pixels output_;
  Address weights_;
  Finisher finisher_;
};

void lower_direct_conv(Lowering& lowering, const ConvProblem& given, int64_t groups) {
  ConvProblem problem = given;
  problem.groups = groups;
  if (is_pixel_for_pixel(problem.geometry)) {
    // All the pixels are then one line, which has the least bookkeeping.
    const int64_t pixels = problem.batch * problem.geometry.input_pixels();
    problem.geometry = {{{{}, {}, {.input = pixels, .output = pixels}}}};
    problem.batch = 1;
  }
  StepBuilder step = lowering.start(problem.node);
  const char* name = problem.op.transposed                           ? "conv_transposed"
                     : problem.op.groups > 1                         ? "conv_grouped"
                     : DirectConv::is_first_layer(lowering, problem) ? "conv_first_layer"
                     : problem.geometry.taps() == 1                  ? "conv_pointwise"
                                                                     : "conv_direct";
  Kernel kernel = flushing(DirectConv(lowering, step, problem));
  step.finish(name, std::move(kernel));
}

}  // namespace

void offer_direct(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  const int64_t groups = joined_groups(lowering, problem);
  const int64_t phases = problem.op.transposed ? count_phases(problem.geometry) : 1;
  const int64_t rows = divide_up(problem.batch * problem.geometry.output_pixels(), phases);
  const int64_t depth = divide_up(problem.geometry.taps() * (problem.inputs / groups), phases);
  const int64_t columns = problem.outputs / groups;
  const int64_t lanes = lowering.kernels.lanes;
  double cycles = product_cycles(lowering, problem, groups * phases, rows, depth, columns);
  if (columns <= lanes / 2 && problem.inputs / groups % lanes == 0) {
    cycles =
        std::min(cycles, narrow_cycles(lowering.kernels, groups * phases * rows, depth, columns));
  }
  best.consider({cycles, lower_direct_conv, groups});
}

}  // namespace lamina::cpu
