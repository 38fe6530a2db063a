#include "ops/pool.h"

#include <algorithm>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// Depth, height and width.
using Cell = std::array<int64_t, 3>;

struct TapRange {
  int64_t first;
  int64_t end;
};

/// The taps of one output that read within [low, high).
TapRange taps_within(const WindowAxis& axis, int64_t output, int64_t low, int64_t high) {
  const auto taps_before = [&](int64_t limit) {
    const int64_t distance = std::max<int64_t>(limit - axis.position(output, 0), 0);
    return std::min(divide_up(distance, axis.dilation), axis.kernel);
  };
  return {taps_before(low), taps_before(high)};
}

/// Visits each cell of the input that is in an output's window, in row-major order.
template <class Visitor>
void for_each_cell(const Geometry& geometry, const Cell& output, const Visitor& visit) {
  const auto& [depth, height, width] = geometry.axes;
  const TapRange planes = taps_within(depth, output[0], 0, depth.input);
  const TapRange rows = taps_within(height, output[1], 0, height.input);
  const TapRange columns = taps_within(width, output[2], 0, width.input);
  for (int64_t d = planes.first; d < planes.end; ++d) {
    for (int64_t h = rows.first; h < rows.end; ++h) {
      note_work(std::max<int64_t>(columns.end - columns.first, 0));
      for (int64_t w = columns.first; w < columns.end; ++w) {
        visit(Cell{depth.position(output[0], d), height.position(output[1], h),
                   width.position(output[2], w)});
      }
    }
  }
}

int64_t divisor(const Geometry& geometry, const Cell& output, bool with_padding) {
  int64_t count = 1;
  for (std::size_t i = 0; i < 3; ++i) {
    const WindowAxis& axis = geometry.axes[i];
    const TapRange taps =
        with_padding ? taps_within(axis, output[i], -axis.pad_begin, axis.input + axis.pad_end)
                     : taps_within(axis, output[i], 0, axis.input);
    count *= taps.end - taps.first;
  }
  return std::max<int64_t>(count, 1);
}

/// Whether a dilated window has a tap beyond the input and its padding.
bool is_dilated_overhang(const WindowAxis& axis) {
  return axis.dilation > 1 &&
         axis.position(axis.output - 1, axis.kernel - 1) >= axis.input + axis.pad_end;
}

}  // namespace

MaxUnpool::MaxUnpool(const Node& node) : window_(node.attributes) {
  node.attributes.get<Shape>("kernel_shape");
}

void MaxUnpool::check_index(int64_t index, int64_t size) {
  if (index < 0 || index >= size) {
    fail<InvalidInput>("the index {} is outside an output of {} elements", index, size);
  }
}

Need MaxUnpool::need(std::size_t input) const {
  return input == 2 ? Need::elements_for_shape : Need::elements;
}

std::vector<TensorType> MaxUnpool::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  expect_least_rank(x, 3);
  expect_indices(inputs[1]);
  if (inputs[1].shape != x.shape) {
    fail<InvalidInput>("the indices {} must have the shape of {}", inputs[1].label(), x.label());
  }
  if (!inputs.has(2)) {
    const Geometry sizes = window_.transposed(Sizes(x.shape).subspan(2), window_.kernel_shape);
    return one_output(x.dtype, sizes.output_shape(x.shape[0], x.shape[1], x.rank()));
  }
  const Shape shape = integer_list(inputs[2]);
  if (shape.size() != x.shape.size() || shape[0] != x.shape[0] || shape[1] != x.shape[1]) {
    fail<InvalidInput>("the output shape {} must have the rank, batch and channels of {}",
                       to_string(shape), x.label());
  }
  return one_output(x.dtype, shape);
}

void MaxUnpool::run(const Arguments& inputs, const Arguments& outputs) const {
  const Tensor& y = outputs[0].value;
  const std::vector<int64_t> indices = to_integers(inputs[1].value);
  fill(y);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    check_index(indices[i], y.size());
    copy_elements(inputs[0].value, i, y, indices[i]);
  }
}

Pool::Pool(const Node& node)
    : kind(node.type == "MaxPool" ? Kind::maximum : Kind::average),
      window(node.attributes),
      count_include_pad(flag(node.attributes, "count_include_pad")),
      column_major(flag(node.attributes, "storage_order")) {
  // It has no default.
  node.attributes.get<Shape>("kernel_shape");
}

Geometry Pool::geometry(const Arguments& inputs) const {
  return window.forward(Sizes(inputs[0].shape).subspan(2), window.kernel_shape);
}

std::vector<TensorType> Pool::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  if (kind == Kind::average || (x.dtype != DType::int8 && x.dtype != DType::uint8)) {
    expect_floating(x);
  }
  expect_least_rank(x, 3);
  const Geometry sizes = geometry(inputs);
  if (count_include_pad && window.pads.empty() &&
      std::ranges::any_of(sizes.axes, is_dilated_overhang)) {
    throw Unsupported(
        "ceil_mode takes a dilated window beyond the input, and ONNX's reference and ONNX Runtime "
        "disagree on whether count_include_pad counts that part; give the node explicit pads");
  }
  auto types = one_output(x.dtype, sizes.output_shape(x.shape[0], x.shape[1], x.rank()));
  types.push_back({DType::int64, types[0].shape});
  return types;
}

void Pool::run(const Arguments& inputs, const Arguments& outputs) const {
  const Geometry sizes = geometry(inputs);
  const auto& [depth, height, width] = sizes.axes;
  const Cell output_sizes = {depth.output, height.output, width.output};
  const Cell strides = {height.input * width.input, width.input, 1};
  const Cell index_strides =
      column_major ? Cell{1, depth.input, depth.input * height.input} : strides;
  const DType dtype = inputs[0].dtype;
  const double lowest = is_floating(dtype) ? -kInfinity : Integers(dtype).lowest();
  const std::vector<double> x = to_doubles(inputs[0].value);

  std::vector<double> y(outputs.first().size(), kind == Kind::maximum ? lowest : 0);
  std::vector<int64_t> indices(y.size(), -1);
  Cell output = {};
  for (int64_t i = 0; i < std::ssize(y); ++i, next_index(output, output_sizes)) {
    const int64_t map = i / sizes.output_pixels() * sizes.input_pixels();
    for_each_cell(sizes, output, [&](const Cell& cell) {
      const double value = x[map + offset_of(cell, strides)];
      if (kind == Kind::average) {
        y[i] += value;
      } else if (indices[i] < 0 || value > y[i] || (std::isnan(value) && !std::isnan(y[i]))) {
        y[i] = value;
        indices[i] = map + offset_of(cell, index_strides);
      }
    });
    if (kind == Kind::average) {
      y[i] /= static_cast<double>(divisor(sizes, output, count_include_pad));
    }
  }
  if (outputs.has(0)) {
    store(y, outputs[0].value);
  }
  if (outputs.has(1)) {
    store(indices, outputs[1].value);
  }
}

double Pool::flops(const Arguments& inputs, const Arguments& outputs) const {
  return static_cast<double>(outputs.first().size()) * static_cast<double>(geometry(inputs).taps());
}

Family pool_operators() {
  return {
      {"AveragePool", 1, 1, 1, factory<Pool>},
      {"MaxPool", 1, 1, 2, factory<Pool>},
      {"MaxUnpool", 2, 3, 1, factory<MaxUnpool>},
  };
}

}  // namespace lamina
