#include "ops/pad.h"

#include <algorithm>
#include <numeric>

#include "base/strided.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

int64_t cropped(int64_t amount) {
  return std::max<int64_t>(-amount, 0);
}

/// What cropping leaves of an axis.
int64_t kept(int64_t size, const PadAmount& amount) {
  return std::max<int64_t>(size - cropped(amount.begin) - cropped(amount.end), 0);
}

/// Crops or pads with zeros around the middle. An odd cell is at the end either way. Inputs: data,
/// the new sizes.
class CenterCropPad final : public Operator {
 public:
  explicit CenterCropPad(const Node& node) : axes_(node.attributes.get<Shape>("axes", {})) {}

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const Shape sizes = integer_list(inputs[1]);
    const std::vector<int64_t> axes = resolve_axes(axes_, x.rank());
    if (const std::size_t count = (axes.empty() ? x.shape : axes).size(); sizes.size() != count) {
      fail<InvalidInput>("the sizes {} must have {} values for {}", to_string(sizes), count,
                         x.label());
    }
    Shape shape = x.shape;
    for (int64_t i = 0; i < std::ssize(sizes); ++i) {
      shape[axes.empty() ? i : axes[i]] = sizes[i];
    }
    return one_output(x.dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Fact& x = inputs[0];
    const Fact& y = outputs[0];
    const Strides from = dense_strides(x.shape);
    const Strides to = dense_strides(y.shape);
    Shape shared = x.shape;
    int64_t from_offset = 0;
    int64_t to_offset = 0;
    for (std::size_t axis = 0; axis < shared.size(); ++axis) {
      shared[axis] = std::min(x.shape[axis], y.shape[axis]);
      from_offset += (x.shape[axis] - shared[axis]) / 2 * from[axis];
      to_offset += (y.shape[axis] - shared[axis]) / 2 * to[axis];
    }
    fill(y.value);
    if (x.size() > 0) {
      copy_strided(shared, size_of(x.dtype), address_of(x.value, from_offset), from,
                   address_of(y.value, to_offset), to);
    }
  }

 private:
  Shape axes_;
};

}  // namespace

Pad::Pad(const Node& node)
    : mode(static_cast<PadMode>(
          choice(node.attributes, "mode", {"constant", "reflect", "edge", "wrap"}))) {}

std::vector<PadAmount> Pad::amounts(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  std::vector<int64_t> axes(x.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (inputs.has(3)) {
    axes = resolve_axes(integer_list(inputs[3]), x.rank());
  }
  const std::vector<int64_t> pads = integer_list(inputs[1]);
  if (pads.size() != 2 * axes.size()) {
    fail<InvalidInput>("the pads {} must have {} values, two for each padded axis of {}",
                       to_string(pads), 2 * axes.size(), x.label());
  }
  for (const int64_t pad : pads) {
    if (pad < -kMaxElements || pad > kMaxElements) {
      fail<InvalidInput>("the pads {} are past the limit of 2^40 elements", to_string(pads));
    }
  }
  std::vector<PadAmount> result(x.shape.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    result[axes[i]] = {pads[i], pads[axes.size() + i]};
  }
  return result;
}

Need Pad::need(std::size_t input) const {
  return input == 1 || input == 3 ? Need::elements_for_shape : Need::elements;
}

std::vector<TensorType> Pad::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  if (inputs.has(2)) {
    expect_same_type(x, inputs[2]);
    expect_one_element(inputs[2]);
  }
  const std::vector<PadAmount> pads = amounts(inputs);
  Shape shape = x.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t rest = kept(x.shape[axis], pads[axis]);
    shape[axis] += pads[axis].begin + pads[axis].end;
    if (shape[axis] < 0) {
      fail<InvalidInput>("the pads crop more than there is from axis {} of {}", axis, x.label());
    }
    if (rest == 0 && shape[axis] > 0 && mode != PadMode::constant) {
      fail<InvalidInput>("nothing is left of axis {} of {}, so only a constant can pad it", axis,
                         x.label());
    }
  }
  return one_output(x.dtype, std::move(shape));
}

void Pad::run(const Arguments& inputs, const Arguments& outputs) const {
  const std::vector<PadAmount> pads = amounts(inputs);
  std::vector<std::vector<int64_t>> sources(pads.size());
  for (std::size_t axis = 0; axis < pads.size(); ++axis) {
    const int64_t first = cropped(pads[axis].begin);
    const int64_t size = kept(inputs[0].shape[axis], pads[axis]);
    for (int64_t i = 0; i < outputs[0].shape[axis]; ++i) {
      const int64_t source = source_index(i - pads[axis].begin - first, size, mode);
      sources[axis].push_back(source < 0 ? -1 : first + source);
    }
  }
  fill(outputs[0].value, inputs.has(2) ? inputs[2].value : Tensor());
  select(inputs[0].value, sources, outputs[0].value);
}

Family pad_operators() {
  return {
      {"CenterCropPad", 2, 2, 1, factory<CenterCropPad>},
      {"Pad", 2, 4, 1, factory<Pad>},
  };
}

}  // namespace lamina
