#include "ops/suppression.h"

#include <algorithm>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

Tensor as_float32(const Tensor& tensor) {
  if (tensor.dtype() == DType::float32) {
    return tensor;
  }
  Tensor result(DType::float32, tensor.shape());
  store(to_doubles(tensor), result);
  return result;
}

/// A NaN in a box is in its area too, so the result then exceeds no limit.
float intersection_over_union(const DetectedBox& a, const DetectedBox& b) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float shared = height * width;
  return height > 0 && width > 0 ? shared / (a.area + b.area - shared) : 0;
}

}  // namespace

NonMaxSuppression::NonMaxSuppression(const Node& node)
    : centred_(flag(node.attributes, "center_point_box")) {}

std::vector<Tensor> NonMaxSuppression::compute(const Arguments& inputs) const {
  expect_floating(inputs[0]);
  expect_floating(inputs[1]);
  expect_rank(inputs[1], 3);
  const int64_t classes = inputs[1].shape[1];
  const int64_t count = inputs[1].shape[2];
  expect_exact_shape(inputs[0], {inputs[1].shape[0], count, 4});
  const Limits limits = read_limits(inputs);
  const std::vector<DetectedBox> boxes = read_boxes(as_float32(inputs[0].value));
  const Tensor scores = as_float32(inputs[1].value);

  std::vector<int64_t> rows;
  for (int64_t list = 0; limits.boxes > 0 && list * count < scores.size(); ++list) {
    const int64_t batch = list / classes;
    for (const int64_t index :
         choose(std::span(boxes).subspan(batch * count, count),
                std::span(scores.data<float>() + list * count, count), limits)) {
      rows.insert(rows.end(), {batch, list % classes, index});
    }
  }
  return {make_tensor({std::ssize(rows) / 3, 3}, rows)};
}

std::vector<TensorType> NonMaxSuppression::outline(const Arguments& /*inputs*/,
                                                   int64_t count) const {
  return {{DType::int64, {count, 3}}};
}

std::vector<int64_t> NonMaxSuppression::choose(std::span<const DetectedBox> boxes,
                                               std::span<const float> scores,
                                               const Limits& limits) const {
  std::vector<int64_t> candidates;
  for (int64_t index = 0; index < std::ssize(scores); ++index) {
    if (limits.admits(scores[index])) {
      candidates.push_back(index);
    }
  }
  std::sort(candidates.begin(), candidates.end(), [&](int64_t a, int64_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  });
  std::vector<int64_t> chosen;
  for (const int64_t index : candidates) {
    note_work(std::ssize(candidates));
    const auto suppresses = [&](int64_t other) {
      return intersection_over_union(boxes[index], boxes[other]) > limits.overlap;
    };
    if (std::ssize(chosen) < limits.boxes && std::ranges::none_of(chosen, suppresses)) {
      chosen.push_back(index);
    }
  }
  return chosen;
}

NonMaxSuppression::Limits NonMaxSuppression::read_limits(const Arguments& inputs) {
  const auto is_given = [&](std::size_t i) { return inputs.has(i) && inputs[i].size() > 0; };
  Limits limits;
  if (is_given(2)) {
    limits.boxes = integer_scalar(inputs[2]);
  }
  if (is_given(3)) {
    limits.overlap = static_cast<float>(real_scalar(inputs[3]));
    if (!(limits.overlap >= 0 && limits.overlap <= 1)) {
      fail<InvalidInput>("the limit of overlap \"{}\" must be from 0 to 1, not {}", inputs[3].name,
                         limits.overlap);
    }
  }
  if (is_given(4)) {
    limits.score = static_cast<float>(real_scalar(inputs[4]));
    if (std::isnan(limits.score)) {
      fail<InvalidInput>("the least score \"{}\" is not a number", inputs[4].name);
    }
  }
  return limits;
}

std::vector<DetectedBox> NonMaxSuppression::read_boxes(const Tensor& tensor) const {
  std::vector<DetectedBox> boxes(tensor.size() / 4);
  const float* v = tensor.data<float>();
  for (DetectedBox& box : boxes) {
    if (centred_) {
      box = {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
    } else {
      box = {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]),
             std::max(v[1], v[3])};
    }
    box.area = (box.bottom - box.top) * (box.right - box.left);
    v += 4;
  }
  return boxes;
}

Family suppression_operators() {
  return {{"NonMaxSuppression", 2, 5, 1, factory<NonMaxSuppression>}};
}

}  // namespace lamina
