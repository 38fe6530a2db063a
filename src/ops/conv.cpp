#include "ops/conv.h"

#include <algorithm>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

using Tap = std::array<int64_t, 3>;

/// Adds what one tap of one pair of channels gives to a map of the output.
void add_tap(const Geometry& geometry, PadMode mode, const Tap& tap, double weight, const double* x,
             double* y) {
  const auto [depth, height, width] = geometry.axes;
  for (int64_t d = 0; d < depth.output; ++d) {
    const int64_t from_d = source_index(depth.position(d, tap[0]), depth.input, mode);
    for (int64_t h = 0; h < height.output; ++h) {
      const int64_t from_h = source_index(height.position(h, tap[1]), height.input, mode);
      if (from_d < 0 || from_h < 0) {
        continue;
      }
      const double* from = x + (from_d * height.input + from_h) * width.input;
      double* to = y + (d * height.output + h) * width.output;
      for (int64_t w = 0; w < width.output; ++w) {
        const int64_t from_w = source_index(width.position(w, tap[2]), width.input, mode);
        if (from_w >= 0) {
          to[w] += weight * from[from_w];
        }
      }
    }
  }
}

void add_transposed_tap(const Geometry& geometry, const Tap& tap, double weight, const double* x,
                        double* y) {
  const auto [depth, height, width] = geometry.axes;
  for (int64_t d = 0; d < depth.input; ++d) {
    const int64_t to_d = depth.position(d, tap[0]);
    for (int64_t h = 0; h < height.input; ++h) {
      const int64_t to_h = height.position(h, tap[1]);
      if (to_d < 0 || to_d >= depth.output || to_h < 0 || to_h >= height.output) {
        continue;
      }
      const double* from = x + (d * height.input + h) * width.input;
      double* to = y + (to_d * height.output + to_h) * width.output;
      for (int64_t w = 0; w < width.input; ++w) {
        const int64_t to_w = width.position(w, tap[2]);
        if (to_w >= 0 && to_w < width.output) {
          to[to_w] += weight * from[w];
        }
      }
    }
  }
}

}  // namespace

Conv::Conv(const Node& node)
    : window(node.attributes),
      groups(within("group", node.attributes.get<int64_t>("group", 1), 1, 1 << 22)),
      transposed(node.type == "ConvTranspose") {
  window.ceil_mode = false;
}

Geometry Conv::geometry(const Arguments& inputs) const {
  const Sizes input = Sizes(inputs[0].shape).subspan(2);
  const Sizes kernel = Sizes(inputs[1].shape).subspan(2);
  return transposed ? window.transposed(input, kernel) : window.forward(input, kernel);
}

std::vector<TensorType> Conv::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  const Fact& weight = inputs[1];
  expect_floating(x);
  expect_same_types(inputs);
  expect_least_rank(weight, 3);
  expect_rank(x, weight.rank());
  if (weight.shape[0] % groups != 0) {
    fail<InvalidInput>("the weight {} does not divide into {} groups", weight.label(), groups);
  }
  const int64_t input_channels = transposed ? weight.shape[0] : weight.shape[1] * groups;
  const int64_t output_channels = transposed ? weight.shape[1] * groups : weight.shape[0];
  if (x.shape[1] != input_channels) {
    fail<InvalidInput>("the weight expects {} input channels but {} has {}", input_channels,
                       x.label(), x.shape[1]);
  }
  if (inputs.has(2) && inputs[2].shape != Shape{output_channels}) {
    fail<InvalidInput>("the bias {} must have one value for each of {} output channels",
                       inputs[2].label(), output_channels);
  }
  const Geometry sizes = geometry(inputs);
  if (pad_mode != PadMode::constant && sizes.input_pixels() == 0) {
    fail<InvalidInput>("{} is empty, so only a constant can pad it", x.label());
  }
  return one_output(x.dtype, sizes.output_shape(x.shape[0], output_channels, x.rank()));
}

void Conv::run(const Arguments& inputs, const Arguments& outputs) const {
  const Geometry sizes = geometry(inputs);
  const Tap kernel = {sizes.depth().kernel, sizes.height().kernel, sizes.width().kernel};
  const int64_t input_channels = inputs[0].shape[1];
  const int64_t output_channels = outputs[0].shape[1];
  const int64_t group_inputs = input_channels / groups;
  const int64_t group_outputs = output_channels / groups;
  const std::vector<double> x = to_doubles(inputs[0].value);
  const std::vector<double> weights = to_doubles(inputs[1].value);
  const std::vector<double> bias =
      inputs.has(2) ? to_doubles(inputs[2].value) : std::vector<double>(output_channels);

  std::vector<double> y(outputs[0].size());
  for (int64_t n = 0; n < inputs[0].shape[0]; ++n) {
    for (int64_t m = 0; m < output_channels; ++m) {
      double* to = y.data() + (n * output_channels + m) * sizes.output_pixels();
      std::fill_n(to, sizes.output_pixels(), bias[m]);
      for (int64_t i = 0; i < group_inputs; ++i) {
        const int64_t c = m / group_outputs * group_inputs + i;
        const double* from = x.data() + (n * input_channels + c) * sizes.input_pixels();
        const int64_t pair =
            transposed ? c * group_outputs + m % group_outputs : m * group_inputs + i;
        const double* weight = weights.data() + pair * sizes.taps();
        Tap tap = {};
        do {
          note_work(sizes.input_pixels() + sizes.output_pixels());
          if (transposed) {
            add_transposed_tap(sizes, tap, *weight++, from, to);
          } else {
            add_tap(sizes, pad_mode, tap, *weight++, from, to);
          }
        } while (next_index(tap, kernel));
      }
    }
  }
  store(y, outputs[0].value);
}

double Conv::flops(const Arguments& inputs, const Arguments& outputs) const {
  const int64_t cells = transposed ? inputs[0].size() : outputs[0].size();
  const int64_t weights_for_each = element_count(Sizes(inputs[1].shape).subspan(1));
  return 2 * static_cast<double>(cells) * static_cast<double>(weights_for_each);
}

Family conv_operators() {
  return {
      {"Conv", 2, 3, 1, factory<Conv>},
      {"ConvTranspose", 2, 3, 1, factory<Conv>},
  };
}

}  // namespace lamina
