// Pooling over a detector's regions of interest: RoiAlign and MaxRoiPool.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

constexpr int64_t kMaxBins = 1 << 20;

void check_feature_map(const Fact& x, const Fact& boxes, int64_t columns) {
  expect_floating(x);
  expect_same_type(x, boxes);
  expect_rank(x, 4);
  expect_rank(boxes, 2);
  expect_exact_shape(boxes, {boxes.shape[0], columns});
  if (boxes.shape[0] > 0 && x.shape[1] > 0 && x.size() == 0) {
    fail<InvalidInput>("{} has nothing to sample", x.label());
  }
}

void check_image_index(double index, const Fact& x) {
  if (!(index >= 0 && index < static_cast<double>(x.shape[0]))) {
    fail<InvalidInput>("the batch index {} is outside {}", index, x.label());
  }
}

/// Inputs: data [N, C, H, W], boxes [R, 4] as x1, y1, x2, y2, and the image of each box [R].
///
/// Bilinear samples on a grid are separable, so each box needs only the cells and weights of its
/// rows of bins and of its columns of bins. All channels share them.
class RoiAlign final : public Operator {
 public:
  explicit RoiAlign(const Node& node)
      : rows_(read_count(node, "output_height", 1, kMaxBins)),
        columns_(read_count(node, "output_width", 1, kMaxBins)),
        // Exporters write torchvision's -1 for "adaptive".
        samples_(within("sampling_ratio", node.attributes.get<int64_t>("sampling_ratio", 0), -1,
                        1 << 10)),
        scale_(node.attributes.get<float>("spatial_scale", 1)),
        maximum_(choice(node.attributes, "mode", {"avg", "max"}) == 1),
        shifted_(choice(node.attributes, "coordinate_transformation_mode",
                        {"half_pixel", "output_half_pixel"}) == 0) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    check_feature_map(x, inputs[1], 4);
    expect_indices(inputs[2]);
    expect_exact_shape(inputs[2], {inputs[1].shape[0]});
    return one_output(x.dtype, {inputs[1].shape[0], x.shape[1], rows_, columns_});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Fact& x = inputs[0];
    const std::vector<int64_t> images = to_integers(inputs[2].value);
    for (const int64_t image : images) {
      check_image_index(static_cast<double>(image), x);
    }
    if (x.dtype == DType::float32) {
      pool_all(x.shape, x.value.data<float>(), inputs[1].value.data<float>(), images,
               outputs[0].value.data<float>());
      return;
    }
    std::vector<double> y(outputs[0].size());
    pool_all(x.shape, to_doubles(x.value).data(), to_doubles(inputs[1].value).data(), images,
             y.data());
    store(y, outputs[0].value);
  }

  double flops(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    const auto samples = static_cast<double>(samples_ > 0 ? samples_ : 2);
    return 8 * samples * samples * static_cast<double>(outputs[0].size());
  }

 private:
  /// The channels that are pooled at once, where there are enough boxes to repay interleaving them.
  static constexpr int kChannels = 16;

  template <class T>
  struct Tap {
    int64_t cell;
    T weight;
  };

  /// For each box, the taps of each row of bins and then of each column of bins.
  template <class T>
  struct Taps {
    std::span<const Tap<T>> list(int64_t i) const {
      return {all.data() + starts[i], all.data() + starts[i + 1]};
    }

    std::vector<Tap<T>> all;
    std::vector<std::size_t> starts = {0};
  };

  static int64_t read_count(const Node& node, std::string_view name, int64_t least, int64_t most) {
    return within(name, node.attributes.get<int64_t>(name, least), least, most);
  }

  /// An average needs each cell only once. A maximum is, by ONNX's reference, that of the weighted
  /// corners of all samples, so those stay apart.
  template <class T>
  void add_tap(Taps<T>& taps, int64_t cell, T weight) const {
    const std::size_t end = taps.all.size();
    for (std::size_t i = end; !maximum_ && i > taps.starts.back() && i + 2 > end; --i) {
      if (taps.all[i - 1].cell == cell) {
        taps.all[i - 1].weight += weight;
        return;
      }
    }
    taps.all.push_back({cell, weight});
  }

  /// Adds a list for each bin of a box along one axis. Samples outside the image count as zero.
  template <class T>
  void add_axis(Taps<T>& taps, T low, T high, int64_t bins, int64_t size) const {
    const T shift = shifted_ ? 0.5 : 0;
    const T start = low * scale_ - shift;
    const T length = high * scale_ - shift - start;
    const T bin = (shifted_ ? length : std::max<T>(length, 1)) / bins;
    const T samples = samples_ > 0 ? samples_ : std::ceil(bin);
    const T share = maximum_ ? 1 : 1 / samples;
    // A vast box has vastly many samples, but they are over half a cell apart: few are inside.
    const T most = 2 * size + 8;
    const bool vast = samples_ <= 0 && samples > most;
    const auto count = static_cast<int64_t>(vast ? most : samples > 0 ? samples : 0);
    for (int64_t b = 0; b < bins; ++b) {
      const T origin = start + b * bin;
      const T first = vast ? std::max<T>(std::floor((-1 - origin) * samples / bin) - 1, 0) : 0;
      bool any_outside = vast;
      for (int64_t i = 0; i < count && (!vast || first + i < samples); ++i) {
        const T position = origin + (first + i + T{0.5}) * bin / samples;
        if (!(position >= -1 && position <= size)) {
          any_outside = true;
          continue;
        }
        const T inside = std::max<T>(position, 0);
        const int64_t cell = std::min(static_cast<int64_t>(inside), size - 1);
        const T fraction = cell == size - 1 ? 0 : inside - cell;
        add_tap(taps, cell, (1 - fraction) * share);
        add_tap(taps, std::min(cell + 1, size - 1), fraction * share);
      }
      if (maximum_ && any_outside) {
        add_tap<T>(taps, 0, 0);
      }
      taps.starts.push_back(taps.all.size());
    }
  }

  /// Pools one box from a map in which `kLanes` channels are interleaved.
  template <int kLanes, class T>
  void pool_box(const Taps<T>& taps, int64_t box, const T* map, int64_t width, T* y) const {
    const int64_t first_list = box * (rows_ + columns_);
    for (int64_t h = 0; h < rows_; ++h) {
      const auto rows = taps.list(first_list + h);
      for (int64_t w = 0; w < columns_; ++w, ++y) {
        const auto columns = taps.list(first_list + rows_ + w);
        std::array<T, kLanes> result = {};
        if (kLanes == 1 && maximum_ && !rows.empty() && !columns.empty()) {
          result[0] = -kInfinity;
        }
        for (const Tap<T>& row : rows) {
          for (const Tap<T>& column : columns) {
            const T* pixel = map + (row.cell * width + column.cell) * kLanes;
            const T weight = row.weight * column.weight;
            if (kLanes == 1 && maximum_) {
              result[0] = Reals::maximum(result[0], weight * *pixel);
              continue;
            }
#pragma GCC unroll 16
            for (int c = 0; c < kLanes; ++c) {
              result[c] += weight * pixel[c];
            }
          }
        }
#pragma GCC unroll 16
        for (int c = 0; c < kLanes; ++c) {
          y[c * rows_ * columns_] = result[c];
        }
      }
    }
  }

  template <class T>
  void pool_all(Sizes shape, const T* x, const T* corners, Sizes images, T* y) const {
    const int64_t channels = shape[1];
    const int64_t pixels = shape[2] * shape[3];
    const int64_t bins = rows_ * columns_;
    Taps<T> taps;
    std::vector<std::vector<int64_t>> boxes_of(shape[0]);
    for (int64_t box = 0; box < std::ssize(images); ++box, corners += 4) {
      add_axis(taps, corners[1], corners[3], rows_, shape[2]);
      add_axis(taps, corners[0], corners[2], columns_, shape[3]);
      boxes_of[images[box]].push_back(box);
    }
    std::vector<T> interleaved;
    for (int64_t image = 0; image < shape[0]; ++image) {
      const std::vector<int64_t>& boxes = boxes_of[image];
      const T* maps = x + image * channels * pixels;
      // A bin reads about ten cells, and interleaving a cell costs about as much as reading one.
      const bool repays = !maximum_ && 10 * bins * std::ssize(boxes) > pixels;
      int64_t c = 0;
      for (; std::is_same_v<T, float> && repays && c + kChannels <= channels; c += kChannels) {
        interleaved.resize(pixels * kChannels);
        for (int64_t i = 0; i < pixels; ++i) {
#pragma GCC unroll 16
          for (int lane = 0; lane < kChannels; ++lane) {
            interleaved[i * kChannels + lane] = maps[(c + lane) * pixels + i];
          }
        }
        for (const int64_t box : boxes) {
          pool_box<kChannels>(taps, box, interleaved.data(), shape[3],
                              y + (box * channels + c) * bins);
        }
      }
      for (; c < channels; ++c) {
        for (const int64_t box : boxes) {
          pool_box<1>(taps, box, maps + c * pixels, shape[3], y + (box * channels + c) * bins);
        }
      }
    }
  }

  int64_t rows_;
  int64_t columns_;
  int64_t samples_;
  float scale_;
  bool maximum_;
  bool shifted_;
};

/// Inputs: data [N, C, H, W], boxes [R, 5] as image, x1, y1, x2, y2. An empty bin gives zero.
class MaxRoiPool final : public Operator {
 public:
  explicit MaxRoiPool(const Node& node)
      : bins_(node.attributes.get<Shape>("pooled_shape")),
        scale_(node.attributes.get<float>("spatial_scale", 1)) {
    if (bins_.size() != 2) {
      fail<InvalidModel>("the attribute \"pooled_shape\" must have 2 values, not {}", bins_.size());
    }
    for (const int64_t count : bins_) {
      within("pooled_shape", count, 1, kMaxBins);
    }
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    check_feature_map(x, inputs[1], 5);
    return one_output(x.dtype, {inputs[1].shape[0], x.shape[1], bins_[0], bins_[1]});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Shape& shape = inputs[0].shape;
    const std::vector<double> x = to_doubles(inputs[0].value);
    const std::vector<double> boxes = to_doubles(inputs[1].value);
    std::vector<double> y(outputs[0].size());
    double* to = y.data();
    for (const double* box = boxes.data(); box < boxes.data() + boxes.size(); box += 5) {
      check_image_index(box[0], inputs[0]);
      const std::vector<Extent> rows = extents(box[2], box[4], bins_[0], shape[2]);
      const std::vector<Extent> columns = extents(box[1], box[3], bins_[1], shape[3]);
      for (int64_t c = 0; c < shape[1]; ++c) {
        const int64_t map = static_cast<int64_t>(box[0]) * shape[1] + c;
        for (const Extent& row : rows) {
          for (const Extent& column : columns) {
            *to++ = largest(x.data() + map * shape[2] * shape[3], shape[3], row, column);
          }
        }
      }
    }
    store(y, outputs[0].value);
  }

 private:
  struct Extent {
    int64_t first;
    int64_t end;
  };

  /// In float32, since that decides the edges of bins wherever such models are trained.
  std::vector<Extent> extents(double low, double high, int64_t bins, int64_t size) const {
    const float start = std::round(static_cast<float>(low) * scale_);
    const float last = std::round(static_cast<float>(high) * scale_);
    const float bin = std::max(last - start + 1, 1.0F) / static_cast<float>(bins);
    const auto cell = [&](double position) {
      return static_cast<int64_t>(std::fmin(std::fmax(position, 0), size));
    };
    std::vector<Extent> result(bins);
    for (int64_t i = 0; i < bins; ++i) {
      result[i] = {cell(start + std::floor(static_cast<float>(i) * bin)),
                   cell(start + std::ceil(static_cast<float>(i + 1) * bin))};
    }
    return result;
  }

  static double largest(const double* map, int64_t width, Extent rows, Extent columns) {
    double result = rows.first < rows.end && columns.first < columns.end ? -kInfinity : 0;
    for (int64_t h = rows.first; h < rows.end; ++h) {
      for (int64_t w = columns.first; w < columns.end; ++w) {
        result = Reals::maximum(result, map[h * width + w]);
      }
    }
    return result;
  }

  Shape bins_;
  float scale_;
};

}  // namespace

Family region_operators() {
  return {
      {"MaxRoiPool", 2, 2, 1, factory<MaxRoiPool>},
      {"RoiAlign", 3, 3, 1, factory<RoiAlign>},
  };
}

}  // namespace lamina
