// Pad.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

enum class PadMode { constant, reflect, edge, wrap };

/// The index within [0, size) that stands in for any index, or -1 where the constant does.
/// Reflection and wrapping repeat as often as needed. Only the constant mode takes a size of zero.
inline int64_t source_index(int64_t index, int64_t size, PadMode mode) {
  if (index >= 0 && index < size) {
    return index;
  }
  if (mode == PadMode::constant) {
    return -1;
  }
  if (mode == PadMode::edge || size == 1) {
    return index < 0 ? 0 : size - 1;
  }
  const int64_t period = mode == PadMode::wrap ? size : 2 * size - 2;
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase;
}

/// A negative amount crops, before anything is padded.
struct PadAmount {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Inputs: data, pads, the constant (optional), axes (optional).
class Pad final : public Operator {
 public:
  explicit Pad(const Node& node);

  /// One for each axis of the data.
  std::vector<PadAmount> amounts(const Arguments& inputs) const;

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  PadMode mode = PadMode::constant;
};

}  // namespace lamina
