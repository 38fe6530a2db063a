// Pooling over a detector's regions of interest.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// Inputs: data [N, C, H, W], boxes [R, 4] as x1, y1, x2, y2, and the image of each box [R].
///
/// Bilinear samples on a grid are separable, so a bin needs only the cells and weights of its row
/// and of its column. All channels share them.
class RoiAlign final : public Operator {
 public:
  template <class T>
  struct Tap {
    int64_t cell;
    T weight;
  };

  /// One axis of a box: its two edges, the bins between them, and the cells of the map.
  template <class T>
  struct Side {
    T low;
    T high;
    int64_t bins;
    int64_t cells;
  };

  explicit RoiAlign(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// Throws `InvalidInput` unless the data has that image.
  static void check_image(int64_t image, const Fact& x);

  /// The room that the taps of one bin may need along an axis.
  int64_t most_taps(int64_t cells) const;

  /// Fills the start of `room`. Samples outside the map count as zero. `T` is float or double.
  template <class T>
  std::span<const Tap<T>> taps_of(const Side<T>& side, int64_t bin, Tap<T>* room) const;

  int64_t rows;
  int64_t columns;
  bool maximum;

 private:
  template <class T>
  void pool(Sizes shape, const T* x, const T* corners, Sizes images, T* y) const;

  int64_t samples_;
  float scale_;
  bool shifted_;
};

}  // namespace lamina
