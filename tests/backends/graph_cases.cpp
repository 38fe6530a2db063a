// Several nodes together, where fusion, layouts and the arena meet.

#include <cmath>

#include "backends/cases.h"

namespace lamina::test {
namespace {

/// A tensor that broadcasts into the shape: whole, by channel, by the last axis, or any other way.
std::string any_operand(TestModel& m, const Shape& shape) {
  Shape own = shape;
  const int64_t kind = m.between(0, 4);
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if ((kind == 2 && axis != 1) || (kind == 3 && axis + 1 < own.size()) ||
        (kind == 4 && m.one_in(2))) {
      own[axis] = 1;
    }
  }
  while (!own.empty() && own[0] == 1 && m.one_in(2)) {
    own.erase(own.begin());
  }
  return m.one_in(2) ? m.constant(own) : m.input_in_any_layout(own);
}

std::string any_activation(TestModel& m, const std::string& x) {
  switch (m.between(0, 5)) {
    case 0:
      return m.node("Relu", {x});
    case 1:
      return m.node("Clip", {x, m.one_in(3) ? "" : m.scalar(-0.5F), m.scalar(0.75F)});
    case 2:
      return m.node("Mul", {m.node("Sigmoid", {x}), x});
    case 3:
      return m.node("Pow", {m.node("Tanh", {x}), m.scalar(m.pick({2.F, 3.F, 4.F}))});
    default:
      return m.node(m.pick({"LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "HardSwish",
                            "Softplus", "Softsign", "Mish", "Gelu", "Abs", "Erf", "Sigmoid"}),
                    {x});
  }
}

std::string any_arithmetic(TestModel& m, const std::string& a, const std::string& b) {
  const std::string type = m.pick({"Add", "Add", "Add", "Sub", "Mul", "Max", "Min"});
  return m.node(type, m.one_in(2) ? Names{a, b} : Names{b, a});
}

std::string convolve(TestModel& m, const std::string& x, int64_t outputs) {
  const int64_t inputs = m.shape_of(x)[1];
  const int64_t kernel = m.pick({1, 3});
  const int64_t groups = inputs == outputs && m.one_in(2) ? inputs : 1;
  const float scale =
      2 / std::sqrt(static_cast<float>(inputs * kernel * kernel) / static_cast<float>(groups));
  const Tensor weight = m.uniform({outputs, inputs / groups, kernel, kernel}, -scale, scale);
  return m.node("Conv", {x, m.constant(weight), m.constant(Shape{outputs})},
                {{"pads", Shape(4, kernel / 2)}, {"group", groups}});
}

/// Maps of one size, which are convolved, mixed, split, joined, reshaped and shown at random.
void random_graph(TestModel& m) {
  const Shape shape{m.between(1, 2), m.pick({1, 4, 10}), m.between(1, 7), m.between(1, 7)};
  struct Map {
    std::string name;
    int64_t channels;
  };
  std::vector<Map> maps{{m.input_in_any_layout(shape), shape[1]}};
  const auto recent = [&] {
    return maps[m.between(std::max<int64_t>(std::ssize(maps) - 4, 0), std::ssize(maps) - 1)];
  };
  for (int64_t count = m.between(3, 14); count > 0; --count) {
    const Map a = m.one_in(2) ? maps.back() : recent();
    const Map b = recent();
    const int64_t kind = m.between(0, 10);
    if (kind <= 2) {
      const int64_t channels = m.pick<int64_t>({a.channels, 1, 4, 10});
      maps.push_back({convolve(m, a.name, channels), channels});
    } else if (kind == 3) {
      maps.push_back({any_activation(m, a.name), a.channels});
    } else if (kind <= 5 && (a.channels == b.channels || b.channels == 1)) {
      maps.push_back({any_arithmetic(m, a.name, b.name), a.channels});
    } else if (kind <= 7) {
      maps.push_back(
          {m.node("Concat", {b.name, a.name}, {{"axis", int64_t{1}}}), a.channels + b.channels});
    } else if (kind == 8 && a.channels > 1) {
      const int64_t first = m.between(1, a.channels - 1);
      const Names parts = m.nodes("Split", {a.name, m.integers({first, a.channels - first})}, 2,
                                  {{"axis", int64_t{1}}});
      maps.push_back({parts[0], first});
      maps.push_back({parts[1], a.channels - first});
    } else if (kind == 9) {
      maps.push_back(
          {m.node("Mul", {a.name, m.node("Sigmoid", {m.node("GlobalAveragePool", {a.name})})}),
           a.channels});
    } else {
      const std::string turned = m.node("Transpose", {a.name}, {{"perm", m.permutation(4)}});
      maps.push_back({m.node("Reshape", {turned, m.node("Shape", {a.name})}), a.channels});
    }
  }
  for (size_t index = 0; index < maps.size(); ++index) {
    if (index + 1 == maps.size() || m.one_in(5)) {
      m.output(maps[index].name);
    }
  }
}

/// A detector's block: half of the channels go through more layers, and all are joined again.
void split_and_join(TestModel& m) {
  const int64_t half = m.between(1, 20);
  const std::string x =
      m.input_in_any_layout({m.between(1, 2), 5, m.between(1, 9), m.between(1, 9)});
  Names parts = m.nodes("Split", {any_activation(m, convolve(m, x, 2 * half))}, 2,
                        {{"axis", int64_t{1}}, {"num_outputs", int64_t{2}}});
  parts.push_back(m.node("Add", {parts.back(), convolve(m, parts.back(), half)}));
  parts.push_back(
      m.node("MaxPool", {parts.back()}, {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}}));
  if (m.one_in(3)) {
    std::swap(parts[m.between(0, 3)], parts[m.between(0, 3)]);
  }
  m.output(convolve(m, m.node("Concat", parts, {{"axis", int64_t{1}}}), 7));
}

/// A mobile network's block on a map beyond any second-level cache: widen, filter, narrow.
void inverted_residual(TestModel& m) {
  const int64_t narrow = m.between(1, 6);
  const int64_t wide = m.between(60, 100);
  const int64_t kernel = m.pick({1, 3, 3, 5});
  const int64_t batch = m.between(1, 2);
  const bool widens = !m.one_in(4);
  std::string x = m.input_in_any_layout(
      {batch, widens ? narrow : wide, m.between(60, 70) / batch, m.between(75, 90)});
  if (widens) {
    x = any_activation(m, m.node("Conv", {x, m.constant(Shape{wide, narrow, 1, 1})}));
  }
  const Attributes window{{"group", wide},
                          {"strides", Shape{m.between(1, 2), m.between(1, 3)}},
                          {"pads", m.sizes(4, 0, kernel - 1)}};
  x = m.node("Conv", {x, m.constant(Shape{wide, 1, kernel, 3}), m.constant(Shape{wide})}, window);
  x = add_random_epilogue(m, x);
  if (!widens || !m.one_in(4)) {
    if (m.one_in(8)) {
      m.output(x);
    }
    x = add_random_epilogue(m,
                            m.node("Conv", {x, m.constant(Shape{m.between(1, 20), wide, 1, 1})}));
  }
  m.output(x);
}

}  // namespace

std::string add_random_epilogue(TestModel& m, std::string value) {
  const Shape shape = m.shape_of(value);
  const std::string start = value;
  for (int64_t count = m.between(0, 3); count > 0; --count) {
    const int64_t kind = m.between(0, 8);
    if (kind <= 2) {
      value = any_activation(m, value);
    } else if (kind <= 5) {
      value = any_arithmetic(m, value, any_operand(m, shape));
    } else if (kind == 6) {
      value = m.node("PRelu", {value, any_operand(m, shape)});
    } else if (kind == 7 && shape.size() >= 2) {
      const Shape channels{shape[1]};
      value = m.node("BatchNormalization",
                     {value, m.constant(channels), m.constant(channels), m.constant(channels),
                      m.constant(m.uniform(channels, 0.5F, 2))});
    } else {
      value = m.node("Add", {value, start});
    }
  }
  return value;
}

std::vector<Case> graph_cases() {
  return {
      {"random_graph", random_graph, "view"},
      {"inverted_residual", inverted_residual, "conv_banded", 4},
      {"split_and_join", split_and_join, "concat_in_place"},
  };
}

}  // namespace lamina::test
