#include "ops/rearrange.h"

#include <algorithm>
#include <array>

#include "base/strided.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

/// Moves square blocks between the channels of a deep tensor and the pixels of a wide one.
class BlockShuffle final : public CopyOperator {
 public:
  explicit BlockShuffle(const Node& node)
      : block_(within("blocksize", node.attributes.get<int64_t>("blocksize"), 1, 1 << 10)),
        channel_first_(choice(node.attributes, "mode", {"DCR", "CRD"}) == 1),
        to_space_(node.type == "DepthToSpace") {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_rank(x, 4);
    const Shape& s = x.shape;
    const int64_t area = block_ * block_;
    if (to_space_ ? s[1] % area != 0 : s[2] % block_ != 0 || s[3] % block_ != 0) {
      fail<InvalidInput>("the {} of {} do not divide into blocks of {} by {}",
                         to_space_ ? "channels" : "pixels", x.label(), block_, block_);
    }
    return one_output(x.dtype, to_space_ ? Shape{s[0], s[1] / area, s[2] * block_, s[3] * block_}
                                         : Shape{s[0], s[1] * area, s[2] / block_, s[3] / block_});
  }

  StridedCopy copy(const Arguments& inputs, Sizes from, Sizes to) const override {
    const Shape& s = inputs[0].shape;
    const int64_t b = block_;
    // The axes: batch, channel of the wide tensor, block's row, row in it, block's column, column.
    const Shape shape = to_space_ ? Shape{s[0], s[1] / (b * b), s[2], b, s[3], b}
                                  : Shape{s[0], s[1], s[2] / b, b, s[3] / b, b};
    const Sizes d = to_space_ ? from : to;
    const Sizes w = to_space_ ? to : from;
    const int64_t channel_step = channel_first_ ? d[1] * b * b : d[1];
    const int64_t cell_step = channel_first_ ? d[1] : d[1] * shape[1];
    const Strides deep = {d[0], channel_step, d[2], cell_step * b, d[3], cell_step};
    const Strides wide = {w[0], w[1], w[2] * b, w[2], w[3] * b, w[3]};
    return {shape, to_space_ ? deep : wide, to_space_ ? wide : deep};
  }

 private:
  int64_t block_;
  bool channel_first_;
  bool to_space_;
};

class Tile final : public CopyOperator {
 public:
  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    Shape shape = integer_list(inputs[1]);
    if (shape.size() != x.shape.size()) {
      fail<InvalidInput>("the repeats {} must have one value for each axis of {}", to_string(shape),
                         x.label());
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      check_shape(std::array{shape[axis], x.shape[axis]});
      shape[axis] *= x.shape[axis];
    }
    return one_output(x.dtype, std::move(shape));
  }

  StridedCopy copy(const Arguments& inputs, Sizes from, Sizes to) const override {
    const std::vector<int64_t> repeats = integer_list(inputs[1]);
    StridedCopy result;
    const auto add_axis = [&](int64_t size, int64_t from_stride, int64_t to_stride) {
      result.shape.push_back(size);
      result.from.push_back(from_stride);
      result.to.push_back(to_stride);
    };
    // Leaving out axes of size one keeps the rank down.
    for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
      const int64_t size = inputs[0].shape[axis];
      if (repeats[axis] != 1) {
        add_axis(repeats[axis], 0, to[axis] * size);
      }
      if (size != 1 || repeats[axis] == 1) {
        add_axis(size, from[axis], to[axis]);
      }
    }
    return result;
  }
};

/// Inputs: data, whose first two axes are time and batch in either order, and how much of each
/// sequence to reverse.
class ReverseSequence final : public Operator {
 public:
  explicit ReverseSequence(const Node& node)
      : time_axis_(within("time_axis", node.attributes.get<int64_t>("time_axis", 0), 0, 1)) {
    if (node.attributes.get<int64_t>("batch_axis", 1) != 1 - time_axis_) {
      throw InvalidModel("of \"time_axis\" and \"batch_axis\", one must be 0 and the other 1");
    }
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_least_rank(x, 2);
    expect_indices(inputs[1]);
    expect_exact_shape(inputs[1], {x.shape[1 - time_axis_]});
    return one_output(x.dtype, x.shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Fact& x = inputs[0];
    const Strides strides = dense_strides(x.shape);
    const int64_t steps = x.shape[time_axis_];
    int64_t first = 0;
    for (const int64_t length : to_integers(inputs[1].value)) {
      if (length < 0 || length > steps) {
        fail<InvalidInput>("the length {} is outside axis {} of {}", length, time_axis_, x.label());
      }
      for (int64_t t = 0; t < steps; ++t) {
        const int64_t source = t < length ? length - 1 - t : t;
        copy_elements(x.value, first + source * strides[time_axis_], outputs[0].value,
                      first + t * strides[time_axis_], strides[1]);
      }
      first += strides[1 - time_axis_];
    }
  }

 private:
  int64_t time_axis_;
};

/// Writes into a cache of fixed length. Inputs: cache, update, and where along the axis the update
/// of each sample of the batch begins (optional).
class TensorScatter final : public Operator {
 public:
  explicit TensorScatter(const Node& node)
      : axis_(node.attributes.get<int64_t>("axis", -2)),
        circular_(choice(node.attributes, "mode", {"linear", "circular"}) == 1) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& cache = inputs[0];
    const Fact& update = inputs[1];
    expect_same_type(cache, update);
    expect_rank(update, cache.rank());
    const int64_t axis = resolve_axis(axis_, cache);
    if (axis == 0) {
      fail<InvalidInput>("axis 0 of {} is its batch, not its sequence", cache.label());
    }
    Shape fitting = cache.shape;
    fitting[axis] = std::min(update.shape[axis], cache.shape[axis]);
    if (update.shape != fitting) {
      fail<InvalidInput>("{} may differ from {} only by being shorter along axis {}",
                         update.label(), cache.label(), axis);
    }
    if (inputs.has(2)) {
      expect_indices(inputs[2]);
      expect_exact_shape(inputs[2], {cache.shape[0]});
    }
    return one_output(cache.dtype, cache.shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Tensor& y = outputs[0].value;
    const int64_t axis = resolve_axis(axis_, inputs[0]);
    const Lanes cache(y.shape(), axis);
    const int64_t length = inputs[1].shape[axis];
    const std::vector<int64_t> starts =
        inputs.has(2) ? to_integers(inputs[2].value) : std::vector<int64_t>(y.shape()[0]);
    copy_elements(inputs[0].value, 0, y, 0, y.size());
    for (int64_t block = 0; block < cache.outer; ++block) {
      const int64_t start = starts[block / (cache.outer / y.shape()[0])];
      if (!circular_ && (start < 0 || start > cache.length - length)) {
        fail<InvalidInput>("{} steps from index {} are outside axis {} of {}", length, start, axis,
                           inputs[0].label());
      }
      for (int64_t t = 0; t < length; ++t) {
        const int64_t place = (start % cache.length + cache.length + t) % cache.length;
        copy_elements(inputs[1].value, (block * length + t) * cache.inner, y,
                      (block * cache.length + place) * cache.inner, cache.inner);
      }
    }
  }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace

Concat::Concat(const Node& node) : axis(node.attributes.get<int64_t>("axis")) {}

std::vector<TensorType> Concat::infer(const Arguments& inputs) const {
  expect_same_types(inputs);
  const int64_t along = resolve_axis(axis, inputs[0]);
  Shape shape = inputs[0].shape;
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    const Fact& part = inputs[i];
    bool fits = part.shape.size() == shape.size();
    for (int64_t other = 0; fits && other < part.rank(); ++other) {
      fits = other == along || part.shape[other] == shape[other];
    }
    if (!fits) {
      fail<InvalidInput>("{} and {} may differ only along axis {}", inputs[0].label(), part.label(),
                         along);
    }
    shape[along] += part.shape[along];
    check_shape(shape);
  }
  return one_output(inputs[0].dtype, std::move(shape));
}

void Concat::run(const Arguments& inputs, const Arguments& outputs) const {
  const int64_t along = resolve_axis(axis, inputs[0]);
  const Tensor& y = outputs[0].value;
  const Strides strides = dense_strides(y.shape());
  int64_t start = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Fact& part = inputs[i];
    copy_strided(part.shape, size_of(y.dtype()), part.value.data(), dense_strides(part.shape),
                 address_of(y, start * strides[along]), strides);
    start += part.shape[along];
  }
}

void CopyOperator::run(const Arguments& inputs, const Arguments& outputs) const {
  const StridedCopy plan =
      copy(inputs, dense_strides(inputs[0].shape), dense_strides(outputs[0].shape));
  copy_strided(plan.shape, size_of(inputs[0].dtype), inputs[0].value.data(), plan.from,
               outputs[0].value.data(), plan.to);
}

Family rearrange_operators() {
  return {
      {"Concat", 1, kAnyNumber, 1, factory<Concat>},
      {"DepthToSpace", 1, 1, 1, factory<BlockShuffle>},
      {"ReverseSequence", 2, 2, 1, factory<ReverseSequence>},
      {"SpaceToDepth", 1, 1, 1, factory<BlockShuffle>},
      {"TensorScatter", 2, 3, 1, factory<TensorScatter>},
      {"Tile", 2, 2, 1, factory<Tile>},
  };
}

}  // namespace lamina
