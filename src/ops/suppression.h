// NonMaxSuppression: a detector's best boxes, without those that overlap a better one.
#pragma once

#include <cmath>
#include <limits>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

struct DetectedBox {
  float top;
  float left;
  float bottom;
  float right;
  float area;
};

/// Inputs: boxes [batch, boxes, 4], scores [batch, classes, boxes], and optionally the most boxes
/// for each class, the limit of overlap, and the score that a box must exceed. Each row of the
/// result is a batch index, a class and a box.
class NonMaxSuppression : public EagerOperator {
 public:
  explicit NonMaxSuppression(const Node& node);

  std::vector<Tensor> compute(const Arguments& inputs) const final;
  std::vector<TensorType> outline(const Arguments& inputs, int64_t count) const final;

 protected:
  struct Limits {
    bool admits(float value) const { return !(value <= score) && !std::isnan(value); }

    int64_t boxes = 0;
    /// For intersection over union, from 0 to 1.
    float overlap = 0;
    /// Every score exceeds NaN, which stands for no limit.
    float score = std::numeric_limits<float>::quiet_NaN();
  };

  /// The indices of the boxes that are kept for one class, best first. Of two equal scores, the
  /// earlier box is the better.
  virtual std::vector<int64_t> choose(std::span<const DetectedBox> boxes,
                                      std::span<const float> scores, const Limits& limits) const;

 private:
  static Limits read_limits(const Arguments& inputs);
  std::vector<DetectedBox> read_boxes(const Tensor& tensor) const;

  bool centred_;
};

}  // namespace lamina
