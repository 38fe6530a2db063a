// What travels between the host and a GPU, when a run waits, and how it fails.

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "backends/gpu/backend.h"
#include "backends/gpu/drivers/drivers.h"
#include "backends/gpu/on_each_gpu.h"
#include "base/elements.h"
#include "onnx/reader.h"
#include "passes/clean_up.h"
#include "runtime/executable.h"

namespace lamina::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct Traffic {
  bool operator==(const Traffic&) const = default;

  int uploads = 0;
  int downloads = 0;
  int submissions = 0;
  int waits = 0;
};

void PrintTo(const Traffic& traffic, std::ostream* stream) {
  *stream << fmt::format("{} uploads, {} downloads, {} submissions, {} waits", traffic.uploads,
                         traffic.downloads, traffic.submissions, traffic.waits);
}

class CountingQueue final : public gpu::Queue {
 public:
  CountingQueue(std::unique_ptr<gpu::Queue> real, Traffic& traffic)
      : real_(std::move(real)), traffic_(traffic) {}

  void upload(const void* from, gpu::Memory& to, int64_t bytes) override {
    ++traffic_.uploads;
    real_->upload(from, to, bytes);
  }
  void download(const gpu::Memory& from, void* to, int64_t bytes) override {
    ++traffic_.downloads;
    real_->download(from, to, bytes);
  }
  void dispatch(const gpu::Program& program, std::span<gpu::Memory* const> buffers,
                std::span<const int32_t> parameters, gpu::Grid groups) override {
    real_->dispatch(program, buffers, parameters, groups);
  }
  void start_timer() override { real_->start_timer(); }
  void submit() override {
    ++traffic_.submissions;
    real_->submit();
  }
  std::optional<double> wait() override {
    ++traffic_.waits;
    return real_->wait();
  }
  void abandon() noexcept override { real_->abandon(); }

 private:
  std::unique_ptr<gpu::Queue> real_;
  Traffic& traffic_;
};

/// A real device, with counts of what it is asked. Its memory can be made to run out.
class CountingDevice final : public gpu::Device {
 public:
  explicit CountingDevice(const std::string& driver) : real_(gpu::open_device(driver, 0)) {}

  const gpu::DeviceInfo& info() const override { return real_->info(); }
  bool is_lost() const override { return real_->is_lost(); }
  std::shared_ptr<gpu::Memory> allocate(int64_t bytes) override {
    if (is_full) {
      throw DeviceError("out of memory");
    }
    ++allocations;
    return real_->allocate(bytes);
  }
  std::shared_ptr<gpu::Program> compile(const gpu::KernelText& kernel) override {
    if (kernel.threads > most_threads) {
      throw DeviceError("too many registers");
    }
    compiled.push_back(kernel.name);
    return real_->compile(kernel);
  }
  std::shared_ptr<gpu::Program> load(const gpu::KernelText& kernel,
                                     std::string_view binary) override {
    return real_->load(kernel, binary);
  }
  std::unique_ptr<gpu::Queue> make_queue() override {
    return std::make_unique<CountingQueue>(real_->make_queue(), traffic);
  }

  Traffic traffic;
  int allocations = 0;
  Names compiled;
  bool is_full = false;
  int most_threads = 1024;

 private:
  void enter() override { turns_.push_back(std::make_unique<Turn>(*real_)); }
  void leave() noexcept override { turns_.pop_back(); }

  std::shared_ptr<gpu::Device> real_;
  std::vector<std::unique_ptr<Turn>> turns_;
};

class GpuRuns : public OnEachGpu {
 protected:
  std::string conv(const std::string& input) {
    return m.node("Conv", {input, m.constant(Shape{4, 4, 3, 3})}, {{"pads", Shape(4, 1)}});
  }

  /// No GPU has it.
  std::string lacking(const std::string& input) {
    return m.node("LRN", {input}, {{"size", int64_t{3}}});
  }

  static Options with_fallback() {
    Options chosen = options();
    chosen.fallback = true;
    return chosen;
  }

  /// Such as "cpu LRN", or "upload" for a step of the engine's own. Layouts are left out.
  Names itinerary() const {
    Names result;
    for (const StepSummary& step : steps_of(m.load(with_fallback()), m.feeds())) {
      if (!step.ops.empty()) {
        result.push_back(fmt::format("{} {}", step.backend == options().backend ? "gpu" : "host",
                                     fmt::join(step.ops, "+")));
      } else if (step.kernel != "copy") {
        result.push_back(step.kernel);
      }
    }
    return result;
  }

  /// The model on `device`, which counts.
  const Executable& counted() {
    model_ = onnx::read_bytes(m.file());
    clean_up(model_.graph, {.fold = true, .fuse = true});
    return executable_.emplace(
        model_.graph, Target{{gpu::make_backend(
                          device, {.name = "counted", .warn = [this](std::string_view text) {
                                     warnings.emplace_back(text);
                                   }})}});
  }

  Traffic traffic_of(FunctionRef<void()> run) {
    run();
    device->traffic = {};
    run();
    return device->traffic;
  }

  Names warnings;
  TestModel m;
  const Tensor image = m.uniform({1, 4, 6, 7});
  const std::string x = m.input(image);
  const std::shared_ptr<CountingDevice> device =
      std::make_shared<CountingDevice>(options().backend);

 private:
  Model model_;
  std::optional<Executable> executable_;
};

TEST_P(GpuRuns, ANodeThatTheGpuLacksRunsOnTheHost) {
  m.output(conv(lacking(conv(x))));
  EXPECT_THAT(itinerary(), ElementsAre("upload", "gpu Conv", "download", "host LRN", "upload",
                                       "gpu Conv", "download"));
  EXPECT_TRUE(matches_reference(m, m.load(with_fallback()), m.feeds()));
  EXPECT_THAT([&] { m.load(options()).run(m.feeds()); },
              ThrowsMessage<Unsupported>(HasSubstr("LRN")));
}

TEST_P(GpuRuns, LightNodesBetweenThoseStayOnTheHost) {
  m.output(conv(lacking(m.node("Relu", {lacking(conv(x))}))));
  EXPECT_THAT(itinerary(), ElementsAre("upload", "gpu Conv", "download", "host LRN", "host Relu",
                                       "host LRN", "upload", "gpu Conv", "download"));
  EXPECT_TRUE(matches_reference(m, m.load(with_fallback()), m.feeds()));
}

TEST_P(GpuRuns, BranchesVisitTheHostTogetherAndAValueTravelsOnce) {
  const std::string first = conv(x);
  const std::string left = conv(lacking(first));
  const std::string right = lacking(conv(x));
  m.output(m.node("Add", {left, right}));
  m.output(first);
  EXPECT_THAT(itinerary(),
              ElementsAre("upload", "gpu Conv", "gpu Conv", "download", "download", "host LRN",
                          "host LRN", "upload", "upload", "gpu Conv+Add", "download"));
  EXPECT_TRUE(matches_reference(m, m.load(with_fallback()), m.feeds()));
}

TEST_P(GpuRuns, ARunIsOneSubmissionAndWaitsOnlyForWhatComesBack) {
  m.output(conv(conv(x)));
  m.output(conv(x));
  const Executable& executable = counted();
  std::vector<Tensor> kept;
  EXPECT_EQ(traffic_of([&] { executable.run({&image, 1}); }), (Traffic{1, 2, 1, 1}));
  EXPECT_EQ(traffic_of([&] { kept = executable.run({&image, 1}, {}, {true, true}); }),
            (Traffic{1, 0, 1, 0}));
  const auto feed_back = [&] { kept = executable.run({kept.data(), 1}, {}, {true, true}); };
  EXPECT_EQ(traffic_of(feed_back), (Traffic{0, 0, 1, 0}));
  const int allocations = device->allocations;
  traffic_of(feed_back);
  EXPECT_EQ(device->allocations, allocations);
}

TEST_P(GpuRuns, ANewSizeOfImageCompilesNothing) {
  const Shape each{4};
  std::string y = m.node("InstanceNormalization", {conv(x), m.constant(each), m.constant(each)});
  y = m.node("Conv", {y, m.constant(Shape{4, 1, 3, 3})},
             {{"group", int64_t{4}}, {"pads", Shape(4, 1)}});
  y = m.node("MaxPool", {y}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  y = m.node("Mul", {y, m.node("GlobalAveragePool", {y})});
  y = m.node("Resize", {m.node("Concat", {y, y}, {{"axis", int64_t{1}}}), "",
                        m.constant(make_tensor<float>({4}, {1, 1, 2, 2}))});
  m.output(m.node("Softmax", {y}, {{"axis", int64_t{1}}}));
  m.output(m.node("Softmax", {m.node("Reshape", {y, m.integers({0, 0, -1})})}));
  const Executable& executable = counted();
  executable.run({&image, 1});
  device->compiled.clear();
  for (const Shape& shape : {Shape{1, 4, 8, 8}, {1, 4, 5, 64}, {1, 4, 130, 171}, {3, 4, 4, 4}}) {
    const Tensor other = m.uniform(shape);
    EXPECT_TRUE(is_close(executable.run({&other, 1})[0], m.load().run({{x, other}})[0]));
  }
  EXPECT_THAT(device->compiled, testing::IsEmpty());
}

TEST_P(GpuRuns, AResultOnTheDeviceFeedsAnySession) {
  m.output(conv(x));
  const Session session = m.load(options());
  const Session cpu = m.load();
  const Tensor kept = session.run(m.feeds(), {.keep_on_device = true})[0];
  EXPECT_EQ(kept.place(), Place::device);
  EXPECT_THROW(kept.data<float>(), InvalidInput);
  const Tensor wanted = cpu.run({{x, cpu.run(m.feeds())[0]}})[0];
  EXPECT_TRUE(is_close(session.run({{x, kept}})[0], wanted));
  EXPECT_TRUE(is_close(m.load(options()).run({{x, kept}})[0], wanted));
  EXPECT_TRUE(is_close(cpu.run({{x, kept}})[0], wanted));
  EXPECT_TRUE(is_close(session.prepare({{x, image.shape()}}).run({{x, kept}})[0].copy(), wanted));
  EXPECT_THAT(session.verify({{x, kept}}), HasSubstr("\"first_failure\": null"));
}

TEST_P(GpuRuns, AStreamCarriesItsStateAsTheCpuDoes) {
  const std::string state = m.input(m.uniform({1, 4, 6, 7}));
  const std::string next = m.node("Tanh", {m.node("Add", {conv(state), x})});
  m.output(conv(next));
  m.output(next);
  Options chosen = options();
  chosen.state.add(next, state);
  const Session session = m.load(chosen);
  const Feeds initial{{state, image}};
  Stream ours = session.stream(initial);
  Stream theirs = m.load({.state = chosen.state}).stream(initial);
  for (int frame = 0; frame < 3; ++frame) {
    EXPECT_TRUE(is_close(ours.run({{x, image}})[0], theirs.run({{x, image}})[0]));
  }
  EXPECT_TRUE(
      is_close(session.run_streams({&ours}, {{{x, image}}})[0][0], theirs.run({{x, image}})[0]));
  EXPECT_TRUE(is_close(ours.state()[0], theirs.state()[0]));
}

TEST_P(GpuRuns, AShapeMayDependOnWhatTheGpuComputed) {
  const std::string y = conv(x);
  const std::string picked = m.node("NonZero", {m.node("Greater", {y, m.scalar(0)})});
  m.output(m.node("Gather", {conv(y), picked}, {{"axis", int64_t{3}}}));
  Options chosen = with_fallback();
  chosen.warn = [](std::string_view /*message*/) {};
  EXPECT_TRUE(matches_reference(m, m.load(chosen), m.feeds()));
}

TEST_P(GpuRuns, WeightsMayChangeBetweenRuns) {
  const Names inputs{x, m.input(Shape{5, 4, 3, 3}), m.input(Shape{5})};
  m.output(m.node("Conv", inputs));
  const Session session = m.load(options());
  Feeds feeds = m.feeds();
  for (const size_t changed : {0, 1, 2}) {
    feeds[changed] = m.uniform(feeds[changed].shape());
    EXPECT_TRUE(matches_reference(m, session, feeds));
  }
}

TEST_P(GpuRuns, AMaskKeepsItsRangeInHalves) {
  const std::string hidden = m.input(make_tensor<int64_t>({6, 1}, {0, 1, 0, 0, 1, 0}));
  const std::string mask =
      m.node("Mul", {m.node("Cast", {hidden}, {{"to", int64_t{1}}}), m.scalar(-3e38F)});
  m.output(m.node("Softmax", {m.node("Add", {conv(x), mask})}));
  Options halves = options();
  halves.precision = "f16";
  EXPECT_TRUE(is_close(m.load(halves).run(m.feeds())[0], m.load().run(m.feeds())[0], 5e-3));
}

TEST_P(GpuRuns, SumsAndOutputsKeepTheirRangeInHalvesWhereverTheyAreMoved) {
  const Attributes along_channels{{"axis", int64_t{1}}};
  const std::string large = m.input(m.uniform({1, 4, 6, 7}, 3000, 4000));
  const std::string sums = m.node("ReduceSum", {large, m.integers({2, 3})});
  m.output(m.node("Sqrt", {m.node("Concat", {sums, sums}, along_channels)}));
  m.output(m.node("MatMul", {m.node("Reshape", {sums, m.integers({2, 2})}),
                             m.constant(m.uniform({2, 3}, 0, 1))}));
  const std::string products = m.node("Conv", {large, m.constant(m.uniform({4, 4, 1, 1}, 8, 9))});
  m.output(m.node("Flatten", {m.node("Concat", {products, conv(x)}, along_channels)}));
  const std::string mask = m.input(m.uniform({6, 1}, -2e9, -1e9));
  m.output(m.node("Softmax", {m.node("Add", {conv(x), mask})}));
  Options halves = options();
  halves.precision = "f16";
  const Named<Tensor> wanted = m.load().run(m.feeds());
  for (const auto& [name, got] : m.load(halves).run(m.feeds())) {
    EXPECT_TRUE(is_close(got, wanted.at(name), 5e-3)) << name;
  }
}

TEST_P(GpuRuns, AStepThatGathersItsOperandsFollowsTheSizeOfTheirBuffers) {
  const ScopedVariable limits("LAMINA_GPU_LIMITS", "least");
  Names parts;
  Feeds smaller{{x, image}};
  for (int count = 0; count < 5; ++count) {
    const std::string whole = m.input(Shape{300'000});
    smaller.add(whole, m.uniform({8}));
    parts.push_back(m.node("Slice", {whole, m.integers({0}), m.integers({8})}));
  }
  m.output(m.node("Sum", parts));
  const Session session = m.load(options());
  const auto arena = [](const Session& of, const Feeds& feeds) {
    return nlohmann::json::parse(of.explain(feeds)).at("arena_bytes").get<int64_t>();
  };
  session.run(m.feeds());
  EXPECT_EQ(arena(session, smaller), arena(m.load(options()), smaller));
  EXPECT_TRUE(matches_reference(m, session, smaller));
}

TEST_P(GpuRuns, ATallWindowIsRightOrRefused) {
  for (const int64_t height : {14'000, 29'000}) {
    TestModel tall;
    const std::string ones = tall.input(tall.uniform({1, 4, height, 1}, 1, 1));
    tall.output(tall.node("AveragePool", {ones}, {{"kernel_shape", Shape{height, 1}}}));
    const Tensor weight = tall.uniform({2, 2, height / 2, 1}, 1, 1);
    tall.output(tall.node(
        "Conv", {tall.input(tall.uniform({1, 4, height / 2, 1}, 1, 1)), tall.constant(weight)},
        {{"group", int64_t{2}}}));
    Options chosen = height < 20'000 ? options() : with_fallback();
    chosen.warn = [](std::string_view /*message*/) {};
    EXPECT_TRUE(matches_reference(tall, tall.load(chosen), tall.feeds()));
  }
}

TEST_P(GpuRuns, ATileThatTheDriverRefusesGivesWayToAnother) {
  m.output(m.node("MatMul", {m.node("Flatten", {x}), m.constant(Shape{image.size(), 5})}));
  device->most_threads = 64;
  EXPECT_TRUE(is_close(counted().run({&image, 1})[0], m.load().run(m.feeds())[0]));
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("the tile 1x4_sliced is dropped: too many registers")));
}

TEST_P(GpuRuns, ThreadsShareASession) {
  m.output(conv(conv(x)));
  const Session session = m.load(options());
  std::vector<std::jthread> threads;
  for (int64_t size = 3; size < 7; ++size) {
    const Feeds feeds{{x, m.uniform({1, 4, size, 9})}};
    threads.emplace_back([&session, feeds, wanted = m.load().run(feeds)[0]] {
      for (int run = 0; run < kRepeats; ++run) {
        const Tensor got = session.run(feeds, {.keep_on_device = run % 2 == 0})[0];
        EXPECT_TRUE(is_close(TensorView(got).copy(), wanted));
      }
    });
  }
}

TEST_P(GpuRuns, AnIndexOutOfRangeIsAnErrorWhereverItIs) {
  const std::string indices = m.input(make_tensor<int64_t>({2}, {1, -7}));
  m.output(m.node("Gather", {x, indices}, {{"axis", int64_t{3}}}));
  m.output(m.node("Gather", {x, m.node("Concat", {indices}, {{"axis", int64_t{0}}})},
                  {{"axis", int64_t{2}}}));
  const Session session = m.load(options());
  const auto run = [&](int64_t index) {
    session.run({{x, image}, {indices, make_tensor<int64_t>({2}, {1, index})}},
                {.keep_on_device = true});
  };
  EXPECT_THAT([&] { run(int64_t{1} << 32); }, ThrowsMessage<InvalidInput>(HasSubstr("4294967296")));
  EXPECT_THAT([&] { run(6); },
              ThrowsMessage<InvalidInput>(HasSubstr("Gather \"Gather4\": an index")));
  EXPECT_NO_THROW(run(-6));
}

TEST_P(GpuRuns, ATensorPastTheLimitsIsADeviceError) {
  const ScopedVariable limits("LAMINA_GPU_LIMITS", "least");
  m.output(m.node("Resize", {x, "", m.constant(make_tensor<float>({4}, {1, 1, 500, 500}))}));
  const Session session = m.load(options());
  EXPECT_THAT(
      [&] { session.run(m.feeds()); },
      ThrowsMessage<DeviceError>(HasSubstr("168000000 bytes, past the limit of 134217728")));
  EXPECT_TRUE(matches_reference(m, session, {{x, m.uniform({1, 1, 1, 1})}}));
}

TEST_P(GpuRuns, ASessionOutlivesALackOfMemory) {
  m.output(conv(x));
  const Executable& executable = counted();
  executable.run({&image, 1});
  const Tensor large = m.uniform({1, 4, 20, 20});
  device->is_full = true;
  EXPECT_THROW(executable.run({&large, 1}), DeviceError);
  device->is_full = false;
  EXPECT_TRUE(is_close(executable.run({&large, 1})[0], m.load().run({{x, large}})[0]));
}

TEST_P(GpuRuns, LongSumsAreNotCutShort) {
  // A thread that made more than 65,535 trips would be stopped by Mesa's drivers without a word.
  const std::string row = m.input(m.uniform({2, 400'000}, 0, 1));
  m.output(m.node("MatMul", {row, m.constant(m.uniform({400'000, 1}, 0, 1))}));
  m.output(m.node("Softmax", {row}));
  m.output(m.node("ReduceMean", {m.node("Expand", {x, m.integers({60'000, 4, 6, 7})})}));
  const Named<Tensor> wanted = m.load({.backend = "reference"}).run(m.feeds());
  for (const auto& [name, got] : m.load(options()).run(m.feeds())) {
    EXPECT_TRUE(is_close(got, wanted.at(name))) << name;
  }
}

TEST_P(GpuRuns, MoreOperandsThanAPhoneHasBuffersAreOneStep) {
  const ScopedVariable limits("LAMINA_GPU_LIMITS", "least");
  std::string y = conv(x);
  for (int count = 0; count < 6; ++count) {
    y = m.node(count % 2 == 0 ? "Add" : "Mul",
               {y, count == 3 ? m.constant(Shape{4, 1, 1}) : m.input(Shape{6, 7})});
  }
  m.output(y);
  EXPECT_THAT(fused_groups(m, options()), testing::SizeIs(1));
  EXPECT_TRUE(matches_reference(m, options()));
}

TEST_P(GpuRuns, MoreGroupsThanOneAxisOfAPhonesGridHolds) {
  const ScopedVariable limits("LAMINA_GPU_LIMITS", "least");
  m.output(m.node("Neg", {m.node("Expand", {m.input(Shape{4201, 1}), m.integers({4201, 4001})})}));
  EXPECT_TRUE(is_close(m.load(options()).run(m.feeds())[0], m.load().run(m.feeds())[0], 0));
}

INSTANTIATE_TEST_SUITE_P(Gpu, GpuRuns, testing::ValuesIn(gpu_targets({"f32"})), OnEachGpu::name_of);

}  // namespace
}  // namespace lamina::test
