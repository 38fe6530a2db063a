// Deformable convolution and its gradients through the public calls, against float64.

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/elements.h"
#include "base/shape.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

struct DeformLayer {
  int64_t batch = 1;
  std::array<int64_t, 2> map = {9, 7};
  std::array<int64_t, 2> kernel = {3, 3};
  /// The channels of one group.
  int64_t inputs = 4;
  int64_t outputs = 4;
  int64_t offset_groups = 1;
  DeformConvOptions options = {.padding = {1, 1, 1, 1}};
  float reach = 2;
};

std::vector<DeformLayer> whole_deform_grid() {
  const std::vector<Shape> choices = {{1, 2, 3}, {16, 20}, {3, 5, 7}, {2, 5},
                                      {1, 3},    {1, 2},   {1, 3, 5}, {1, 3, 5}};
  Shape counts;
  for (const Shape& values : choices) {
    counts.push_back(std::ssize(values));
  }
  std::vector<DeformLayer> grid;
  Shape index(counts.size());
  do {
    const auto at = [&](size_t axis) { return choices[axis][index[axis]]; };
    const int64_t pad = at(3);
    const int64_t step = at(4);
    grid.push_back({.batch = at(0),
                    .map = {at(1), at(1)},
                    .kernel = {at(2), at(2)},
                    .inputs = at(6),
                    .outputs = at(7),
                    .offset_groups = at(5),
                    .options = {{step, step}, {pad, pad, pad, pad}, {step, step}, at(5)}});
  } while (next_index(index, counts));
  return grid;
}

/// A layer of the grid, with what the grid holds equal drawn apart.
DeformLayer varied(DeformLayer layer, TestModel& m) {
  DeformConvOptions& options = layer.options;
  for (size_t axis = 0; axis < 2; ++axis) {
    layer.kernel[axis] = m.pick({1, 2, 3, 5});
    options.stride[axis] = m.between(1, 3);
    options.dilation[axis] = m.between(1, 3);
    options.padding[axis] = m.between(0, 5);
    options.padding[axis + 2] = m.between(0, 5);
    layer.map[axis] = m.between(13, 20);
  }
  if (m.one_in(3)) {
    layer.batch = 1;
    layer.kernel = {m.between(1, 3), m.between(1, 2)};
    layer.inputs = m.pick({32, 48, 67, 132});
    layer.outputs = m.pick({16, 33, 70, 136});
  }
  options.groups = m.between(1, 3);
  layer.offset_groups = m.between(1, 6);
  while (options.groups * layer.inputs % layer.offset_groups != 0) {
    --layer.offset_groups;
  }
  layer.reach = m.pick({2.F, 2.F, 40.F});
  return layer;
}

/// The tensors of one layer.
struct DeformData {
  DeformData(const DeformLayer& layer, TestModel& m) : options(layer.options) {
    const int64_t planes = layer.offset_groups * layer.kernel[0] * layer.kernel[1];
    const auto maps = [&](int64_t channels) {
      Shape shape{layer.batch, channels};
      for (size_t axis = 0; axis < 2; ++axis) {
        const int64_t room = layer.map[axis] + options.padding[axis] + options.padding[axis + 2] -
                             options.dilation[axis] * (layer.kernel[axis] - 1) - 1;
        shape.push_back(room / options.stride[axis] + 1);
      }
      return shape;
    };
    const int64_t outputs = options.groups * layer.outputs;
    input = m.uniform({layer.batch, options.groups * layer.inputs, layer.map[0], layer.map[1]});
    offset = m.uniform(maps(2 * planes), -layer.reach, layer.reach);
    weight = m.uniform({outputs, layer.inputs, layer.kernel[0], layer.kernel[1]});
    bias = m.uniform({outputs});
    mask = m.uniform(maps(planes));
    gradient = m.uniform(maps(outputs));
  }

  /// The output, then the gradients of the weight, bias, input, offsets and mask.
  std::vector<Tensor> compute(const std::string& backend, DType dtype = DType::float32,
                              int threads = 2) const {
    DeformConvOptions own = options;
    own.backend = backend;
    own.threads = threads;
    const DeformConvolution layer(own);
    const DeformConvInputs inputs{as(dtype, input), as(dtype, offset), as(dtype, weight),
                                  as(dtype, bias), as(dtype, mask)};
    std::vector<Tensor> all;
    for (const Tensor& like : {gradient, weight, bias, input, offset, mask}) {
      const Tensor& result = all.emplace_back(dtype, like.shape());
      std::memset(result.data(), 0xFF, result.bytes());
    }
    layer.forward(inputs, all[0]);
    if (!has_gradients) {
      return {all[0]};
    }
    layer.filter_gradient(inputs, as(dtype, gradient), all[1], all[2]);
    layer.data_gradients(inputs, as(dtype, gradient), all[3], all[4], all[5]);
    return all;
  }

  testing::AssertionResult matches(const std::string& backend, double tolerance = 1e-5,
                                   DType dtype = DType::float32) const {
    const std::vector<Tensor> got = compute(backend, dtype);
    const std::vector<Tensor> wanted = compute("reference", DType::float64);
    for (size_t index = 0; index < got.size(); ++index) {
      if (auto result = is_close(as(DType::float64, got[index]), wanted[index], tolerance);
          !result) {
        return result << fmt::format(" in result {} for {}, {} and {}", index,
                                     to_string(input.shape()), to_string(weight.shape()),
                                     to_string(offset.shape()));
      }
    }
    return testing::AssertionSuccess();
  }

  static Tensor as(DType dtype, const Tensor& tensor) {
    Tensor converted(dtype, tensor.shape());
    store(to_doubles(tensor), converted);
    return converted;
  }

  DeformConvOptions options;
  bool has_gradients = true;
  Tensor input, offset, weight, bias, mask, gradient;
};

bool have_same_bits(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& one, const Tensor& other) {
    return std::memcmp(one.data(), other.data(), one.bytes()) == 0;
  });
}

class DeformGrid : public testing::TestWithParam<TestTarget> {
 protected:
  /// `LAMINA_TEST_DEFORM=whole` takes all of the grid on the processor, and more of it on a GPU.
  static bool is_whole() { return os::environment("LAMINA_TEST_DEFORM") == "whole"; }

  static int64_t count(int64_t on_cpu, int64_t on_gpu, int64_t whole_cpu, int64_t whole_gpu) {
    return GetParam().is_gpu() ? (is_whole() ? whole_gpu : on_gpu)
                               : (is_whole() ? whole_cpu : on_cpu);
  }

  /// Compiling is slow, so a GPU's usual tests keep to one set of kernels: that for two odd groups.
  static constexpr int64_t kUsualGroups = 2;

  static DeformLayer small_layer() {
    return {.batch = GetParam().is_gpu() ? 1 : 3,
            .map = {17, 15},
            .inputs = 21,
            .outputs = 9,
            .offset_groups = kUsualGroups,
            .options = {.padding = {1, 1, 1, 1}, .groups = kUsualGroups}};
  }

  /// For the same reason, only the backends that are meant for training compute its gradients.
  DeformData draw(const DeformLayer& layer) {
    DeformData data(layer, m_);
    data.has_gradients = is_whole() || (backend_ != "gles" && backend_ != "vulkan");
    return data;
  }

  void check_grid();
  void check_varied_layers();
  void check_wild_and_whole_offsets();
  void check_extreme_gradients();

  const ScopedVariable isa_{"LAMINA_ISA", GetParam().isa};
  const std::string backend_ = GetParam().backend;
  TestModel m_{static_cast<unsigned>(number_of(GetParam()))};
};

void DeformGrid::check_grid() {
  std::vector<DeformLayer> grid = whole_deform_grid();
  std::erase_if(grid, [](const DeformLayer& layer) {
    return GetParam().is_gpu() && !is_whole() && layer.options.groups != kUsualGroups;
  });
  const Shape order = m_.permutation(std::ssize(grid));
  for (const int64_t index : Sizes(order).first(count(12, 4, std::ssize(grid), 200))) {
    ASSERT_TRUE(draw(grid[index]).matches(backend_)) << "layer " << index;
  }
}

void DeformGrid::check_varied_layers() {
  const std::vector<DeformLayer> grid = whole_deform_grid();
  for (int64_t left = count(6, 0, 300, 40); left > 0; --left) {
    const DeformLayer layer = varied(grid[m_.between(0, std::ssize(grid) - 1)], m_);
    ASSERT_TRUE(draw(layer).matches(backend_)) << left << " are left";
  }
}

void DeformGrid::check_wild_and_whole_offsets() {
  constexpr float kInfinite = std::numeric_limits<float>::infinity();
  const DeformData data = draw(small_layer());
  for (float& offset : std::span(data.offset.data<float>(), data.offset.size())) {
    offset = m_.one_in(4)   ? m_.pick({std::nanf(""), kInfinite, -kInfinite, 3e38F, -1e19F, 0x1p31F,
                                       -0x1p31F, 0x1p32F, 0x1p29F, -0x1.fffffep28F, -1e-30F})
             : m_.one_in(2) ? std::round(offset)
                            : offset;
  }
  ASSERT_TRUE(data.matches(backend_));
  const std::vector<Tensor> first = data.compute(backend_, DType::float32, 1);
  for (int threads = 2; threads < 2 + count(4, 1, 8, 8); ++threads) {
    EXPECT_TRUE(have_same_bits(first, data.compute(backend_, DType::float32, threads)));
  }
}

void DeformGrid::check_extreme_gradients() {
  const DeformData data = draw(small_layer());
  if (!data.has_gradients) {
    return;
  }
  const std::span gradients(data.gradient.data<float>(), data.gradient.size());
  const std::vector<double> plain = to_doubles(data.compute("reference", DType::float64)[3]);
  for (const float factor : {0x1p-60F, 0x1p60F}) {
    std::ranges::for_each(gradients, [&](float& value) { value *= factor; });
    std::vector<double> got = to_doubles(data.compute(backend_)[3]);
    std::ranges::for_each(got, [&](double& value) { value /= factor; });
    std::ranges::for_each(gradients, [&](float& value) { value /= factor; });
    EXPECT_TRUE(is_close(make_tensor(data.input.shape(), got),
                         make_tensor(data.input.shape(), plain), 1e-5));
  }
  // Loss scaling relies on this.
  gradients[30] = std::numeric_limits<float>::infinity();
  EXPECT_FALSE(std::ranges::all_of(to_doubles(data.compute(backend_)[3]),
                                   [](double value) { return std::isfinite(value); }));
}

// One test, so that one shard of the tests compiles the kernels.
TEST_P(DeformGrid, MatchesFloat64AndRepeatsItsBits) {
  check_grid();
  check_varied_layers();
  check_wild_and_whole_offsets();
  check_extreme_gradients();
}

std::vector<TestTarget> deform_targets() {
  std::vector<TestTarget> targets = all_targets();
  std::ranges::copy(gpu_targets({"f32"}), std::back_inserter(targets));
  return targets;
}

INSTANTIATE_TEST_SUITE_P(All, DeformGrid, testing::ValuesIn(deform_targets()),
                         [](const auto& test) { return test.param.name(); });

TEST(DeformConvolution, TakesEveryFloatingType) {
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::float16, 1e-3), {DType::bfloat16, 8e-3}, {DType::float64, 1e-14}}) {
    TestModel m;
    DeformData data({.batch = 2}, m);
    for (Tensor* tensor :
         {&data.input, &data.offset, &data.weight, &data.bias, &data.mask, &data.gradient}) {
      *tensor = DeformData::as(dtype, *tensor);
    }
    EXPECT_TRUE(data.matches("cpu", tolerance, dtype)) << name_of(dtype);
  }
}

TEST(DeformConvolution, GoesThroughALargeBatchInWaves) {
  TestModel m;
  // A stride keeps the reference's work small.
  const DeformData data({.batch = 5,
                         .map = {150, 140},
                         .kernel = {1, 2},
                         .inputs = 17,
                         .options = {.stride = {9, 8}}},
                        m);
  EXPECT_TRUE(data.matches("cpu"));
}

TEST(DeformConvolution, HasTheDerivativesOfFiniteDifferences) {
  TestModel m;
  DeformData data({.map = {5, 4},
                   .kernel = {2, 3},
                   .inputs = 3,
                   .outputs = 2,
                   .offset_groups = 3,
                   .options = {{2, 1}, {1, 2, 0, 1}, {1, 2}, 2}},
                  m);
  const std::vector<Tensor> gradients = data.compute("reference", DType::float64);
  const std::vector<double> factors = to_doubles(data.gradient);
  size_t result = 0;
  for (Tensor* tensor : {&data.weight, &data.bias, &data.input, &data.offset, &data.mask}) {
    *tensor = DeformData::as(DType::float64, *tensor);
    const Tensor& gradient = gradients[++result];
    for (int trial = 0; trial < 8; ++trial) {
      const int64_t index = m.between(0, tensor->size() - 1);
      const auto loss_after = [&](double change) {
        tensor->data<double>()[index] += change;
        const std::vector<double> y = to_doubles(data.compute("reference", DType::float64)[0]);
        return std::inner_product(y.begin(), y.end(), factors.begin(), 0.0);
      };
      const double above = loss_after(1e-6);
      EXPECT_NEAR((above - loss_after(-2e-6)) / 2e-6, gradient.data<double>()[index], 1e-7);
      tensor->data<double>()[index] += 1e-6;
    }
  }
}

TEST(DeformConvolution, TakesAnyStridesAndLeavesOutWhatIsNotGiven) {
  TestModel m;
  const DeformData data({.batch = 2}, m);
  const DeformConvolution layer(data.options);
  const Shape& shape = data.input.shape();
  const Strides channels_last{252, 1, 28, 4};
  const TensorView input(data.input.data<float>(), shape, channels_last);
  const Tensor wanted(DType::float32, shape);
  layer.forward({input.copy(), data.offset, data.weight}, wanted);

  // The output lies where the input does.
  layer.forward({input, data.offset, data.weight}, input);
  EXPECT_TRUE(have_same_bits({input.copy()}, {wanted}));

  const Tensor offset_gradient(DType::float32, data.offset.shape());
  layer.data_gradients({data.input, data.offset, data.weight, {}, data.mask}, data.gradient, {},
                       offset_gradient);
  EXPECT_TRUE(have_same_bits({offset_gradient}, {data.compute("cpu")[4]}));
}

TEST(DeformConvolution, GivesZerosForTheFilterOfAnEmptyBatch) {
  TestModel m;
  const std::vector<Tensor> results = DeformData({.batch = 0}, m).compute("cpu");
  EXPECT_THAT(to_doubles(results[1]), testing::Each(0));
  EXPECT_THAT(to_doubles(results[2]), testing::Each(0));
}

TEST(DeformConvolution, NamesTheExpectedShape) {
  TestModel m;
  const DeformData data({}, m);
  const DeformConvolution layer(data.options);
  const auto says = [](const char* text) {
    return testing::ThrowsMessage<InvalidInput>(testing::HasSubstr(text));
  };
  const auto forward = [&](const Shape& offset, const Shape& mask, const Shape& output) {
    return [&, offset, mask, output] {
      layer.forward({data.input, m.uniform(offset), data.weight, {}, m.uniform(mask)},
                    m.uniform(output));
    };
  };
  EXPECT_THAT(forward({1, 18, 7, 5}, {1, 9, 9, 7}, {1, 4, 9, 7}),
              says("\"offset\" [1,18,7,5] must have the shape [1,18,9,7]"));
  EXPECT_THAT(forward({1, 27, 9, 7}, {1, 9, 9, 7}, {1, 4, 9, 7}), says("shape [1,18,9,7]"));
  EXPECT_THAT(forward({1, 18, 9, 7}, {1, 18, 9, 7}, {1, 4, 9, 7}),
              says("\"mask\" [1,18,9,7] must have the shape [1,9,9,7]"));
  EXPECT_THAT(forward({1, 18, 9, 7}, {1, 9, 9, 7}, {1, 4, 7, 9}), says("float32 [1,4,9,7]"));
  EXPECT_THAT([&] { layer.forward({data.input, {}, data.weight}, data.gradient); },
              says("\"offset\" is missing"));
  EXPECT_THAT(
      [&] {
        layer.filter_gradient({data.input, data.offset, data.weight}, data.offset, data.weight);
      },
      says("\"weight_gradient\" must be"));
  EXPECT_THAT([] { DeformConvolution({.stride = {0, 1}}); }, says("strides"));
}

}  // namespace
}  // namespace lamina::test
