// Every tile of every kernel that has several, forced and timed.

#include <filesystem>

#include "backends/gpu/on_each_gpu.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

/// Sizes that divide no tile, and fill more than one of the largest.
TestModel tiled_model(size_t kind) {
  TestModel m(kind);
  m.copy_at_edges();
  const auto weight = [&](const Shape& shape) { return m.constant(m.uniform(shape, -0.3F, 0.3F)); };
  const int64_t wide = is_under_oclgrind() ? 6 : 70;
  std::string y;
  switch (kind) {
    case 0:
      y = m.node(
          "Conv",
          {m.input(Shape{2, 21, wide / 8 + 1, 17}), weight({wide, 21, 3, 2}), weight({wide})},
          {{"pads", Shape{1, 0, 2, 1}}, {"strides", Shape{1, 2}}});
      break;
    case 1:
      y = m.node(
          "ConvTranspose", {m.input(Shape{1, 16, 3, wide / 14 + 1, 5}), weight({16, 12, 2, 4, 3})},
          {{"group", int64_t{2}}, {"strides", Shape{1, 2, 3}}, {"dilations", Shape{1, 1, 2}}});
      break;
    case 2:
      y = m.node("MatMul",
                 {m.input(Shape{2, 1, 2 * wide - 7, 37}), m.input(Shape{3, 37, wide - 3})});
      break;
    default:
      y = m.node("Gemm",
                 {m.input(Shape{2 * wide - 9, 72}), weight({wide - 1, 72}), weight({wide - 1})},
                 {{"transB", int64_t{1}}});
  }
  m.output(m.node("Add", {y, m.input(m.shape_of(y))}));
  return m;
}

TestModel depthwise_model(int64_t stride) {
  TestModel m;
  m.copy_at_edges();
  m.output(
      m.node("Conv", {m.input(Shape{2, 10, 6, 37}), m.constant(Shape{10, 1, 3, 5})},
             {{"group", int64_t{10}}, {"pads", Shape{1, 2, 0, 3}}, {"strides", Shape{1, stride}}}));
  return m;
}

class Tiles : public OnEachGpu {
 protected:
  static void check_forced(const TestModel& model, const std::string& tile) {
    const ScopedVariable forced("LAMINA_GPU_TILE", tile);
    const ScopedVariable limits("LAMINA_GPU_LIMITS", "least");
    EXPECT_THAT(kernels_of(model, options()), testing::Contains(testing::EndsWith("_" + tile)));
    EXPECT_TRUE(is_right_each_time(model, options())) << tile;
  }
};

TEST_P(Tiles, EachOfAProductIsRight) {
  size_t count = 0;
  for (size_t kind = 0; kind < 4; ++kind) {
    for (const char* tile : {"4x4", "4x8", "8x4", "8x8", "4x4_sliced", "1x4_sliced", "64x64_staged",
                             "128x64_staged"}) {
      if (is_sampled(GetParam(), count++, 7)) {
        SCOPED_TRACE(kind);
        check_forced(tiled_model(kind), tile);
      }
    }
  }
}

TEST_P(Tiles, EachOfADepthwiseConvolutionIsRight) {
  size_t count = 0;
  for (const int64_t stride : {1, 2}) {
    for (const char* tile : {"2x4", "4x4", "8x4"}) {
      if (is_sampled(GetParam(), count++, 6)) {
        check_forced(depthwise_model(stride), tile);
      }
    }
  }
}

TEST_P(Tiles, TuningFindsAllRightAndIsRemembered) {
  const std::filesystem::path folder = testing::TempDir() + "lamina-tiles-" + GetParam().name();
  std::filesystem::remove_all(folder);
  const TestModel model = takes_whole_gpu_grids() ? tiled_model(0) : depthwise_model(1);
  Options tuning = options();
  tuning.cache_dir = folder;
  tuning.tune = true;
  tuning.warn = [](std::string_view message) { ADD_FAILURE() << message; };
  const Names kernels = kernels_of(model, tuning);
  tuning.tune = false;
  EXPECT_EQ(kernels_of(model, tuning), kernels);
  EXPECT_TRUE(matches_reference(model, tuning));
  std::filesystem::remove_all(folder);
}

INSTANTIATE_TEST_SUITE_P(Gpu, Tiles, testing::ValuesIn(gpu_targets()), OnEachGpu::name_of);

}  // namespace
}  // namespace lamina::test
