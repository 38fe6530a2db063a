// The fixed weights of an audio front end: the Hann, Hamming and Blackman windows, and
// MelWeightMatrix.
#include <array>
#include <cmath>
#include <numbers>

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

/// a - b cos(t) + c cos(2 t), for t once around the circle. Its input is the length.
class CosineWindow final : public Operator {
 public:
  explicit CosineWindow(const Node& node)
      : dtype_(element_type(node.attributes, "output_datatype", DType::float32)),
        periodic_(flag(node.attributes, "periodic", true)) {
    if (node.type == "HammingWindow") {
      terms_ = {node.attributes.get<float>("alpha", 0.54F),
                node.attributes.get<float>("beta", 0.46F), 0};
    } else if (node.type == "BlackmanWindow") {
      terms_ = {0.42, 0.5, 0.08};
    }
  }

  Need need(std::size_t /*input*/) const override { return Need::elements_for_shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return one_output(dtype_, {integer_scalar(inputs[0])});
  }

  void run(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    std::vector<double> y(outputs[0].size());
    const auto period = static_cast<double>(y.size() - (periodic_ ? 0 : 1));
    for (std::size_t i = 0; i < y.size(); ++i) {
      // The one sample of a symmetric window is its middle.
      const double t = std::numbers::pi * (period == 0 ? 1 : 2 * static_cast<double>(i) / period);
      y[i] = terms_[0] + (terms_[2] * std::cos(2 * t) - terms_[1] * std::cos(t));
    }
    store(y, outputs[0].value);
  }

 private:
  DType dtype_;
  bool periodic_;
  std::array<double, 3> terms_ = {0.5, 0.5, 0};
};

/// Triangles whose corners lie on whole bins, as in ONNX's reference. Inputs: the count of bands,
/// the length of the transform, the sample rate, the lowest and the highest frequency. The result
/// is [bins, bands].
class MelWeightMatrix final : public Operator {
 public:
  explicit MelWeightMatrix(const Node& node)
      : dtype_(element_type(node.attributes, "output_datatype", DType::float32)) {}

  Need need(std::size_t input) const override {
    return input < 2 ? Need::elements_for_shape : Need::elements;
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const int64_t length = integer_scalar(inputs[1]);
    if (length < 1) {
      fail<InvalidInput>("the length of the transform must be positive, not {}", length);
    }
    return one_output(dtype_, {length / 2 + 1, integer_scalar(inputs[0])});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t bands = outputs[0].shape[1];
    const std::vector<int64_t> corners = find_corners(inputs, outputs[0].shape[0], bands + 2);
    std::vector<double> y(outputs[0].size());
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t peak = corners[band + 1];
      for (int64_t bin = corners[band]; bin < corners[band + 2]; ++bin) {
        const int64_t foot = corners[bin < peak ? band : band + 2];
        y[bin * bands + band] = static_cast<double>(std::abs(bin - foot)) / std::abs(peak - foot);
      }
      y[peak * bands + band] = 1;
    }
    store(y, outputs[0].value);
  }

 private:
  static std::vector<int64_t> find_corners(const Arguments& inputs, int64_t bins, int64_t count) {
    const auto length = static_cast<double>(integer_scalar(inputs[1]));
    const auto rate = static_cast<double>(integer_scalar(inputs[2]));
    const double lowest = real_scalar(inputs[3]);
    const double highest = real_scalar(inputs[4]);
    // The mel scale is 2595 log10(1 + f / 700). Its factor cancels.
    const double start = std::log1p(lowest / 700);
    const double step = (std::log1p(highest / 700) - start) / static_cast<double>(count);
    std::vector<int64_t> corners(count);
    for (int64_t i = 0; i < count; ++i) {
      const double frequency = 700 * std::expm1(start + static_cast<double>(i) * step);
      const double bin = (length + 1) * frequency / rate;
      if (!(rate > 0 && lowest >= 0 && lowest <= highest && bin < static_cast<double>(bins))) {
        fail<InvalidInput>("the band from {} to {} Hz is not within what a rate of {} Hz can hold",
                           lowest, highest, rate);
      }
      corners[i] = static_cast<int64_t>(bin);
    }
    return corners;
  }

  DType dtype_;
};

}  // namespace

Family filter_bank_operators() {
  return {
      {"BlackmanWindow", 1, 1, 1, factory<CosineWindow>},
      {"HammingWindow", 1, 1, 1, factory<CosineWindow>},
      {"HannWindow", 1, 1, 1, factory<CosineWindow>},
      {"MelWeightMatrix", 5, 5, 1, factory<MelWeightMatrix>},
  };
}

}  // namespace lamina
