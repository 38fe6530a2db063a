// The tiles on tensor cores, against the reference.

#include "backends/cuda/cuda_fixture.h"
#include "base/os.h"
#include "base/shape.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

constexpr std::array kTensorTileNames = {"128x128_tensor", "128x64_tensor", "128x32_tensor",
                                         "128x16_tensor",  "64x64_tensor",  "32x64_tensor",
                                         "32x32_tensor"};
constexpr size_t kProductKinds = 9;

/// Between them, the kinds have each width of copy, each way to pad, and more steps than stages.
TestModel product_model(size_t kind) {
  TestModel m(kind);
  m.copy_at_edges();
  const auto weight = [&](const Shape& shape) { return m.constant(m.uniform(shape, -0.3F, 0.3F)); };
  const auto conv = [&](const char* type, const std::string& x, const Shape& shape,
                        const Attributes& attributes) {
    return m.node(type, {x, weight(shape)}, attributes);
  };
  std::string y;
  switch (kind) {
    case 0:
      y = m.node("Conv", {m.input(Shape{2, 56, 9, 17}), weight({136, 56, 3, 3}), weight({136})},
                 {{"pads", Shape{1, 0, 2, 1}}, {"strides", Shape{1, 2}}});
      break;
    case 1:
      y = conv("Conv", m.input(Shape{1, 3, 27, 23}), {18, 3, 7, 7},
               {{"pads", Shape(4, 3)}, {"strides", Shape{2, 2}}});
      break;
    case 2:
      y = conv("ConvTranspose", m.input(Shape{1, 16, 3, 6, 5}), {16, 12, 2, 4, 3},
               {{"group", int64_t{2}}, {"strides", Shape{1, 2, 3}}, {"dilations", Shape{1, 1, 3}}});
      break;
    case 3:
      y = conv("Conv",
               m.node("Pad", {m.input(Shape{1, 21, 6, 5}), m.integers({0, 0, 2, 1, 0, 0, 1, 2})},
                      {{"mode", std::string("reflect")}}),
               {8, 21, 3, 3}, {});
      break;
    case 4:
      y = m.node("Conv", {m.input(Shape{2, 24, 75}), weight({32, 12, 5}), weight({32})},
                 {{"group", int64_t{2}}, {"dilations", Shape{3}}, {"pads", Shape{6, 2}}});
      break;
    case 5:
      y = m.node("MatMul", {m.input(Shape{2, 1, 133, 37}), m.input(Shape{2, 37, 67})});
      break;
    case 6:
      y = m.node("Gemm", {m.input(Shape{131, 72}), weight({69, 72}), weight({69})},
                 {{"transB", int64_t{1}}});
      break;
    case 7:
      y = m.node("MatMul", {m.input(Shape{3, 2504}), weight({2504, 72})});
      break;
    default:
      y = conv("Conv", m.input(Shape{1, 256, 4, 3}), {40, 256, 3, 3}, {{"pads", Shape(4, 1)}});
  }
  m.output(m.node("Relu", {m.node("Add", {y, m.input(m.shape_of(y))})}));
  return m;
}

/// A stem, a bottleneck with its shortcut, and a classifier.
TestModel residual_network() {
  TestModel m;
  const auto layer = [&](const std::string& x, int64_t inputs, int64_t outputs, int64_t size,
                         int64_t stride) {
    const float bound = std::sqrt(3.0F / static_cast<float>(inputs * size * size));
    return m.node("Conv",
                  {x, m.constant(m.uniform({outputs, inputs, size, size}, -bound, bound)),
                   m.constant(Shape{outputs})},
                  {{"pads", Shape(4, size / 2)}, {"strides", Shape(2, stride)}});
  };
  const auto relu = [&](const std::string& x) { return m.node("Relu", {x}); };
  const std::string stem =
      m.node("MaxPool", {relu(layer(m.input(Shape{2, 3, 33, 31}), 3, 16, 7, 2))},
             {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}, {"strides", Shape{2, 2}}});
  const std::string narrow = relu(layer(relu(layer(stem, 16, 24, 1, 1)), 24, 24, 3, 2));
  const std::string sum = m.node("Add", {layer(narrow, 24, 96, 1, 1), layer(stem, 16, 96, 1, 2)});
  const std::string features = m.node("Flatten", {m.node("GlobalAveragePool", {relu(sum)})});
  m.output(m.node("Gemm", {features, m.constant(Shape{10, 96}), m.constant(Shape{10})},
                  {{"transB", int64_t{1}}}));
  return m;
}

class TensorCores : public testing::TestWithParam<std::string> {
 protected:
  static Options options() { return on_cuda(GetParam()); }

  /// Before sm_80 there is no TF32, and the portable tiles take its place.
  static auto has_tile(const std::string& ending) {
    const bool has_cores = GetParam() == "f16" || cuda_device_at(0).info().architecture >= 80;
    return testing::Contains(testing::EndsWith(ending))
        .Times(has_cores ? testing::Matcher<size_t>(testing::Gt(0)) : testing::Eq(0));
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, TensorCores, testing::Values("f16", "tf32"),
                         [](const auto& each) { return each.param; });

TEST_P(TensorCores, EachTileIsRightAndRepeatable) {
  for (size_t kind = 0; kind < kProductKinds; ++kind) {
    for (size_t tile = 0; tile < kTensorTileNames.size(); ++tile) {
      // Each kind once, with another tile each time. The last two kinds get tiles that split.
      if (takes_whole_gpu_grids() || tile == (kind + (GetParam() == "f16" ? 4 : 5)) % 7) {
        SCOPED_TRACE(std::to_string(kind) + " " + kTensorTileNames[tile]);
        const ScopedVariable forced("LAMINA_GPU_TILE", kTensorTileNames[tile]);
        const TestModel model = product_model(kind);
        EXPECT_THAT(kernels_of(model, options()), has_tile(kTensorTileNames[tile]));
        EXPECT_TRUE(matches_reference(model, model.load(options()), model.feeds(), 3));
      }
    }
  }
}

TEST_P(TensorCores, RunASmallResidualNetwork) {
  const TestModel model = residual_network();
  EXPECT_THAT(kernels_of(model, options()), has_tile("_tensor"));
  EXPECT_TRUE(matches_reference(model, options()));
  EXPECT_TRUE(is_close(model.load(options()).run(model.feeds())[0],
                       model.load().run(model.feeds())[0], 5e-3));
}

TEST_P(TensorCores, TuningDropsNoTileAndIsRemembered) {
  const ScratchFolder folder;
  const TestModel model = product_model(kProductKinds - 1);
  Options tuning = options();
  tuning.cache_dir = folder.path;
  tuning.tune = true;
  tuning.warn = [](std::string_view message) { ADD_FAILURE() << message; };
  const Names kernels = kernels_of(model, tuning);
  tuning.tune = false;
  EXPECT_EQ(kernels_of(model, tuning), kernels);
  EXPECT_TRUE(matches_reference(model, tuning));
}

TEST(CudaPrecision, IsNeverLoweredUnasked) {
  const TestModel model = residual_network();
  EXPECT_THAT(kernels_of(model, on_cuda()),
              testing::Each(testing::Not(testing::EndsWith("_tensor"))));
  EXPECT_TRUE(matches_reference(model, on_cuda()));
  EXPECT_THAT([&] { model.load({.backend = "vulkan", .precision = "tf32"}); },
              fails_with<Unsupported>("no precision"));
}

TEST(CudaTuner, DropsTheBestGuessIfItDisagreesWithThePortableTile) {
  const TestModel model = product_model(kProductKinds - 1);
  const ScratchFolder folder;
  Options tuning = on_cuda("f16");
  tuning.cache_dir = folder.path;
  tuning.tune = true;
  Names warnings;
  tuning.warn = [&](std::string_view message) { warnings.emplace_back(message); };
  // The tiles on tensor cores, which alone take this much shared memory, do nothing.
  static const auto launch = gpu::cuda::cu().launch;
  auto& api = const_cast<gpu::cuda::Api&>(gpu::cuda::cu());
  api.launch = [](auto entry, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                  unsigned depth, unsigned shared, auto... rest) {
    return shared >= 16 << 10 ? gpu::cuda::kSuccess
                              : launch(entry, x, y, z, width, height, depth, shared, rest...);
  };
  const Names kernels = kernels_of(model, tuning);
  api.launch = launch;
  EXPECT_THAT(kernels, testing::Each(testing::Not(testing::EndsWith("_tensor"))));
  EXPECT_THAT(warnings, testing::AllOf(testing::SizeIs(kTensorTileNames.size()),
                                       testing::Each(testing::HasSubstr("is dropped"))));
}

}  // namespace
}  // namespace lamina::test
