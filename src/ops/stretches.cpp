#include "ops/stretches.h"

namespace lamina {

void for_each_stretch(const Arguments& inputs, Sizes shape,
                      FunctionRef<void(const Stretch&)> visit) {
  // The inputs' sizes, lined up with the result's last axes.
  const auto size_at = [&](std::size_t input, std::size_t axis) {
    const Shape& own = inputs[input].shape;
    return axis + own.size() < shape.size() ? 1 : own[axis + own.size() - shape.size()];
  };
  Stretch stretch;
  std::size_t outer = shape.size();
  for (; outer > 0; --outer) {
    std::array<int64_t, 3> steps{};
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      steps[input] = size_at(input, outer - 1) > 1 ? 1 : 0;
    }
    if (shape[outer - 1] > 1) {
      if (stretch.count > 1 && steps != stretch.steps) {
        break;
      }
      stretch.steps = steps;
      stretch.count *= shape[outer - 1];
    }
  }
  std::array<int64_t, kMaxRank> index{};
  do {
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      int64_t offset = 0;
      for (std::size_t axis = 0; axis < outer; ++axis) {
        const int64_t size = size_at(input, axis);
        offset = offset * size + (size > 1 ? index[axis] : 0);
      }
      stretch.offsets[input] = offset * (stretch.steps[input] != 0 ? stretch.count : 1);
    }
    visit(stretch);
    stretch.first += stretch.count;
  } while (next_index(index, shape.first(outer)));
}

}  // namespace lamina
