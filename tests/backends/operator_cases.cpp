#include <cmath>

#include "backends/cases.h"
#include "base/elements.h"

namespace lamina::test {
namespace {

Shape image(TestModel& m, int64_t axes, int64_t low, int64_t high) {
  Shape shape = m.sizes(axes, low, high);
  shape.insert(shape.begin(), {m.between(1, 2), m.pick({1, 3, 8, 21, 70})});
  return shape;
}

/// One axis may be long enough to be cut into tasks.
Shape any_shape(TestModel& m, int64_t least_rank = 1) {
  const int64_t rank = m.between(least_rank, 5);
  Shape shape = m.sizes(rank, 1, rank <= 3 ? 12 : 4);
  shape[m.between(0, rank - 1)] =
      m.one_in(6) && rank <= 2 ? m.between(4000, 9000) : m.between(1, 150);
  return shape;
}

int64_t any_axis(TestModel& m, const Shape& shape) {
  return m.between(-std::ssize(shape), std::ssize(shape) - 1);
}

void matmul(TestModel& m) {
  const int64_t depth = m.one_in(5) ? m.between(500, 800) : m.pick({1, 7, 32, 45, 64});
  const Shape batch = m.sizes(m.between(0, 2), 1, 3);
  const auto operand = [&](int64_t rows, int64_t columns) {
    Shape shape(batch.begin() + m.between(0, std::ssize(batch)), batch.end());
    for (int64_t& size : shape) {
      size = m.one_in(3) ? 1 : size;
    }
    shape.insert(shape.end(), {rows, columns});
    return m.one_in(8) ? Shape{depth} : shape;
  };
  const std::string a = m.input_in_any_layout(operand(m.between(1, 40), depth));
  const Shape b = operand(depth, m.one_in(4) ? m.between(1, 4) : m.between(5, 130));
  const float scale = 3 / std::sqrt(static_cast<float>(depth));
  const Tensor weight = m.uniform(b, -scale, scale);
  m.output(add_random_epilogue(
      m, m.node("MatMul", {a, m.one_in(2) ? m.constant(weight) : m.input(weight)})));
}

void gemm(TestModel& m) {
  const int64_t rows = m.between(1, 30);
  const int64_t depth = m.between(1, 70);
  const int64_t columns = m.between(1, 100);
  const int64_t transpose_a = m.between(0, 1);
  const int64_t transpose_b = m.between(0, 1);
  const Shape b = transpose_b != 0 ? Shape{columns, depth} : Shape{depth, columns};
  Names inputs{m.input_in_any_layout(transpose_a != 0 ? Shape{depth, rows} : Shape{rows, depth}),
               m.one_in(3) ? m.input_in_any_layout(b) : m.constant(b)};
  if (!m.one_in(4)) {
    inputs.push_back(
        m.constant(m.pick<Shape>({{}, {columns}, {columns}, {rows, 1}, {rows, columns}})));
  }
  m.output(add_random_epilogue(m, m.node("Gemm", inputs,
                                         {{"transA", transpose_a},
                                          {"transB", transpose_b},
                                          {"alpha", m.pick({1.F, 0.25F})},
                                          {"beta", m.pick({1.F, 1.F, 0.F, -2.F})}})));
}

void add_pool(TestModel& m, const std::string& type, Attributes attributes) {
  const int64_t axes = m.pick({1, 2, 2, 3});
  Shape shape = image(m, axes, 0, axes == 3 ? 4 : 14);
  const Shape kernel = m.sizes(axes, 1, 4);
  const Shape dilations = m.sizes(axes, 1, m.pick({1, 1, 2}));
  Shape pads(2 * axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    pads[axis] = m.between(0, kernel[axis] - 1);
    pads[axis + axes] = m.between(0, kernel[axis] - 1);
    shape[axis + 2] += std::max<int64_t>((kernel[axis] - 1) * dilations[axis] + 1 - pads[axis], 1);
  }
  attributes.set("kernel_shape", kernel);
  attributes.set("strides", m.sizes(axes, 1, 3));
  attributes.set("dilations", dilations);
  attributes.set("pads", pads);
  attributes.set("ceil_mode", m.between(0, 1));
  m.output(m.node(type, {m.input_in_any_layout(shape)}, attributes));
}

void max_pool(TestModel& m) {
  add_pool(m, "MaxPool", {});
}

void average_pool(TestModel& m) {
  add_pool(m, "AveragePool", {{"count_include_pad", m.between(0, 1)}});
}

void global_pool(TestModel& m) {
  const std::string x = m.input_in_any_layout(image(m, m.between(1, 3), 1, 14));
  m.output(m.node(m.pick({"GlobalAveragePool", "GlobalMaxPool"}), {x}));
}

void reduce(TestModel& m) {
  const Shape shape = any_shape(m);
  Shape axes = m.permutation(std::ssize(shape));
  axes.resize(m.between(0, std::ssize(shape)));
  const std::string type =
      m.pick({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"});
  m.output(m.node(type, {m.input_in_any_layout(shape), m.integers(axes)},
                  {{"keepdims", m.between(0, 1)}, {"noop_with_empty_axes", m.between(0, 1)}}));
}

void softmax(TestModel& m) {
  const Shape shape = any_shape(m);
  const std::string x =
      m.node("Mul", {m.input_in_any_layout(shape), m.scalar(m.pick({1.F, 90.F}))});
  m.output(m.node(m.pick({"Softmax", "LogSoftmax"}), {x}, {{"axis", any_axis(m, shape)}}));
}

void instance_normalization(TestModel& m) {
  const Shape shape = m.one_in(4) ? image(m, 2, 60, 80) : image(m, m.between(1, 3), 1, 9);
  const std::string x = m.input_in_any_layout(shape);
  m.output(add_random_epilogue(
      m, m.node("InstanceNormalization", {x, m.constant(Shape{shape[1]}), m.input(Shape{shape[1]})},
                {{"epsilon", 0.01F}})));
}

void layer_normalization(TestModel& m) {
  const Shape shape = any_shape(m);
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  const Shape normalized(shape.begin() + axis, shape.end());
  Names inputs{m.input_in_any_layout(shape), m.constant(normalized), m.constant(normalized)};
  inputs.resize(m.between(2, 3));
  m.output(add_random_epilogue(
      m, m.node("LayerNormalization", inputs, {{"axis", axis}, {"epsilon", 0.01F}})));
}

void resize(TestModel& m) {
  const int64_t axes = m.pick({1, 2, 2, 2, 3});
  const Shape shape = image(m, axes, 1, axes == 3 ? 4 : 11);
  Shape sizes = shape;
  // Now and then the axes are those of a model that keeps its channels last.
  const int64_t first = m.one_in(6) ? 1 : 2;
  const bool enlarges = axes < 3 && m.one_in(5);
  for (int64_t axis = first; axis < first + axes; ++axis) {
    sizes[axis] = enlarges      ? m.between(32, 50)
                  : m.one_in(2) ? shape[axis] * m.between(1, 3)
                                : m.between(1, 15);
  }
  const std::string mode = m.pick({"nearest", "linear", "cubic"});
  const std::string coordinates =
      m.pick({"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"});
  m.output(m.node("Resize", {m.input_in_any_layout(shape), "", "", m.integers(sizes)},
                  {{"mode", mode},
                   {"coordinate_transformation_mode", coordinates},
                   {"nearest_mode", std::string(m.pick({"floor", "round_prefer_ceil"}))},
                   {"antialias", mode == "nearest" ? 0 : m.between(0, 1)}}));
}

/// Moving data goes by the size of an element, so each size is tried.
std::string input_of_any_type(TestModel& m, const Shape& shape, DType dtype) {
  if (dtype == DType::float32) {
    return m.input_in_any_layout(shape);
  }
  const Tensor tensor(dtype, shape);
  store(to_doubles(m.uniform(shape, 0, 100)), tensor);
  return m.input(tensor);
}

DType any_type(TestModel& m) {
  return m.one_in(3) ? m.pick({DType::uint8, DType::float16, DType::int32, DType::int64})
                     : DType::float32;
}

void pad(TestModel& m) {
  const Shape shape = m.sizes(m.between(1, 4), 3, 12);
  const DType dtype = any_type(m);
  Shape pads = m.sizes(2 * std::ssize(shape), -1, shape.size() <= 2 ? 25 : 3);
  Names inputs{input_of_any_type(m, shape, dtype), m.integers(pads)};
  if (m.one_in(2)) {
    inputs.push_back(input_of_any_type(m, {}, dtype));
  }
  m.output(m.node("Pad", inputs,
                  {{"mode", std::string(m.pick({"constant", "reflect", "edge", "wrap"}))}}));
}

void concat(TestModel& m) {
  Shape shape = any_shape(m);
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  const DType dtype = any_type(m);
  Names inputs;
  for (int64_t count = m.between(1, 4); count > 0; --count) {
    shape[axis] = m.between(inputs.empty() ? 1 : 0, 20);
    inputs.push_back(input_of_any_type(m, shape, dtype));
  }
  m.output(m.node("Concat", inputs, {{"axis", axis}}));
}

void transpose(TestModel& m) {
  const Shape shape = m.one_in(3) ? Shape{m.between(1, 130), m.pick({3, 50, 101})} : any_shape(m);
  m.output(m.node("Transpose", {input_of_any_type(m, shape, any_type(m))},
                  {{"perm", m.permutation(std::ssize(shape))}}));
}

void single_gather(TestModel& m) {
  const Shape shape = any_shape(m);
  const int64_t axis = m.between(0, std::ssize(shape) - 1);
  const Tensor index =
      make_tensor(Shape(m.between(0, 2), 1), Shape{m.between(-shape[axis], shape[axis] - 1)});
  m.output(m.node("Gather", {input_of_any_type(m, shape, any_type(m)), m.constant(index)},
                  {{"axis", axis}}));
}

void rearrange(TestModel& m) {
  const int64_t block = m.between(1, 3);
  const Shape shape{m.between(1, 2), block * block * m.between(1, 9), block * m.between(1, 6),
                    block * m.between(1, 6)};
  const std::string x = input_of_any_type(m, shape, any_type(m));
  m.output(m.node("DepthToSpace", {x},
                  {{"blocksize", block}, {"mode", std::string(m.pick({"DCR", "CRD"}))}}));
  m.output(m.node("SpaceToDepth", {x}, {{"blocksize", block}}));
  m.output(m.node("Tile", {x, m.integers(m.sizes(4, 1, 2))}));
}

void elementwise(TestModel& m) {
  const Shape shape = m.one_in(10) ? Shape{} : any_shape(m);
  m.output(add_random_epilogue(m, m.node("Neg", {m.input_in_any_layout(shape)})));
}

/// Neither operand has the result's shape.
void outer_sum(TestModel& m) {
  Shape a = any_shape(m, 2);
  Shape b = a;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    (m.one_in(2) ? a : b)[axis] = 1;
  }
  m.output(m.node("Sub", {m.input_in_any_layout(a), m.input_in_any_layout(b)}));
}

}  // namespace

std::vector<Case> operator_cases() {
  return {
      {"matmul", matmul, "matmul"},
      {"gemm", gemm, "matmul"},
      {"max_pool", max_pool, "max_pool"},
      {"average_pool", average_pool, "average_pool"},
      {"global_pool", global_pool, "reduce"},
      {"reduce", reduce, "reduce"},
      {"softmax", softmax, "softmax"},
      {"instance_normalization", instance_normalization, "instance_normalization"},
      {"layer_normalization", layer_normalization, "layer_normalization"},
      {"resize", resize, "resize"},
      {"pad", pad, "pad"},
      {"concat", concat, "concat"},
      {"transpose", transpose, "copy"},
      {"single_gather", single_gather, "view"},
      {"rearrange", rearrange, "rearrange"},
      {"elementwise", elementwise, "elementwise"},
      {"outer_sum", outer_sum, "elementwise"},
  };
}

}  // namespace lamina::test
