// Graphs, memory and streams.

#include <cstring>

#include "backends/cuda/cuda_fixture.h"
#include "base/elements.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

class CudaRuns : public testing::Test {
 protected:
  CudaRuns() { m.output(y); }

  Tensor wanted(const TensorView& feed) const {
    return m.load({.backend = "reference"}).run({{x, feed}})[0];
  }

  TensorView on_device(const Tensor& tensor) {
    return cuda_view(tensor.dtype(), stream.upload(tensor), tensor.shape(), {}, stream.handle);
  }

  TestModel m;
  const Shape shape{1, 4, 5, 7};
  const std::string x = m.input(shape);
  const std::string y = m.node("Conv", {x, m.constant(Shape{4, 4, 3, 3})}, {{"pads", Shape(4, 1)}});
  CallerStream stream;
};

TEST_F(CudaRuns, APlanReplaysAsOneGraphWithItsCopies) {
  const Session session = m.load(on_cuda());
  session.run(m.feeds());
  session.run(m.feeds());
  DriverCalls calls;
  const Tensor feed = m.uniform(shape);
  EXPECT_TRUE(is_close(session.run({{x, feed}})[0], wanted(feed)));
  const DriverCalls::Counts counts = calls.take();
  EXPECT_EQ(counts.graphs_launched, 1);
  EXPECT_EQ(counts.kernels + counts.copies + counts.graphs_made + counts.kernels_changed, 0);
}

TEST_F(CudaRuns, ASizeThatComesOnceMakesNoGraph) {
  const Session session = m.load(on_cuda());
  session.run(m.feeds());
  DriverCalls calls;
  for (int64_t width = 8; width < 30; ++width) {
    const Tensor feed = m.uniform({1, 4, 2, width});
    EXPECT_TRUE(is_close(session.run({{x, feed}})[0], wanted(feed)));
  }
  EXPECT_EQ(calls.take().graphs_made, 0);
}

TEST_F(CudaRuns, TheGraphFollowsTheCallersBuffersOnItsStream) {
  Runner runner = m.load(on_cuda()).prepare({{x, shape}});
  // On a GPU, a batch that is still running makes the queue start another, with graphs of its own.
  for (int round = 0; round < 12; ++round) {
    const Tensor feed = m.uniform(shape);
    const TensorView input = on_device(feed);
    void* result = stream.upload(m.uniform(shape));
    DriverCalls calls;
    runner.run({{x, input}}, {{y, cuda_view(DType::float32, result, shape, {}, stream.handle)}});
    const DriverCalls::Counts counts = calls.take();
    EXPECT_TRUE(is_close(stream.download(result, DType::float32, shape), wanted(feed)));
    EXPECT_EQ(counts.copies, 0);
    if (round == 0) {
      // A change of layout at each end, and the convolution.
      EXPECT_EQ(counts.kernels, 3);
      EXPECT_EQ(counts.waits, 0);
    } else if (round > 8) {
      EXPECT_EQ(counts.graphs_launched, 1);
      EXPECT_EQ(counts.last_graph_stream, stream.handle);
      EXPECT_EQ(counts.kernels_changed, 2);
      EXPECT_EQ(counts.kernels + counts.graphs_made, 0);
    }
  }
}

TEST_F(CudaRuns, MemoryReturnsWhenASessionEnds) {
  const TensorView input = on_device(m.uniform(shape));
  DriverCalls calls;
  {
    const Session session = m.load(on_cuda("f16"));
    Runner runner = session.prepare({{x, shape}});
    for (int round = 0; round < 5; ++round) {
      session.run({{x, input}}, {.keep_on_device = true});
      runner.run(m.feeds());
    }
  }
  EXPECT_EQ(calls.take().buffers_held, 0);
}

TEST_F(CudaRuns, BuffersMayBeOffsetStridedAndOnOtherStreams) {
  CallerStream other;
  Runner runner = m.load(on_cuda()).prepare({{x, shape}});
  const std::vector<std::pair<int64_t, Strides>> forms = {
      {1, {}}, {0, {0, 1, 28, 4}}, {12, {0, 70, 14, -2}}};
  for (const auto& [start, strides] : forms) {
    const Tensor source = m.uniform({280});
    const Tensor want = m.uniform({280});
    float* from = static_cast<float*>(stream.upload(source));
    float* to = static_cast<float*>(other.upload(want));
    const TensorView feed(source.data<float>() + start, shape, strides);
    const TensorView input = cuda_view(DType::float32, from + start, shape, strides, stream.handle);
    runner.run({{x, input}},
               {{y, cuda_view(DType::float32, to + start, shape, strides, other.handle)}});
    const Tensor got = other.download(to, DType::float32, {280});
    m.load()
        .prepare({{x, shape}})
        .run({{x, feed}}, {{y, TensorView(want.data<float>() + start, shape, strides)}});
    EXPECT_TRUE(is_close(got, want));
    EXPECT_TRUE(is_close(input.copy(), feed.copy(), 0));
  }
}

TEST_F(CudaRuns, NothingPastTheEndOfABufferIsTouched) {
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    TestModel model;
    const Tensor feed(dtype, {3, 5});
    store(std::vector<double>{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, feed);
    const std::string input = model.input(feed);
    const std::string output = model.node("Transpose", {input});
    model.output(output);
    void* result = stream.upload(feed);
    model.load(on_cuda())
        .prepare({{input, {3, 5}}})
        .run({{input, on_device(feed)}},
             {{output, cuda_view(dtype, result, {5, 3}, {}, stream.handle)}});
    EXPECT_TRUE(
        is_close(stream.download(result, dtype, {5, 3}), model.load().run(model.feeds())[0], 0));
  }
}

TEST_F(CudaRuns, AnOutputMayOverwriteAnInput) {
  m.output(m.node("Neg", {x}));
  const Tensor feed = m.uniform(shape);
  const TensorView buffer = on_device(feed);
  Runner runner = m.load(on_cuda()).prepare({{x, shape}});
  const Named<TensorView>& results = runner.run({{x, buffer}}, {{y, buffer}});
  const Named<Tensor> want = m.load().run({{x, feed}});
  EXPECT_TRUE(is_close(buffer.copy(), want[0]));
  EXPECT_TRUE(is_close(results[1].copy(), want[1]));
}

TEST_F(CudaRuns, ABufferTakesAnOutputOfTheHostWhoseShapeDependsOnData) {
  const std::string found = m.node("NonZero", {m.node("Relu", {x})});
  m.output(found);
  const Tensor want = m.load().run(m.feeds())[1];
  void* room = stream.upload(Tensor(DType::int64, {1000}));
  Runner runner =
      m.load({.backend = "cuda", .warn = [](std::string_view) {}}).prepare({{x, shape}});
  const Named<TensorView>& results =
      runner.run({{x, on_device(m.feeds()[0].copy())}},
                 {{found, cuda_view(DType::int64, room, {1000}, {}, stream.handle)}});
  EXPECT_EQ(results[1].shape(), want.shape());
  EXPECT_TRUE(is_close(stream.download(room, DType::int64, want.shape()), want));
}

TEST_F(CudaRuns, WithNoStreamTheRunWaits) {
  Runner runner = m.load(on_cuda()).prepare({{x, shape}});
  void* result = stream.upload(m.uniform(shape));
  stream.download(result, DType::float32, shape);
  runner.run(m.feeds(), {{y, cuda_view(DType::float32, result, shape)}});
  EXPECT_TRUE(is_close(stream.download(result, DType::float32, shape), wanted(m.feeds()[0])));
}

TEST_F(CudaRuns, AResultGoesToTheCallersStreamAndIsNotReusedUnderIt) {
  const Session session = m.load(on_cuda());
  const gpu::cuda::Pinned staged(stream.device, 4 * element_count(shape));
  {
    const Tensor result = session.run(m.feeds(), {.keep_on_device = true})[0];
    EXPECT_EQ(cuda_device(result), 0);
    const gpu::Device::Turn turn(stream.device);
    const std::shared_ptr<void> data = cuda_data(result, stream.handle);
    gpu::cuda::cu().download(staged.data, std::bit_cast<gpu::cuda::Pointer>(data.get()),
                             result.bytes(), stream.handle);
  }
  TensorView(session.run({{x, m.uniform(shape)}}, {.keep_on_device = true})[0]).copy();
  stream.download(stream.upload(m.uniform({1})), DType::float32, {1});
  EXPECT_TRUE(is_close(borrow(DType::float32, shape, staged.data), wanted(m.feeds()[0])));
}

TEST_F(CudaRuns, AnySessionReadsAFeedButOnlyItsDevicesWritesABuffer) {
  const Tensor feed = m.uniform(shape);
  const TensorView view = on_device(feed);
  std::vector<Options> others = {{}};
  if (gpu::list_devices("cuda").size() > 1) {
    others.push_back({.backend = "cuda", .device = 1});
  }
  for (const Options& options : others) {
    Runner runner = m.load(options).prepare({{x, shape}});
    EXPECT_TRUE(is_close(runner.run({{x, view}})[0].copy(), wanted(feed)));
    EXPECT_THAT([&] { runner.run(m.feeds(), {{y, view}}); },
                fails_with<InvalidInput>("does not run on"));
  }
}

TEST_F(CudaRuns, WhatIsNoFitBufferIsRefused) {
  const Tensor host = m.uniform(shape);
  char* data = static_cast<char*>(stream.upload(host));
  const auto refuses = [](const std::string& part) { return fails_with<InvalidInput>(part); };
  EXPECT_THAT([&] { cuda_view(DType::float32, host.data(), shape); }, refuses("not in the memory"));
  EXPECT_THAT([&] { cuda_view(DType::float32, data + 2, {3}); }, refuses("not aligned"));
  EXPECT_THAT([&] { cuda_view(DType::float32, data, {3}, {int64_t{1} << 62}); }, refuses("32-bit"));
  EXPECT_THAT([&] { cuda_data(host); }, refuses("no result"));
  EXPECT_EQ(cuda_device(host), std::nullopt);
  Runner runner = m.load(on_cuda()).prepare({{x, shape}});
  const auto into = [&](const TensorView& buffer) {
    return [&, buffer] { runner.run(m.feeds(), {{y, buffer}}); };
  };
  EXPECT_THAT(into(cuda_view(DType::float32, static_cast<const void*>(data), shape)),
              refuses("read-only"));
  EXPECT_THAT(into(cuda_view(DType::int32, data, shape)), refuses("must be float32"));
  EXPECT_THAT(into(cuda_view(DType::float32, data, {140})), refuses("must have the shape"));
  EXPECT_THAT(into(cuda_view(DType::float32, data, shape, {0, 0, 7, 1})), refuses("repeats"));
}

}  // namespace
}  // namespace lamina::test
