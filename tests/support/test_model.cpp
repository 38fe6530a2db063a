#include "support/test_model.h"

#include <algorithm>
#include <fstream>

#include "base/elements.h"
#include "base/os.h"
#include "inspect/difference.h"
#include "onnx/messages.h"

namespace lamina::test {
namespace {

namespace pb = onnx::messages;

std::string encode_tensor(const Tensor& value) {
  return pb::unpacked(1, value.shape()) + pb::integer_field(2, static_cast<int>(value.dtype())) +
         pb::field(9, std::string(static_cast<const char*>(value.data()), value.bytes()));
}

std::string encode_attribute(const std::string& name, const Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return pb::attribute(name, pb::integer_field(3, *integer) + pb::integer_field(20, 2));
  }
  if (const auto* real = std::get_if<float>(&value)) {
    return pb::attribute(name, pb::float_field(2, *real) + pb::integer_field(20, 1));
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    return pb::attribute(name, pb::field(4, *text) + pb::integer_field(20, 3));
  }
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    return pb::attribute(name, pb::field(5, encode_tensor(*tensor)) + pb::integer_field(20, 4));
  }
  return pb::attribute(name, pb::unpacked(8, std::get<Shape>(value)) + pb::integer_field(20, 7));
}

std::string encode_input(const std::string& name, const Tensor& feed, bool fixed_shape) {
  std::string type = pb::integer_field(1, static_cast<int>(feed.dtype()));
  if (fixed_shape) {
    std::string axes;
    for (const int64_t size : feed.shape()) {
      axes += pb::field(1, pb::integer_field(1, size));
    }
    type += pb::field(2, axes);
  }
  return pb::field(11, pb::field(1, name) + pb::field(2, pb::field(1, type)));
}

}  // namespace

// The standard distributions differ between libraries, and a seed should mean one model everywhere.
int64_t TestModel::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

Shape TestModel::sizes(int64_t count, int64_t low, int64_t high) {
  Shape shape(count);
  std::ranges::generate(shape, [&] { return between(low, high); });
  return shape;
}

Shape TestModel::permutation(int64_t count) {
  Shape order;
  for (int64_t axis = 0; axis < count; ++axis) {
    order.insert(order.begin() + between(0, axis), axis);
  }
  return order;
}

Tensor TestModel::uniform(Shape shape, float low, float high) {
  Tensor tensor(DType::float32, std::move(shape));
  std::generate_n(tensor.data<float>(), tensor.size(), [&] {
    return low + (high - low) * static_cast<float>(random_() >> 8) * 0x1p-24F;
  });
  return draws_bfloat16_ ? converted(converted(tensor, DType::bfloat16), DType::float32) : tensor;
}

std::string TestModel::copied(const std::string& name) {
  if (!copies_at_edges_) {
    return name;
  }
  const ValueInfo info = load({.backend = "reference"}, {name}, true).outputs()[0];
  return info.shape && !info.shape->empty() ? node("Concat", {name}, {{"axis", int64_t{0}}}) : name;
}

std::string TestModel::input(Tensor feed) {
  const std::string name = fresh_name("x");
  inputs_.add(name, std::move(feed));
  return copied(name);
}

std::string TestModel::input_in_any_layout(const Shape& shape) {
  const auto rank = std::ssize(shape);
  const int64_t kind = rank < 2 ? 0 : between(0, 3);
  if (kind == 0) {
    return input(shape);
  }
  // Axis i of the result is axis order[i] of the feed.
  Shape order = permutation(rank);
  for (int64_t axis = 0; kind < 3 && axis < rank; ++axis) {
    order[axis] = axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
  }
  const int64_t spare = kind == 2 ? between(1, 9) : 0;
  Shape stored(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    stored[order[axis]] = shape[axis] + (axis == 1 ? spare : 0);
  }
  std::string value = node("Transpose", {input(stored)}, {{"perm", order}});
  if (kind == 2) {
    const int64_t first = between(0, spare);
    value = node("Slice", {value, integers({first}), integers({first + shape[1]}), integers({1})});
  } else if (kind == 3 && one_in(2)) {
    value = node("Slice", {value, integers({-1}), integers({-1'000'000}),
                           integers({between(0, rank - 1)}), integers({-1})});
  }
  return value;
}

std::string TestModel::constant(const Tensor& value) {
  std::string name = fresh_name("c");
  graph_ += pb::field(5, encode_tensor(value) + pb::field(8, name));
  return name;
}

std::string TestModel::scalar(float value) {
  return constant(make_tensor<float>({}, {value}));
}

std::string TestModel::integers(const Shape& values) {
  return constant(make_tensor({std::ssize(values)}, values));
}

Names TestModel::nodes(const std::string& type, const Names& inputs, int outputs,
                       const Attributes& attributes) {
  Names names(outputs);
  std::ranges::generate(names, [&] { return fresh_name(type); });
  std::string rest;
  for (const auto& [name, value] : attributes.all()) {
    rest += encode_attribute(name, value);
  }
  graph_ += pb::node(type, inputs, names, rest);
  return names;
}

std::string TestModel::node(const std::string& type, const Names& inputs,
                            const Attributes& attributes) {
  return nodes(type, inputs, 1, attributes)[0];
}

std::string TestModel::file(const Names& outputs, bool fixed_shapes) const {
  std::string graph = graph_;
  for (const auto& [name, feed] : inputs_) {
    graph += encode_input(name, feed, fixed_shapes);
  }
  for (const std::string& name : outputs) {
    graph += pb::output(name);
  }
  return pb::model(graph, 24);
}

Session TestModel::load(const Options& options, const Names& outputs, bool fixed_shapes) const {
  const std::string bytes = file(outputs, fixed_shapes);
  return Session::from_bytes(bytes.data(), bytes.size(), options);
}

Session TestModel::load(const Options& options) const {
  static const std::filesystem::path seeds = os::environment("LAMINA_TEST_SEEDS");
  if (!seeds.empty()) {
    constexpr size_t kLargestSeed = 8192;
    if (const std::string bytes = file(outputs_, true); bytes.size() <= kLargestSeed) {
      std::ofstream(seeds / std::to_string(std::hash<std::string>()(bytes))) << bytes;
    }
  }
  return load(options, outputs_, false);
}

Shape TestModel::shape_of(const std::string& name) const {
  const Session session = load({.backend = "reference"}, {name}, true);
  Shape shape;
  for (const Dimension& axis : session.outputs()[0].shape.value()) {
    shape.push_back(axis.size.value());
  }
  return shape;
}

Feeds TestModel::feeds() const {
  Feeds feeds;
  for (const auto& [name, feed] : inputs_) {
    feeds.add(name, feed);
  }
  return feeds;
}

}  // namespace lamina::test
