#include "ops/regions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/watch.h"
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

int64_t read_count(const Node& node, std::string_view name) {
  return within(name, node.attributes.get<int64_t>(name, 1), 1, kMaxBins);
}

/// A vast box has vastly many samples, but they are over half a cell apart: few are inside.
int64_t most_adaptive_samples(int64_t cells) {
  return 2 * cells + 8;
}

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
      note_work(columns.end - columns.first);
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

RoiAlign::RoiAlign(const Node& node)
    : rows(read_count(node, "output_height")),
      columns(read_count(node, "output_width")),
      maximum(choice(node.attributes, "mode", {"avg", "max"}) == 1),
      // Exporters write torchvision's -1 for "adaptive".
      samples_(
          within("sampling_ratio", node.attributes.get<int64_t>("sampling_ratio", 0), -1, 1 << 10)),
      scale_(node.attributes.get<float>("spatial_scale", 1)),
      shifted_(choice(node.attributes, "coordinate_transformation_mode",
                      {"half_pixel", "output_half_pixel"}) == 0) {}

std::vector<TensorType> RoiAlign::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  check_feature_map(x, inputs[1], 4);
  expect_indices(inputs[2]);
  expect_exact_shape(inputs[2], {inputs[1].shape[0]});
  return one_output(x.dtype, {inputs[1].shape[0], x.shape[1], rows, columns});
}

void RoiAlign::run(const Arguments& inputs, const Arguments& outputs) const {
  const Fact& x = inputs[0];
  const std::vector<int64_t> images = to_integers(inputs[2].value);
  for (const int64_t image : images) {
    check_image(image, x);
  }
  // Positions are rounded as the boxes are, since that decides how many samples a bin has.
  if (x.dtype == DType::float32) {
    pool(x.shape, x.value.data<float>(), inputs[1].value.data<float>(), images,
         outputs[0].value.data<float>());
    return;
  }
  std::vector<double> y(outputs[0].size());
  pool(x.shape, to_doubles(x.value).data(), to_doubles(inputs[1].value).data(), images, y.data());
  store(y, outputs[0].value);
}

double RoiAlign::flops(const Arguments& /*inputs*/, const Arguments& outputs) const {
  const auto samples = static_cast<double>(samples_ > 0 ? samples_ : 2);
  return 8 * samples * samples * static_cast<double>(outputs[0].size());
}

void RoiAlign::check_image(int64_t image, const Fact& x) {
  check_image_index(static_cast<double>(image), x);
}

int64_t RoiAlign::most_taps(int64_t cells) const {
  return 2 * (samples_ > 0 ? samples_ : most_adaptive_samples(cells)) + 1;
}

template <class T>
std::span<const RoiAlign::Tap<T>> RoiAlign::taps_of(const Side<T>& side, int64_t bin,
                                                    Tap<T>* room) const {
  Tap<T>* end = room;
  // An average needs each cell only once. A maximum is, by ONNX's reference, that of the weighted
  // corners of all samples, so those stay apart.
  const auto add = [&](int64_t cell, T weight) {
    for (Tap<T>* tap = end; !maximum && tap != room && end - tap < 2;) {
      if ((--tap)->cell == cell) {
        tap->weight += weight;
        return;
      }
    }
    *end++ = {cell, weight};
  };
  const T shift = shifted_ ? 0.5 : 0;
  const T start = side.low * scale_ - shift;
  const T length = side.high * scale_ - shift - start;
  const T width = (shifted_ ? length : std::max<T>(length, 1)) / side.bins;
  const T samples = samples_ > 0 ? samples_ : std::ceil(width);
  const T share = maximum ? 1 : 1 / samples;
  const int64_t most = most_adaptive_samples(side.cells);
  const bool vast = samples_ <= 0 && samples >= most;
  const int64_t count = vast ? most : samples > 0 ? static_cast<int64_t>(samples) : 0;
  const T origin = start + bin * width;
  const T first = vast ? std::max<T>(std::floor((-1 - origin) * samples / width) - 1, 0) : 0;
  bool any_outside = vast;
  for (int64_t i = 0; i < count && (!vast || first + i < samples); ++i) {
    const T position = origin + (first + i + T{0.5}) * width / samples;
    if (!(position >= -1 && position <= side.cells)) {
      any_outside = true;
      continue;
    }
    const T inside = std::max<T>(position, 0);
    const int64_t cell = std::min(static_cast<int64_t>(inside), side.cells - 1);
    const T fraction = cell == side.cells - 1 ? 0 : inside - cell;
    add(cell, (1 - fraction) * share);
    add(std::min(cell + 1, side.cells - 1), fraction * share);
  }
  if (maximum && any_outside) {
    add(0, 0);
  }
  return {room, end};
}

template std::span<const RoiAlign::Tap<float>> RoiAlign::taps_of(const Side<float>&, int64_t,
                                                                 Tap<float>*) const;

template <class T>
void RoiAlign::pool(Sizes shape, const T* x, const T* corners, Sizes images, T* y) const {
  const int64_t channels = shape[1];
  std::vector<Tap<T>> row_room(most_taps(shape[2]));
  std::vector<Tap<T>> column_room(most_taps(shape[3]));
  for (int64_t box = 0; box < std::ssize(images); ++box, corners += 4) {
    for (int64_t bin = 0; bin < rows * columns; ++bin) {
      const auto down =
          taps_of<T>({corners[1], corners[3], rows, shape[2]}, bin / columns, row_room.data());
      const auto across = taps_of<T>({corners[0], corners[2], columns, shape[3]}, bin % columns,
                                     column_room.data());
      for (int64_t channel = 0; channel < channels; ++channel) {
        note_work(std::ssize(down) * std::ssize(across));
        const T* map = x + (images[box] * channels + channel) * shape[2] * shape[3];
        double result = maximum && !down.empty() && !across.empty() ? -kInfinity : 0;
        for (const Tap<T>& row : down) {
          for (const Tap<T>& column : across) {
            const double term =
                double{row.weight} * column.weight * map[row.cell * shape[3] + column.cell];
            result = maximum ? Reals::maximum(result, term) : result + term;
          }
        }
        y[(box * channels + channel) * rows * columns + bin] = static_cast<T>(result);
      }
    }
  }
}

Family region_operators() {
  return {
      {"MaxRoiPool", 2, 2, 1, factory<MaxRoiPool>},
      {"RoiAlign", 3, 3, 1, factory<RoiAlign>},
  };
}

}  // namespace lamina
