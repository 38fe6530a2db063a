// Deformable convolution on tensor cores, and on the caller's CUDA memory.

#include "backends/cuda/cuda_fixture.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

/// Between them: a ragged depth, weight groups, offset groups, and more steps than stages.
TestModel deformable_model(size_t kind) {
  constexpr std::array<std::array<int64_t, 4>, 3> kChannels = {
      {{3, 18, 1, 1}, {24, 12, 2, 3}, {72, 136, 1, 2}}};
  const auto [inputs, outputs, groups, offset_groups] = kChannels[kind];
  TestModel m(kind);
  m.copy_at_edges();
  const std::string y =
      m.node("DeformConv",
             {m.input(Shape{2, groups * inputs, 9, 17}),
              m.constant(m.uniform({groups * outputs, inputs, 3, 2}, -0.3F, 0.3F)),
              m.input(Shape{2, 12 * offset_groups, 9, 9}), m.constant(Shape{groups * outputs}),
              m.input(Shape{2, 6 * offset_groups, 9, 9})},
             {{"pads", Shape{1, 0, 1, 1}}, {"strides", Shape{1, 2}}, {"group", groups}});
  m.output(m.node("Relu", {m.node("Add", {y, m.input(m.shape_of(y))})}));
  return m;
}

TEST(CudaDeformable, RunsOnTensorCores) {
  const Names tiles = {"128x16_tensor", "32x32_tensor",  "128x128_tensor", "128x64_tensor",
                       "64x64_tensor",  "128x32_tensor", "32x64_tensor"};
  for (size_t index = 0; index < (takes_whole_gpu_grids() ? 42 : 2); ++index) {
    const std::string& tile = tiles[index % 7];
    const Options options = on_cuda(index % 2 == 0 ? "tf32" : "f16");
    SCOPED_TRACE(tile + " " + options.precision + " " + std::to_string(index % 3));
    const ScopedVariable forced("LAMINA_GPU_TILE", tile);
    const TestModel model = deformable_model(index % 3);
    if (options.precision == "f16" || cuda_device_at(0).info().architecture >= 80) {
      EXPECT_THAT(kernels_of(model, options), testing::Contains("deform_conv_" + tile));
    }
    EXPECT_TRUE(matches_reference(model, model.load(options), model.feeds(), 3));
  }
}

TEST(CudaDeformable, WorksInTheCallersMemoryWithoutWaiting) {
  TestModel m;
  // With 128 outputs or more, the filter's gradient takes its tall tile.
  const std::vector<Tensor> given = {m.uniform({2, 8, 5, 6}),   m.uniform({2, 18, 5, 6}),
                                     m.uniform({130, 8, 3, 3}), m.uniform({130}),
                                     m.uniform({2, 9, 5, 6}),   m.uniform({2, 130, 5, 6})};
  const auto run = [](const std::string& backend, std::span<const TensorView> in,
                      std::span<const TensorView> out, FunctionRef<void()> between_turns) {
    const DeformConvolution layer({.padding = {1, 1, 1, 1}, .backend = backend});
    const DeformConvInputs inputs{in[0], in[1], in[2], in[3], in[4]};
    for (int turn = 0; turn < 2; ++turn) {
      between_turns();
      layer.forward(inputs, out[5]);
      layer.filter_gradient(inputs, in[5], out[2], out[3]);
      layer.data_gradients(inputs, in[5], out[0], out[1], out[4]);
    }
    between_turns();
  };
  CallerStream stream;
  std::vector<TensorView> on_host;
  std::vector<TensorView> wanted;
  std::vector<TensorView> on_device;
  std::vector<TensorView> results;
  std::vector<void*> addresses;
  for (const Tensor& tensor : given) {
    const Shape& shape = tensor.shape();
    on_host.emplace_back(tensor);
    wanted.emplace_back(Tensor(DType::float32, shape));
    on_device.push_back(cuda_view(DType::float32, stream.upload(tensor), shape, {}, stream.handle));
    addresses.push_back(stream.upload(tensor));
    results.push_back(cuda_view(DType::float32, addresses.back(), shape, {}, stream.handle));
  }
  run("reference", on_host, wanted, [] {});
  DriverCalls calls;
  DriverCalls::Counts last;
  run("cuda", on_device, results, [&] { last = calls.take(); });
  EXPECT_EQ(last.copies, 0);
  EXPECT_EQ(last.waits, 0);
  for (size_t index = 0; index < given.size(); ++index) {
    EXPECT_TRUE(is_close(stream.download(addresses[index], DType::float32, given[index].shape()),
                         wanted[index].copy(), 1e-5));
  }
  EXPECT_THAT([&] { run("cpu", on_host, results, [] {}); },
              fails_with<InvalidInput>("CUDA device"));
}

}  // namespace
}  // namespace lamina::test
