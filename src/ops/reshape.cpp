// Views that keep the elements in their order: Reshape, Flatten, Squeeze and Unsqueeze.
#include <algorithm>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/view.h"

namespace lamina {
namespace {

class Regrouping : public ViewOperator {
 public:
  Need need(std::size_t input) const final { return data_then_parameters(input); }

  /// Works from the last axis. `left` cells at steps of `stride` remain of the old axes taken so
  /// far; a new axis that does not divide them needs the next old axis to continue them.
  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t /*output*/,
                           Sizes shape) const final {
    const Shape& old_shape = inputs[0].shape;
    View result{0, Strides(shape.size())};
    std::size_t old_axis = old_shape.size();
    int64_t left = 1;
    int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      while (left % shape[axis] != 0) {
        --old_axis;
        if (left == 1) {
          stride = strides[old_axis];
        } else if (old_shape[old_axis] != 1 && strides[old_axis] != stride * left) {
          return std::nullopt;
        }
        left *= old_shape[old_axis];
      }
      result.strides[axis] = stride;
      stride *= shape[axis];
      left /= shape[axis];
    }
    return result;
  }
};

class Reshape final : public Regrouping {
 public:
  explicit Reshape(const Node& node) : allow_zero_(flag(node.attributes, "allowzero")) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const Shape wanted = integer_list(inputs[1]);
    const auto refuse = [&] {
      fail<InvalidInput>("{} cannot be reshaped to {}", x.label(), to_string(wanted));
    };
    Shape shape = wanted;
    int64_t* open = nullptr;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool copied = shape[axis] == 0 && !allow_zero_;
      if (copied && axis < x.shape.size()) {
        shape[axis] = x.shape[axis];
      } else if (shape[axis] == -1 && open == nullptr) {
        open = &shape[axis];
        *open = 1;
      } else if (copied || shape[axis] < 0) {
        refuse();
      }
    }
    check_shape(shape);
    if (open != nullptr) {
      if (element_count(shape) == 0) {
        refuse();
      }
      *open = x.size() / element_count(shape);
    }
    if (element_count(shape) != x.size()) {
      refuse();
    }
    return one_output(x.dtype, std::move(shape));
  }

 private:
  bool allow_zero_;
};

class Flatten final : public Regrouping {
 public:
  explicit Flatten(const Node& node) : axis_(node.attributes.get<int64_t>("axis", 1)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const int64_t cut = axis_ == x.rank() ? axis_ : resolve_axis(axis_, x);
    const Sizes shape = x.shape;
    return one_output(x.dtype,
                      {element_count(shape.first(cut)), element_count(shape.subspan(cut))});
  }

 private:
  int64_t axis_;
};

class Squeeze final : public Regrouping {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    Shape shape = x.shape;
    if (!inputs.has(1)) {
      std::erase(shape, 1);
      return one_output(x.dtype, std::move(shape));
    }
    for (const int64_t axis : resolve_axes(integer_list(inputs[1]), x.rank())) {
      if (shape[axis] != 1) {
        fail<InvalidInput>("axis {} of {} must have size 1 to be removed", axis, x.label());
      }
      shape[axis] = -1;
    }
    std::erase(shape, -1);
    return one_output(x.dtype, std::move(shape));
  }
};

class Unsqueeze final : public Regrouping {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const std::vector<int64_t> listed = integer_list(inputs[1]);
    Shape shape(x.shape.size() + listed.size(), 0);
    check_shape(shape);
    for (const int64_t axis : resolve_axes(listed, std::ssize(shape))) {
      shape[axis] = 1;
    }
    auto next = x.shape.begin();
    for (int64_t& size : shape) {
      size = size == 1 ? 1 : *next++;
    }
    return one_output(x.dtype, std::move(shape));
  }
};

}  // namespace

Family reshape_operators() {
  return {
      {"Flatten", 1, 1, 1, factory<Flatten>},
      {"Reshape", 2, 2, 1, factory<Reshape>},
      {"Squeeze", 1, 2, 1, factory<Squeeze>},
      {"Unsqueeze", 2, 2, 1, factory<Unsqueeze>},
  };
}

}  // namespace lamina
