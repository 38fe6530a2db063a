// Sums over sliding windows that need no tuned kernel: LpPool, GlobalLpPool and Col2Im.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/geometry.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// The p-norm of each window, or of each whole map.
class LpPool final : public Operator {
 public:
  explicit LpPool(const Node& node)
      : window_(node.attributes),
        power_(static_cast<double>(within("p", node.attributes.get<int64_t>("p", 2), 1, 1 << 20))),
        global_(node.type == "GlobalLpPool") {
    if (!global_) {
      // It has no default.
      node.attributes.get<Shape>("kernel_shape");
    }
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_floating(x);
    expect_least_rank(x, global_ ? 2 : 3);
    Shape shape = geometry(x).output_shape(x.shape[0], x.shape[1], global_ ? 2 : x.rank());
    shape.resize(x.shape.size(), 1);
    return one_output(x.dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Geometry sizes = geometry(inputs[0]);
    const auto& [depth, height, width] = sizes.axes;
    const std::array output_sizes = {depth.output, height.output, width.output};
    const std::vector<double> x = to_doubles(inputs[0].value);

    std::vector<double> y(outputs[0].size());
    std::vector<double> cells;
    std::array<int64_t, 3> output = {};
    for (int64_t i = 0; i < std::ssize(y); ++i, next_index(output, output_sizes)) {
      note_work(std::min(sizes.taps(), sizes.input_pixels()));
      const double* map = x.data() + i / sizes.output_pixels() * sizes.input_pixels();
      const Reach planes(depth, output[0]);
      const Reach rows(height, output[1]);
      const Reach columns(width, output[2]);
      cells.clear();
      for (int64_t d = planes.first; d < planes.end; d += depth.dilation) {
        for (int64_t h = rows.first; h < rows.end; h += height.dilation) {
          for (int64_t w = columns.first; w < columns.end; w += width.dilation) {
            cells.push_back(std::abs(map[(d * height.input + h) * width.input + w]));
          }
        }
      }
      y[i] = norm(cells);
    }
    store(y, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& outputs) const override {
    return 2 * static_cast<double>(outputs[0].size()) *
           static_cast<double>(geometry(inputs[0]).taps());
  }

 private:
  /// The part of a window that is within the input.
  struct Reach {
    Reach(const WindowAxis& axis, int64_t output)
        : first(axis.position(output, 0)),
          end(std::min(axis.position(output, axis.kernel - 1) + 1, axis.input)) {
      first += round_up(std::max<int64_t>(-first, 0), axis.dilation);
    }

    int64_t first;
    int64_t end;
  };

  Geometry geometry(const Fact& x) const {
    const Sizes spatial = Sizes(x.shape).subspan(2);
    if (!global_) {
      return window_.forward(spatial, window_.kernel_shape);
    }
    Geometry whole;
    whole.axes[2].input = whole.axes[2].kernel = element_count(spatial);
    return whole;
  }

  /// Dividing by the largest magnitude keeps high powers from overflowing.
  double norm(std::span<const double> magnitudes) const {
    double largest = 0;
    for (const double magnitude : magnitudes) {
      largest = Reals::maximum(largest, magnitude);
    }
    if (largest == 0 || !std::isfinite(largest)) {
      return largest;
    }
    double sum = 0;
    for (const double magnitude : magnitudes) {
      const double ratio = magnitude / largest;
      sum += power_ == 2 ? ratio * ratio : std::pow(ratio, power_);
    }
    return largest * std::pow(sum, 1 / power_);
  }

  Window window_;
  double power_;
  bool global_;
};

/// Adds windows into the image that they cover. Inputs: windows [N, C x taps, positions], the
/// image's spatial size, the window's size.
class Col2Im final : public Operator {
 public:
  explicit Col2Im(const Node& node) : window_(node.attributes) {}

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_rank(x, 3);
    const Geometry sizes = geometry(inputs);
    if (x.shape[1] % sizes.taps() != 0 || x.shape[2] != sizes.output_pixels()) {
      fail<InvalidInput>("{} must hold whole channels of {} taps, at {} positions", x.label(),
                         sizes.taps(), sizes.output_pixels());
    }
    Shape shape = integer_list(inputs[1]);
    shape.insert(shape.begin(), {x.shape[0], x.shape[1] / sizes.taps()});
    return one_output(x.dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Geometry sizes = geometry(inputs);
    const std::array taps = {sizes.depth().kernel, sizes.height().kernel, sizes.width().kernel};
    const std::array places = {sizes.depth().output, sizes.height().output, sizes.width().output};
    // Where each element of a channel goes, or -1 for the padding.
    std::vector<int64_t> targets(inputs[0].size() == 0 ? 0 : sizes.taps() * sizes.output_pixels());
    std::array<int64_t, 3> tap = {};
    std::array<int64_t, 3> place = {};
    for (int64_t& target : targets) {
      for (std::size_t i = 0; i < 3 && target >= 0; ++i) {
        const int64_t cell = sizes.axes[i].position(place[i], tap[i]);
        target = cell >= 0 && cell < sizes.axes[i].input ? target * sizes.axes[i].input + cell : -1;
      }
      if (!next_index(place, places)) {
        next_index(tap, taps);
      }
    }
    with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
      using Number = typename Math::Number;
      const std::vector<Number> x = elements_of<Number>(inputs[0].value);
      std::vector<Number> y(outputs[0].size());
      const Number* from = x.data();
      for (int64_t map = 0; map < std::ssize(y); map += sizes.input_pixels()) {
        for (const int64_t target : targets) {
          if (target >= 0) {
            y[map + target] = math.add(y[map + target], *from);
          }
          ++from;
        }
      }
      store(y, outputs[0].value);
    });
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return static_cast<double>(inputs[0].size());
  }

 private:
  Geometry geometry(const Arguments& inputs) const {
    const Shape image = integer_list(inputs[1]);
    const Shape block = integer_list(inputs[2]);
    check_shape(image);
    check_shape(block);
    return window_.forward(image, block);
  }

  Window window_;
};

}  // namespace

Family patch_operators() {
  return {
      {"Col2Im", 3, 3, 1, factory<Col2Im>},
      {"GlobalLpPool", 1, 1, 1, factory<LpPool>},
      {"LpPool", 1, 1, 1, factory<LpPool>},
  };
}

}  // namespace lamina
