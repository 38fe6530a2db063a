// Between packed pixels, as cameras and screens have them, and a model's planes of floats.
#pragma once

#include <array>
#include <string_view>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

struct PixelFormat {
  /// For "grey", "rgb", "bgr", "rgba" or "bgra". Throws `InvalidModel` for any other name.
  static PixelFormat named(std::string_view name);

  /// Where a channel of the model lies in a pixel. Alpha is the fourth byte in either order.
  int byte_of(int channel) const { return reversed ? 2 - channel : channel; }

  std::string_view name;
  /// 1, 3 or 4.
  int bytes = 0;
  /// The model's: 1 or 3.
  int channels = 0;
  /// Blue comes first.
  bool reversed = false;
};

/// Pixels are [N, H, W, bytes], and planes [N, channels, H, W].
class ImageOperator : public Operator {
 public:
  PixelFormat format;
  /// By the model's channel: red, green, blue. For grey, all three are the same. All are finite,
  /// and no scale is zero.
  std::array<float, 3> mean;
  std::array<float, 3> scale;
  /// The first row of the pixels is the last of the planes.
  bool flip;

 protected:
  explicit ImageOperator(const Node& node);
};

/// (level - mean) * scale + noise, as float32. Pixels are uint8, or float16 in which 1 stands for
/// the level 255. Alpha is dropped.
class ImageToTensor final : public ImageOperator {
 public:
  static constexpr int64_t kMostNoise = int64_t{1} << 24;

  explicit ImageToTensor(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// No tensor, or a table of float32 that has its deviation already. The result's element at
  /// channel c, row h and column w gets the entry (3 (h W + w) + c) mod size, for grey too.
  /// It follows from the attributes alone, so it is the same in each run and on each backend.
  Tensor noise;
};

/// x / scale + mean, each operation in float32, clamped to [0, 255] and rounded to the nearest
/// uint8, with ties to even. NaN gives 0, and alpha is 255. The planes have any floating type.
class TensorToImage final : public ImageOperator {
 public:
  explicit TensorToImage(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;
};

}  // namespace lamina
