// RNN, GRU and LSTM. Time is cut into stretches. The inputs of a whole stretch are multiplied at
// once, which leaves for each step only the product with the hidden state, and the gates.

#include "backends/cpu/family.h"
#include "backends/cpu/kernels/cells.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

/// The most rows of one product, and so the most sequences that go through time together.
constexpr int64_t kMostCellRows = 96;

/// One of the two weights, with a column for each gate of each unit.
class GateMatrix {
 public:
  /// It will multiply this many rows in a run.
  GateMatrix(Lowering& lowering, StepBuilder& step, ValueId id, int64_t rows)
      : panels_(lowering.kernels, 1, lowering.fact(id).shape[2], lowering.fact(id).shape[1], false),
        multiply_(panels_.multiply),
        column_unit_(lowering.kernels.lanes) {
    // Packing takes as long as about this many rows do without it.
    constexpr int64_t kRowsToRepayPacking = 10;
    if (panels_.depth() > 0 &&
        (lowering.builder.graph().constant(id) || rows >= kRowsToRepayPacking)) {
      weights_ =
          lowering.packed(step, id, pack_matrices(panels_, lowering.fact(id).shape[0], true));
    } else {
      weights_ = step.read(id, lowering.builder.dense(id));
      multiply_ = cell_kernels(lowering.kernels.isa).multiply_unpacked;
      column_unit_ = 1;
    }
  }

  const Panels& panels() const { return panels_; }

  /// The panels that hold these columns.
  Range panels_of(Range columns) const {
    const int64_t first = std::min(columns.first / panels_.width(0), panels_.count() - 1);
    return {first, std::min(divide_up(columns.end(), panels_.width(0)), panels_.count()) - first};
  }

  /// Writes the columns of some panels into rows that have room for whole vectors.
  void multiply(const Frame& frame, int64_t direction, std::span<const float* const> rows,
                Range panels, float* output, int64_t output_stride) const {
    const Range columns = panels_.columns(panels);
    const int64_t first = direction * round_up(panels_.columns(), column_unit_) + columns.first;
    multiply_({.inputs = rows.data(),
               .rows = std::ssize(rows),
               .depth = panels_.depth(),
               .weights = frame.at<const float>(weights_) + panels_.offset(first),
               .columns = round_up(columns.count, column_unit_),
               .output = output + columns.first,
               .output_stride = output_stride});
  }

 private:
  Panels panels_;
  decltype(Kernels::multiply) multiply_;
  int64_t column_unit_;
  Address weights_;
};

/// One of `shares` nearly equal parts.
Range share_of(Range whole, int64_t share, int64_t shares) {
  const int64_t first = whole.count * share / shares;
  return {whole.first + first, whole.count * (share + 1) / shares - first};
}

/// A tensor with a row of adjacent values for each step, direction and sequence that it has.
struct SequenceRows {
  float* row(const Frame& frame, int64_t step, int64_t direction, int64_t sequence) const {
    return frame.at<float>(address) + step * step_stride + direction * direction_stride +
           sequence * sequence_stride;
  }

  Address address;
  int64_t step_stride = 0;
  int64_t direction_stride = 0;
  int64_t sequence_stride = 0;
};

class RecurrentLayer {
 public:
  RecurrentLayer(Lowering& lowering, StepBuilder& step, const Node& node)
      : op_(*operator_as<Recurrent>(node)),
        sizes_(op_.sizes(lowering.arguments(node))),
        kernels_(cell_kernels(lowering.kernels.isa)),
        input_weight_(lowering, step, node.inputs[Recurrent::kInputWeight],
                      sizes_.steps * sizes_.batch),
        state_weight_(lowering, step, node.inputs[Recurrent::kStateWeight],
                      sizes_.steps * sizes_.batch) {
    read_inputs(lowering, step, node);
    place_outputs(lowering, step, node);
    divide_work(lowering);
    projected_ = workspace(lowering, step, stretch_, op_.gates());
    from_state_ = workspace(lowering, step, resets_first() ? 2 : 1, op_.gates());
    states_ = workspace(lowering, step, 2, 1);
  }

  void operator()(const Frame& frame) const {
    for (int64_t sequence = 0; lengths_ && sequence < sizes_.batch; ++sequence) {
      Recurrent::check_length(length(frame, sequence), sizes_.steps);
    }
    for_each_state(frame, [&](size_t kind, int64_t direction, int64_t sequence, float* state) {
      if (first_states_[kind] && length(frame, sequence) > 0) {
        std::copy_n(first_states_[kind]->row(frame, 0, direction, sequence), sizes_.hidden, state);
      } else {
        std::fill_n(state, sizes_.hidden, 0.F);
      }
    });
    for (int64_t first = 0; first < sizes_.steps; first += stretch_) {
      const Range steps{first, std::min(stretch_, sizes_.steps - first)};
      project(frame, steps);
      if (shares_ > 1) {
        run_together(frame, steps);
      } else {
        run_apart(frame, steps);
      }
    }
    for_each_state(frame, [&](size_t kind, int64_t direction, int64_t sequence, float* state) {
      if (last_states_[kind]) {
        std::copy_n(state, sizes_.hidden, last_states_[kind]->row(frame, 0, direction, sequence));
      }
    });
  }

 private:
  /// Where these stand for the step, `states_` has the two kinds of state and `from_state_` the
  /// product with each.
  static constexpr int64_t kHidden = 0;
  static constexpr int64_t kCell = 1;

  /// Sequences that go through time in one direction together.
  struct Slice {
    int64_t direction;
    Range sequences;
  };

  /// Such a GRU needs a second product in each step, after its reset gate.
  bool resets_first() const { return op_.cell == Recurrent::Cell::gru && !op_.linear_before_reset; }

  SequenceRows state_rows(Address address, const Strides& strides) const {
    return {address, 0, strides[op_.batch_first ? 1 : 0], strides[op_.batch_first ? 0 : 1]};
  }

  void read_inputs(Lowering& lowering, StepBuilder& step, const Node& node) {
    const auto with_adjacent_rows = [&](ValueId id) {
      const Shape& shape = lowering.fact(id).shape;
      const auto suits = [&](const Strides& strides) {
        return strides[2] == 1 || shape[2] == 1 || element_count(shape) == 0;
      };
      Placement placement = lowering.builder.laid_out(id, suits, dense_strides(shape));
      step.read(id, placement);
      return placement;
    };
    const auto dense = [&](Recurrent::Input input) {
      const ValueId id = node.input(input);
      return id != kNoValue ? std::optional(step.read(id, lowering.builder.dense(id)))
                            : std::nullopt;
    };
    const auto [address, strides] = with_adjacent_rows(node.inputs[Recurrent::kData]);
    data_ = {address, strides[op_.batch_first ? 1 : 0], 0, strides[op_.batch_first ? 0 : 1]};
    bias_ = dense(Recurrent::kBias);
    peepholes_ = dense(Recurrent::kPeepholes);
    lengths_ = dense(Recurrent::kLengths);
    wide_lengths_ =
        lengths_ && lowering.fact(node.inputs[Recurrent::kLengths]).dtype == DType::int64;
    for (size_t kind = 0; kind < first_states_.size(); ++kind) {
      if (const ValueId id = node.input(Recurrent::kFirstHidden + kind); id != kNoValue) {
        const Placement placement = with_adjacent_rows(id);
        first_states_[kind] = state_rows(placement.address, placement.strides);
      }
    }
  }

  void place_outputs(Lowering& lowering, StepBuilder& step, const Node& node) {
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      if (id == kNoValue || lowering.fact(id).size() == 0) {
        continue;
      }
      // Exporters go on to put the two directions side by side, which this order makes a view.
      const Order order = index > 0         ? row_major(3)
                          : op_.batch_first ? row_major(4)
                                            : lowering.free_order(id, {0, 2, 1, 3});
      const Placement placement = lowering.allocate(id, order);
      const Address address = step.write(id, placement);
      const Strides& strides = placement.strides;
      if (index > 0) {
        last_states_[index - 1] = state_rows(address, strides);
      } else if (op_.batch_first) {
        output_ = {address, strides[1], strides[2], strides[0]};
      } else {
        output_ = {address, strides[0], strides[1], strides[2]};
      }
    }
  }

  void divide_work(const Lowering& lowering) {
    // The least weights whose product is worth waiting for other threads in every step.
    constexpr int64_t kShareFloats = 32'768;
    // With fewer rows, a product takes as long to load its weights as with these.
    constexpr int64_t kLeastRows = 4;
    const int64_t threads = divide_up(lowering.builder.threads(), sizes_.directions);
    const int64_t floats = state_weight_.panels().floats();
    const int64_t cache_floats = lowering.processor.level2_bytes / sizeof(float);
    const int64_t shares =
        std::min({threads, floats / kShareFloats, state_weight_.panels().count()});
    const bool has_few_sequences = divide_up(sizes_.batch, kLeastRows) < shares;
    if (has_few_sequences || (floats > cache_floats && sizes_.batch < threads * 4 * kLeastRows)) {
      shares_ = std::max<int64_t>(shares, 1);
    }
    const int64_t worthwhile = std::max<int64_t>(
        floats * sizes_.batch / kShareFloats * std::min(sizes_.steps, kMostCellRows), 1);
    const int64_t slices = shares_ > 1 ? 1 : std::min(threads, worthwhile);
    slices_ = Pieces(sizes_.batch, std::min(divide_up(sizes_.batch, slices), kMostCellRows));

    const int64_t row_floats = sizes_.directions * state_weight_.panels().columns();
    const int64_t rows = std::max(cache_floats / 4 / row_floats, kMostCellRows / 2) * threads;
    stretch_ = std::max<int64_t>(std::min(rows / sizes_.batch, sizes_.steps), 1);
    const int64_t blocks = sizes_.directions * divide_up(stretch_ * sizes_.batch, kMostCellRows);
    const Panels& panels = input_weight_.panels();
    projection_shares_ = std::max<int64_t>(
        std::min({divide_up(2 * lowering.builder.threads() - 1, blocks), panels.count(),
                  panels.floats() * stretch_ * sizes_.batch / (blocks * 2 * kShareFloats)}),
        1);
    sweep_panels_ =
        std::max<int64_t>(cache_floats / 8 / (floats / state_weight_.panels().count()), 8);
  }

  /// A spare cache line after each row holds what whole vectors reach, and staggers the rows.
  SequenceRows workspace(Lowering& lowering, StepBuilder& step, int64_t steps,
                         int64_t gates) const {
    constexpr int64_t kLine = os::kAlignment / sizeof(float);
    const int64_t pitch = round_up(gates * sizes_.hidden, kLine) + kLine;
    const int64_t floats = element_count(std::array{sizes_.directions, steps, sizes_.batch, pitch});
    return {step.use(lowering.builder.temporary(floats * sizeof(float))), sizes_.batch * pitch,
            steps * sizes_.batch * pitch, pitch};
  }

  int64_t length(const Frame& frame, int64_t sequence) const {
    return !lengths_       ? sizes_.steps
           : wide_lengths_ ? frame.at<const int64_t>(*lengths_)[sequence]
                           : frame.at<const int32_t>(*lengths_)[sequence];
  }

  /// Where a sequence's step lies in the data and the output.
  int64_t time_of(int64_t step, int64_t direction, int64_t length) const {
    return op_.runs_backwards(direction) && step < length ? length - 1 - step : step;
  }

  template <class Visitor>
  void for_each_state(const Frame& frame, const Visitor& visit) const {
    for (int64_t kind = 0; kind < (op_.cell == Recurrent::Cell::lstm ? 2 : 1); ++kind) {
      for (int64_t direction = 0; direction < sizes_.directions; ++direction) {
        for (int64_t sequence = 0; sequence < sizes_.batch; ++sequence) {
          visit(kind, direction, sequence, states_.row(frame, kind, direction, sequence));
        }
      }
    }
  }

  void project(const Frame& frame, Range steps) const {
    const Pieces blocks(steps.count * sizes_.batch, kMostCellRows);
    const int64_t tasks = blocks.count() * projection_shares_;
    frame.team.parallel(sizes_.directions * tasks, [&](int64_t task, int /*thread*/) {
      const int64_t direction = task / tasks;
      const Range block = blocks[task % tasks / projection_shares_];
      std::array<const float*, kMostCellRows> rows;
      for (int64_t row = block.first; row < block.end(); ++row) {
        const int64_t sequence = row % sizes_.batch;
        const int64_t time =
            time_of(steps.first + row / sizes_.batch, direction, length(frame, sequence));
        rows[row - block.first] = data_.row(frame, time, 0, sequence);
      }
      input_weight_.multiply(frame, direction, std::span(rows).first(block.count),
                             share_of({0, input_weight_.panels().count()},
                                      task % projection_shares_, projection_shares_),
                             projected_.row(frame, 0, direction, block.first),
                             projected_.sequence_stride);
    });
  }

  Slice slice(int64_t index) const {
    return {index / slices_.count(), slices_[index % slices_.count()]};
  }

  /// Does one thread's share of the product with a kind of state.
  void multiply_state(const Frame& frame, const Slice& slice, int64_t kind, int64_t step,
                      int64_t share) const {
    const auto [direction, sequences] = slice;
    std::array<const float*, kMostCellRows> rows;
    for (int64_t row = 0; row < sequences.count; ++row) {
      rows[row] = states_.row(frame, kind, direction, sequences.first + row);
    }
    const int64_t gates = !resets_first() ? op_.gates() : kind == kHidden ? 2 : 1;
    Range left = share_of(
        state_weight_.panels_of({2 * kind * sizes_.hidden, gates * sizes_.hidden}), share, shares_);
    // Every other step goes through the weights backwards, and starts on those still in cache.
    while (left.count > 0) {
      const int64_t count = left.count < 2 * sweep_panels_ ? left.count : sweep_panels_;
      const Range panels{step % 2 == 0 ? left.first : left.end() - count, count};
      state_weight_.multiply(frame, direction, std::span(rows).first(sequences.count), panels,
                             from_state_.row(frame, kind, direction, sequences.first),
                             from_state_.sequence_stride);
      left = {step % 2 == 0 ? panels.end() : left.first, left.count - count};
    }
  }

  void run_gates(const Frame& frame, const Slice& slice, int64_t step, bool only_reset) const {
    const auto [direction, sequences] = slice;
    const auto of_direction = [&](const std::optional<Address>& address, int64_t rows) {
      return address ? frame.at<const float>(*address) + slice.direction * rows * sizes_.hidden
                     : nullptr;
    };
    CellStep cell{&op_, direction, sizes_.hidden, of_direction(bias_, 2 * op_.gates()),
                  of_direction(peepholes_, 3)};
    for (int64_t sequence = sequences.first; sequence < sequences.end(); ++sequence) {
      const int64_t steps = length(frame, sequence);
      if (output_) {
        cell.output = output_->row(frame, time_of(step, direction, steps), direction, sequence);
      }
      if (step >= steps) {
        std::fill_n(cell.output, output_ ? sizes_.hidden : 0, 0.F);
        continue;
      }
      cell.from_input = projected_.row(frame, step % stretch_, direction, sequence);
      cell.from_state = from_state_.row(frame, kHidden, direction, sequence);
      cell.from_reset =
          from_state_.row(frame, resets_first() ? kCell : kHidden, direction, sequence);
      cell.hidden = states_.row(frame, kHidden, direction, sequence);
      cell.cell = states_.row(frame, kCell, direction, sequence);
      (only_reset ? kernels_.reset : kernels_.advance[static_cast<int>(op_.cell)])(cell);
    }
  }

  /// Each thread takes its own sequences through the steps, and none waits for another.
  void run_apart(const Frame& frame, Range steps) const {
    // A run can stop only between tasks, so each is some milliseconds' worth.
    constexpr int64_t kTaskProducts = 1 << 26;
    const int64_t most = kTaskProducts / sizes_.hidden / sizes_.hidden / slices_.size() + 1;
    for (int64_t first = steps.first; first < steps.end(); first += most) {
      check_stop();
      run_slices(frame, {first, std::min(most, steps.end() - first)});
    }
  }

  void run_slices(const Frame& frame, Range steps) const {
    frame.team.parallel(sizes_.directions * slices_.count(), [&](int64_t task, int /*thread*/) {
      const Slice own = slice(task);
      for (int64_t step = steps.first; step < steps.end(); ++step) {
        multiply_state(frame, own, kHidden, step, 0);
        if (resets_first()) {
          run_gates(frame, own, step, true);
          multiply_state(frame, own, kCell, step, 0);
        }
        run_gates(frame, own, step, false);
      }
    });
  }

  /// Each thread keeps its own part of the weights in cache, and all meet in every step.
  void run_together(const Frame& frame, Range steps) const {
    const int64_t slices = sizes_.directions * slices_.count();
    for (int64_t step = steps.first; step < steps.end(); ++step) {
      for (int64_t kind = kHidden; kind <= (resets_first() ? kCell : kHidden); ++kind) {
        frame.team.parallel(slices * shares_, [&](int64_t task, int /*thread*/) {
          multiply_state(frame, slice(task / shares_), kind, step, task % shares_);
        });
        for_each_item(frame.team, sizes_.directions * sizes_.batch, 8 * sizes_.hidden,
                      [&](int64_t item, int /*thread*/) {
                        run_gates(frame, {item / sizes_.batch, {item % sizes_.batch, 1}}, step,
                                  resets_first() && kind == kHidden);
                      });
      }
    }
  }

  /// The plan holds the graph, which holds this.
  const Recurrent& op_;
  RecurrentSizes sizes_;
  CellKernels kernels_;
  GateMatrix input_weight_;
  GateMatrix state_weight_;
  SequenceRows data_;
  std::optional<Address> bias_;
  std::optional<Address> peepholes_;
  std::optional<Address> lengths_;
  bool wide_lengths_ = false;
  std::array<std::optional<SequenceRows>, 2> first_states_;
  std::array<std::optional<SequenceRows>, 2> last_states_;
  std::optional<SequenceRows> output_;
  SequenceRows projected_;
  SequenceRows from_state_;
  SequenceRows states_;
  Pieces slices_;
  /// The steps whose inputs are multiplied at once.
  int64_t stretch_ = 1;
  /// The threads among which the columns of each product are divided.
  int64_t projection_shares_ = 1;
  int64_t shares_ = 1;
  int64_t sweep_panels_ = 1;
};

bool takes_recurrent(const Node& node, const Facts& facts) {
  return facts[node.inputs[Recurrent::kData]].dtype == DType::float32;
}

void lower_recurrent(Lowering& lowering, const Node& node) {
  constexpr std::array kNames = {"rnn", "gru", "lstm"};
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(RecurrentLayer(lowering, step, node));
  step.finish(kNames[static_cast<int>(operator_as<Recurrent>(node)->cell)], std::move(kernel));
}

}  // namespace

Area recurrent_area() {
  return {{Family{is_one_of<Recurrent>, takes_recurrent, lower_recurrent}}};
}

}  // namespace lamina::cpu
