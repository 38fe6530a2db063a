// What a step of this backend does, as data: for its kernel, for reports and for the C export.
#pragma once

#include <variant>

#include "backends/int16/layer.h"
#include "runtime/plan.h"

namespace lamina::int16 {

/// A copy between two arrays of one shape. It converts if one is float32.
struct Move {
  Binding from;
  Binding to;
  double scale = 0;
};

/// A binding that is absent has no value.
struct Evaluation {
  std::shared_ptr<const Layer> layer;
  std::vector<Binding> inputs;
  Binding sums;
  Binding narrowed;
  /// For a layer that pools: holds the sums before that, with their channels last.
  Address unpooled;
};

using Action = std::variant<Move, Evaluation>;

/// One primitive, with the conversions of the floats that it reads and gives.
struct Stage {
  /// Null for a copy or a view.
  const Evaluation* evaluation() const {
    for (const Action& action : actions) {
      if (const auto* found = std::get_if<Evaluation>(&action)) {
        return found;
      }
    }
    return nullptr;
  }

  std::vector<Action> actions;
};

/// Null for a step of another backend, and for a copy that delivers an output.
inline const Stage* stage_of(const Step& step) {
  return std::any_cast<Stage>(&step.detail);
}

}  // namespace lamina::int16
