// RNN, GRU and LSTM.
#pragma once

#include <array>
#include <limits>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// One of a cell's activations.
struct GateFunction {
  enum class Kind {
    sigmoid,
    tanh,
    relu,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus,
  };

  double operator()(double x) const;

  Kind kind = Kind::tanh;
  float alpha = 0;
  float beta = 0;
};

struct RecurrentSizes {
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t inputs = 0;
  int64_t hidden = 0;
  int64_t directions = 1;
};

/// Outputs: the hidden state of each step, the last hidden state, and an LSTM's last cell state.
/// The weights' rows are those of each gate in turn: i, o, f, c for an LSTM and z, r, h for a GRU.
///
/// Where the specification is silent, this does as ONNX Runtime does. A sequence's outputs beyond
/// its length are zero, and so is the last state of one that has no steps. Backwards, a sequence
/// starts at its own end. `clip` bounds the sums that go into the gates, and not the cell state.
class Recurrent final : public Operator {
 public:
  enum class Cell { plain, gru, lstm };
  enum class Direction { forward, reverse, both };
  /// The positions of the inputs. From `kBias` on they are optional.
  enum Input : std::size_t {
    kData,
    kInputWeight,
    kStateWeight,
    kBias,
    kLengths,
    kFirstHidden,
    kFirstCell,
    kPeepholes,
  };

  explicit Recurrent(const Node& node);

  int64_t gates() const { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }
  bool runs_backwards(int64_t index) const { return direction == Direction::reverse || index == 1; }
  RecurrentSizes sizes(const Arguments& inputs) const;

  /// Throws `InvalidInput` unless a sequence can have this length.
  static void check_length(int64_t length, int64_t steps);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  Cell cell = Cell::plain;
  Direction direction = Direction::forward;
  /// Whether the batch is the first axis of the data and the states, and not the second.
  bool batch_first = false;
  /// Zero if the weights alone tell it.
  int64_t hidden_size = 0;
  /// For each direction, those of f, g and h that the cell has.
  std::array<std::array<GateFunction, 3>, 2> functions;
  float clip = std::numeric_limits<float>::infinity();
  /// An LSTM's forget gate is one less its input gate.
  bool input_forget = false;
  /// A GRU's reset gate multiplies the state's product with its weight, and not the state.
  bool linear_before_reset = false;
};

}  // namespace lamina
