#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/elements.h"
#include "ops/registry.h"
#include "ops/view.h"

namespace lamina {
namespace {

std::optional<View> reshape(const Shape& from, const Strides& strides, const Shape& to) {
  Graph graph;
  graph.nodes.push_back({.type = "Reshape", .inputs = {0, 1}, .outputs = {2}});
  bind_operators(graph);
  const Shape rank = {std::ssize(to)};
  const Fact data{DType::float32, from};
  const Fact shape{DType::int64, rank, make_tensor(rank, to)};
  const std::array facts = {&data, &shape};
  return operator_as<ViewOperator>(graph.nodes[0])->view(Arguments(facts), strides, 0, to);
}

std::vector<int64_t> offsets(const Shape& shape, const Strides& strides) {
  std::vector<int64_t> result;
  Shape index(shape.size());
  do {
    result.push_back(offset_of(index, strides));
  } while (next_index(index, shape));
  return result;
}

/// Whether any strides give those offsets. Each can only be the offset one step along its axis.
bool has_view(const Shape& shape, const std::vector<int64_t>& wanted) {
  Strides strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = shape[axis] == 1 ? 0 : wanted[strides[axis]];
  }
  return offsets(shape, strides) == wanted;
}

/// Deals the factors of 72 to up to five axes.
Shape random_shape(std::mt19937& random) {
  Shape shape(1 + random() % 5, 1);
  for (const int64_t factor : {2, 2, 2, 3, 3}) {
    shape[random() % shape.size()] *= factor;
  }
  return shape;
}

TEST(Reshape, GivesAViewExactlyWhenOneExists) {
  std::mt19937 random(1);
  int views = 0;
  constexpr int kTrials = 2000;
  for (int trial = 0; trial < kTrials; ++trial) {
    Shape from = random_shape(random);
    Strides strides = dense_strides(from);
    // A transposition, and then a step, a reversal or a broadcast along one axis.
    const std::size_t a = random() % from.size();
    const std::size_t b = random() % from.size();
    std::swap(from[a], from[b]);
    std::swap(strides[a], strides[b]);
    strides[random() % from.size()] *= static_cast<int64_t>(random() % 4) - 1;
    const Shape to = random_shape(random);
    SCOPED_TRACE(to_string(from) + " at " + to_string(strides) + " to " + to_string(to));

    const std::optional<View> view = reshape(from, strides, to);
    ASSERT_EQ(view.has_value(), has_view(to, offsets(from, strides)));
    if (view) {
      ASSERT_EQ(offsets(to, view->strides), offsets(from, strides));
      ++views;
    }
  }
  EXPECT_GT(views, kTrials / 10);
  EXPECT_LT(views, kTrials * 9 / 10);
}

}  // namespace
}  // namespace lamina
