// GridSample, which reads an image at positions that a tensor holds, and AffineGrid, which makes
// such positions.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/pad.h"
#include "ops/resampling.h"

namespace lamina {
namespace {

/// Inputs: data [N, C, spatial...], grid [N, output's spatial..., one coordinate for each axis].
/// Coordinates run from -1 to 1, and the first is that of the last axis.
class GridSample final : public Operator {
 public:
  explicit GridSample(const Node& node)
      : mode_(static_cast<Mode>(choice(node.attributes, "mode", {"linear", "nearest", "cubic"}))),
        padding_(static_cast<Padding>(
            choice(node.attributes, "padding_mode", {"zeros", "border", "reflection"}))),
        align_corners_(flag(node.attributes, "align_corners")) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const Fact& grid = inputs[1];
    expect_floating(grid);
    expect_least_rank(x, 3);
    if (x.rank() > 5) {
      fail<Unsupported>("the input has {} spatial axes; Lamina takes one to three", x.rank() - 2);
    }
    if (grid.rank() != x.rank() || grid.shape[0] != x.shape[0] ||
        grid.shape.back() != x.rank() - 2) {
      fail<InvalidInput>("the grid {} must have the rank and batch of {}, and end in {}",
                         grid.label(), x.label(), x.rank() - 2);
    }
    Shape shape = {x.shape[0], x.shape[1]};
    shape.insert(shape.end(), grid.shape.begin() + 1, grid.shape.end() - 1);
    check_shape(shape);
    if (x.size() == 0 && element_count(shape) > 0) {
      fail<InvalidInput>("{} has nothing to sample", x.label());
    }
    return one_output(x.dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Fact& x = inputs[0];
    const Fact& y = outputs[0];
    const std::vector<double> grid = to_doubles(inputs[1].value);
    if (x.dtype == DType::float32) {
      sample(x.shape, x.value.data<float>(), grid, y.shape, y.value.data<float>());
      return;
    }
    std::vector<double> values(y.size());
    sample(x.shape, to_doubles(x.value).data(), grid, y.shape, values.data());
    store(values, y.value);
  }

  double flops(const Arguments& inputs, const Arguments& outputs) const override {
    const double taps = std::pow(taps_on_axis(), inputs[0].rank() - 2);
    return 2 * taps * static_cast<double>(outputs[0].size());
  }

 private:
  enum class Mode { linear, nearest, cubic };
  enum class Padding { zeros, border, reflection };

  struct Tap {
    int64_t pixel;
    double weight;
  };

  int64_t taps_on_axis() const {
    return mode_ == Mode::nearest ? 1 : mode_ == Mode::linear ? 2 : 4;
  }

  /// In cells. One that is not a number counts as far before the first.
  double position_of(double coordinate, int64_t size) const {
    const auto cells = static_cast<double>(size);
    const double position =
        align_corners_ ? (coordinate + 1) / 2 * (cells - 1) : ((coordinate + 1) * cells - 1) / 2;
    return std::fmin(std::fmax(position, -0x1p50), 0x1p50);
  }

  /// The cell that stands in for any index, or -1 for a zero.
  int64_t cell_of(int64_t index, int64_t size) const {
    if (padding_ != Padding::reflection) {
      return source_index(index, size,
                          padding_ == Padding::zeros ? PadMode::constant : PadMode::edge);
    }
    if (align_corners_) {
      return source_index(index, size, PadMode::reflect);
    }
    // The mirror stands at the image's edge and not in its last cell, which therefore repeats.
    const int64_t phase = source_index(index, 2 * size, PadMode::wrap);
    return phase < size ? phase : 2 * size - 1 - phase;
  }

  /// Appends the cells that one point reads.
  void add_taps(const double* coordinates, Sizes image, std::vector<Tap>& taps) const {
    // Three axes of four taps, and the stage before.
    std::array<Tap, 64> current;
    std::array<Tap, 16> earlier;
    current[0] = {0, 1};
    int count = 1;
    for (std::size_t axis = 0; axis < image.size(); ++axis) {
      const double position = position_of(coordinates[image.size() - 1 - axis], image[axis]);
      const int64_t first = mode_ == Mode::nearest ? static_cast<int64_t>(std::nearbyint(position))
                                                   : static_cast<int64_t>(std::floor(position)) -
                                                         taps_on_axis() / 2 + 1;
      const int earlier_count = std::exchange(count, 0);
      std::copy_n(current.begin(), earlier_count, earlier.begin());
      for (int64_t index = first; index < first + taps_on_axis(); ++index) {
        const int64_t cell = cell_of(index, image[axis]);
        const double distance = position - static_cast<double>(index);
        const double weight = mode_ == Mode::nearest  ? 1
                              : mode_ == Mode::linear ? linear_filter(distance)
                                                      : cubic_filter(distance, -0.75);
        for (int i = 0; cell >= 0 && i < earlier_count; ++i) {
          current[count++] = {earlier[i].pixel * image[axis] + cell, earlier[i].weight * weight};
        }
      }
    }
    taps.insert(taps.end(), current.begin(), current.begin() + count);
  }

  /// All channels share the taps of a stretch of points, which is short enough to stay in cache.
  template <class T>
  void sample(Sizes from, const T* x, std::span<const double> grid, Sizes to, T* y) const {
    constexpr int64_t kStretch = 1024;
    const Sizes image = from.subspan(2);
    const int64_t pixels = element_count(image);
    const int64_t points = element_count(to.subspan(2));
    std::vector<Tap> taps;
    std::vector<std::size_t> ends;
    for (int64_t n = 0; n < from[0]; ++n) {
      for (int64_t first = 0; first < points; first += kStretch) {
        taps.clear();
        ends.resize(std::min(kStretch, points - first));
        for (std::size_t i = 0; i < ends.size(); ++i) {
          add_taps(&grid[(n * points + first + i) * image.size()], image, taps);
          ends[i] = taps.size();
        }
        for (int64_t map = n * from[1]; map < (n + 1) * from[1]; ++map) {
          for (std::size_t i = 0, t = 0; i < ends.size(); ++i) {
            double sum = 0;
            for (; t < ends[i]; ++t) {
              sum += taps[t].weight * x[map * pixels + taps[t].pixel];
            }
            y[map * points + first + i] = sum;
          }
        }
      }
    }
  }

  Mode mode_;
  Padding padding_;
  bool align_corners_;
};

/// Inputs: matrices [N, axes, axes + 1], the shape [N, C, spatial...] of the image to be made.
class AffineGrid final : public Operator {
 public:
  explicit AffineGrid(const Node& node) : align_corners_(flag(node.attributes, "align_corners")) {}

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    Shape shape = integer_list(inputs[1]);
    const int64_t axes = std::ssize(shape) - 2;
    if (axes != 2 && axes != 3) {
      fail<InvalidInput>("the image's shape {} must have rank 4 or 5", to_string(shape));
    }
    expect_exact_shape(inputs[0], {shape[0], axes, axes + 1});
    shape.erase(shape.begin() + 1);
    shape.push_back(axes);
    return one_output(inputs[0].dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t axes = outputs[0].shape.back();
    const Sizes points = Sizes(outputs[0].shape).first(1 + axes);
    const std::vector<double> matrices = to_doubles(inputs[0].value);
    std::vector<double> y(outputs[0].size());
    std::vector<int64_t> point(points.size());
    for (int64_t first = 0; first < std::ssize(y); first += axes, next_index(point, points)) {
      for (int64_t i = 0; i < axes; ++i) {
        const double* row = &matrices[(point[0] * axes + i) * (axes + 1)];
        y[first + i] = row[axes];
        for (int64_t j = 0; j < axes; ++j) {
          y[first + i] += row[j] * coordinate_of(point[axes - j], points[axes - j]);
        }
      }
    }
    store(y, outputs[0].value);
  }

  double flops(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    return 2 * static_cast<double>(outputs[0].size() * outputs[0].shape.back());
  }

 private:
  /// A single cell lies in the middle, as in PyTorch.
  double coordinate_of(int64_t index, int64_t size) const {
    const int64_t span = align_corners_ && size > 1 ? size - 1 : size;
    return static_cast<double>(2 * index + 1 - size) / static_cast<double>(span);
  }

  bool align_corners_;
};

}  // namespace

Family grid_sample_operators() {
  return {
      {"AffineGrid", 2, 2, 1, factory<AffineGrid>},
      {"GridSample", 2, 2, 1, factory<GridSample>},
  };
}

}  // namespace lamina
