// NonMaxSuppression: a detector's best boxes, without those that overlap a better one.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

struct DetectedBox {
  float area() const { return (bottom - top) * (right - left); }

  float top;
  float left;
  float bottom;
  float right;
};

/// The boxes chosen so far. They lie in blocks, so that one test is a few vector instructions.
class ChosenBoxes {
 public:
  int64_t size() const { return size_; }

  void clear() {
    blocks_.clear();
    size_ = 0;
  }

  void add(const DetectedBox& box) {
    const int64_t i = size_++ % kWidth;
    Block& block = i == 0 ? blocks_.emplace_back() : blocks_.back();
    block.top[i] = box.top;
    block.left[i] = box.left;
    block.bottom[i] = box.bottom;
    block.right[i] = box.right;
    block.area[i] = box.area();
  }

  /// Whether the box's intersection over union with any of them exceeds the limit, which is not
  /// negative. The empty boxes that fill the last block intersect nothing.
  bool overlap(const DetectedBox& box, float limit) const {
    const auto least = [](float a, float b) { return a < b ? a : b; };
    const auto most = [](float a, float b) { return a > b ? a : b; };
    const float area = box.area();
    for (const Block& block : blocks_) {
      int hits = 0;
      for (int i = 0; i < kWidth; ++i) {
        const float height = least(block.bottom[i], box.bottom) - most(block.top[i], box.top);
        const float width = least(block.right[i], box.right) - most(block.left[i], box.left);
        const float shared = height * width;
        const bool exceeds = shared / (area + block.area[i] - shared) > limit;
        hits += static_cast<int>(least(height, width) > 0) & static_cast<int>(exceeds);
      }
      if (hits != 0) {
        return true;
      }
    }
    return false;
  }

 private:
  static constexpr int kWidth = 16;

  struct Block {
    std::array<float, kWidth> top{}, left{}, bottom{}, right{}, area{};
  };

  std::vector<Block> blocks_;
  int64_t size_ = 0;
};

/// Inputs: boxes [batch, boxes, 4], scores [batch, classes, boxes], and optionally the most boxes
/// for each class, the limit of overlap, and the score that a box must exceed. Each row of the
/// result is a batch index, a class and a box.
class NonMaxSuppression final : public EagerOperator {
 public:
  explicit NonMaxSuppression(const Node& node)
      : centred_(flag(node.attributes, "center_point_box")) {}

  std::vector<Tensor> compute(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    expect_floating(inputs[1]);
    expect_rank(inputs[1], 3);
    const int64_t classes = inputs[1].shape[1];
    const int64_t count = inputs[1].shape[2];
    expect_exact_shape(inputs[0], {inputs[1].shape[0], count, 4});
    const Limits limits = read_limits(inputs);
    const Tensor boxes = as_float32(inputs[0].value);
    const Tensor scores = as_float32(inputs[1].value);

    std::vector<int64_t> rows;
    std::vector<Candidate> heap;
    ChosenBoxes chosen;
    for (int64_t list = 0; limits.boxes > 0 && list * count < scores.size(); ++list) {
      const int64_t batch = list / classes;
      find_candidates({scores.data<float>() + list * count, static_cast<std::size_t>(count)},
                      limits.score, heap);
      // A heap sorts no further than the last box that is needed.
      std::make_heap(heap.begin(), heap.end());
      chosen.clear();
      for (; !heap.empty() && chosen.size() < limits.boxes; heap.pop_back()) {
        std::pop_heap(heap.begin(), heap.end());
        const int64_t index = heap.back().index;
        const DetectedBox box = read_box(boxes.data<float>() + (batch * count + index) * 4);
        if (!chosen.overlap(box, limits.overlap)) {
          chosen.add(box);
          rows.insert(rows.end(), {batch, list % classes, index});
        }
      }
    }
    return {make_tensor({std::ssize(rows) / 3, 3}, rows)};
  }

  std::vector<TensorType> outline(const Arguments& /*inputs*/, int64_t count) const override {
    return {{DType::int64, {count, 3}}};
  }

 private:
  struct Limits {
    int64_t boxes = 0;
    float overlap = 0;
    /// Every score exceeds NaN, which stands for no limit.
    float score = std::numeric_limits<float>::quiet_NaN();
  };

  struct Candidate {
    /// Of two equal scores, the earlier box is the better.
    bool operator<(const Candidate& other) const {
      return score < other.score || (score == other.score && index > other.index);
    }

    float score;
    int64_t index;
  };

  static Tensor as_float32(const Tensor& tensor) {
    if (tensor.dtype() == DType::float32) {
      return tensor;
    }
    Tensor result(DType::float32, tensor.shape());
    store(to_doubles(tensor), result);
    return result;
  }

  static Limits read_limits(const Arguments& inputs) {
    const auto is_given = [&](std::size_t i) { return inputs.has(i) && inputs[i].size() > 0; };
    Limits limits;
    if (is_given(2)) {
      limits.boxes = integer_scalar(inputs[2]);
    }
    if (is_given(3)) {
      limits.overlap = static_cast<float>(real_scalar(inputs[3]));
      if (!(limits.overlap >= 0 && limits.overlap <= 1)) {
        fail<InvalidInput>("the limit of overlap \"{}\" must be from 0 to 1, not {}",
                           inputs[3].name, limits.overlap);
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

  static void find_candidates(std::span<const float> scores, float limit,
                              std::vector<Candidate>& candidates) {
    candidates.clear();
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (!(scores[i] <= limit) && !std::isnan(scores[i])) {
        candidates.push_back({scores[i], i});
      }
    }
  }

  DetectedBox read_box(const float* v) const {
    if (centred_) {
      return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
    }
    return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
  }

  bool centred_;
};

}  // namespace

Family suppression_operators() {
  return {{"NonMaxSuppression", 2, 5, 1, factory<NonMaxSuppression>}};
}

}  // namespace lamina
