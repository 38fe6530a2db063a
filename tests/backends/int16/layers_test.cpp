// The vector kernels against the plain loops, bit for bit.

#include <set>
#include <utility>

#include "api/backends.h"
#include "backends/int16/kernels/kernels.h"
#include "backends/int16/matrix.h"
#include "base/elements.h"
#include "onnx/reader.h"
#include "passes/clean_up.h"
#include "runtime/executable.h"
#include "support/allocations.h"
#include "support/checks.h"
#include "support/targets.h"

namespace lamina::test {
namespace {

using int16::Matrix;

class Int16 : public testing::TestWithParam<TestTarget> {
 protected:
  // Unless it is capped at AVX2, that instruction set uses VNNI where there is one.
  ScopedVariable isa_{"LAMINA_ISA", GetParam().isa};
};

INSTANTIATE_TEST_SUITE_P(All, Int16, testing::ValuesIn(integer_targets()),
                         testing::PrintToStringParamName());

/// Often at an end of the range.
int64_t extreme(TestModel& m, int64_t low, int64_t high) {
  return m.one_in(3) ? m.between(low, high) : m.pick({low, high});
}

void expect_exact_panel(TestModel& m, const int16::Kernels& kernels) {
  const int64_t rows = m.between(1, 13);
  const int64_t terms = m.pick<int64_t>({1, 2, 7, 64, 333});
  const int64_t reach = m.pick<int64_t>({3, 300, 32767});
  const int64_t stride = round_up(terms, Matrix::kPanel);
  std::vector<int32_t> biases(Matrix::kPanel);
  std::ranges::generate(biases, [&] { return extreme(m, INT32_MIN, INT32_MAX) >> m.pick({0, 8}); });
  const Matrix matrix(
      {Matrix::kPanel, terms},
      [&](int64_t, int64_t) { return static_cast<int16_t>(extreme(m, -reach, reach)); }, biases);
  std::vector<int16_t> x(rows * stride);
  for (int64_t row = 0; row < rows; ++row) {
    std::generate_n(&x[row * stride], terms, [&] { return extreme(m, -32768, 32767); });
  }
  std::vector<int32_t> want;
  int64_t clamps = 0;
  for (int64_t index = 0; index < rows * Matrix::kPanel; ++index) {
    const int64_t output = index % Matrix::kPanel;
    int64_t sum = biases[output];
    for (int64_t term = 0; term < terms; ++term) {
      sum += int64_t{matrix.weight(output, term)} * x[index / Matrix::kPanel * stride + term];
    }
    want.push_back(int16::clamp_to<int32_t>(sum, clamps));
  }
  std::vector<int32_t> got(want.size());
  EXPECT_EQ(
      kernels.multiply_panel(
          {x.data(), stride, rows, matrix.address(0, 0), matrix.biases(0), divide_up(terms, 2),
           matrix.safe_pairs(kernels.peak(x.data(), std::ssize(x))), got.data(), Matrix::kPanel}),
      clamps);
  EXPECT_EQ(got, want);
}

TEST_P(Int16, SumsAreExactAndClampedOnceAtFullRange) {
  const int16::Kernels capped = int16::make_kernels(cpu::choose_isa());
  const cpu::Isa isa = cpu::choose_isa();
  const ScopedVariable uncapped("LAMINA_ISA", "");
  TestModel m;
  for (int draw = 0; draw < 60; ++draw) {
    expect_exact_panel(m, draw % 2 == 0 ? capped : int16::make_kernels(isa));
  }
}

TEST_P(Int16, AnyPwlGivesTheBitsOfItsDefinition) {
  const int16::Kernels kernels = int16::make_kernels(cpu::choose_isa());
  TestModel m;
  for (const int64_t count : {1, 2, 3, 4, 5, 8, 9, 16, 17, 100, 128}) {
    const auto any_sum = [&] {
      return static_cast<int32_t>(m.between(INT32_MIN, INT32_MAX) >> m.between(0, 20));
    };
    std::set<int32_t> starts{INT32_MIN};
    while (std::ssize(starts) < count) {
      starts.insert(any_sum());
    }
    std::vector<int16::PwlSegment> segments;
    std::vector<int32_t> sums{INT32_MAX};
    for (const int32_t start : starts) {
      segments.push_back({start, static_cast<int16_t>(extreme(m, -32768, 32767) >> m.pick({0, 4})),
                          static_cast<int16_t>(extreme(m, -32768, 32767) >> m.pick({0, 9})),
                          m.pick({8, 16, 24, 32})});
      sums.insert(sums.end(),
                  {start, std::max(start, INT32_MIN + 1) - 1, start | 0x3FF, any_sum()});
    }
    const int16::Pwl pwl(segments);
    int64_t clamps = 0;
    std::vector<int16_t> want(sums.size());
    std::ranges::transform(sums, want.begin(), [&](int32_t sum) { return pwl(sum, clamps); });
    sums.resize(round_up(std::ssize(want), Matrix::kPanel), INT32_MAX);
    std::vector<int16_t> got(sums.size());
    EXPECT_EQ(kernels.apply_pwl(pwl.table(), sums.data(), got.data(), std::ssize(want)), clamps);
    got.resize(want.size());
    EXPECT_EQ(got, want) << count << " segments";
  }
}

/// Convolutions and pooling in any layout, then an affine layer, a product and a sum.
TestModel random_integer_model(unsigned seed) {
  TestModel m(seed);
  const int64_t rank = m.between(1, 2);
  const int64_t groups = m.pick<int64_t>({1, 1, 2, 35});
  const int64_t channels = groups == 35 ? 1 : m.between(1, 9);
  const int64_t outputs = groups == 35 ? 1 : m.pick<int64_t>({1, 7, 33, 130});
  Shape shape = m.sizes(rank, 5, 8);
  Shape filter = m.sizes(rank, 1, 3);
  shape.insert(shape.begin(), {m.between(1, 2), groups * channels});
  filter.insert(filter.begin(), {groups * outputs, channels});
  std::string x = m.node(
      "Conv", {m.input_in_any_layout(shape), m.constant(filter), m.constant(Shape{filter[0]})},
      {{"group", groups}, {"pads", m.sizes(2 * rank, 0, 2)}, {"strides", m.sizes(rank, 1, 2)}});
  x = m.node(m.pick({"Relu", "Tanh", "Abs"}), {x});
  x = m.node(m.pick({"MaxPool", "AveragePool"}), {x},
             {{"kernel_shape", Shape(rank, 2)}, {"pads", m.sizes(2 * rank, 0, 1)}});
  m.output(x);
  x = m.node("Flatten",
             {m.node("Concat", {x, m.node("Sigmoid", {x})}, {{"axis", m.between(1, 2)}})});
  const int64_t width = m.pick<int64_t>({1, 5, 260});
  x = m.node("MatMul", {m.node("Slice", {x, m.integers({1}), m.integers({50}), m.integers({1})}),
                        m.constant(Shape{std::min<int64_t>(m.shape_of(x)[1], 50) - 1, width})});
  m.output(m.node("Sub", {m.node("Mul", {x, m.input(Shape{width})}), x}));
  return m;
}

/// The inputs fill 16 bits, and much else saturates.
Options integer_options(const TestModel& m) {
  Options options{
      .backend = "int16", .threads = 2, .fallback = false, .warn = [](std::string_view) {}};
  for (const auto& [name, feed] : m.feeds()) {
    options.scales.inputs.add(name, 40000);
  }
  return options;
}

void expect_same_bits(const Tensor& got, const Tensor& want) {
  ASSERT_EQ(got.shape(), want.shape());
  EXPECT_EQ(to_doubles(got), to_doubles(want));
}

TEST_P(Int16, LayersGiveTheBitsOfThePlainLoops) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const TestModel m = random_integer_model(seed);
    const Named<Tensor> got = m.load(integer_options(m)).run(m.feeds());
    const ScopedVariable plain("LAMINA_INT16_KERNELS", "reference");
    for (const auto& [name, want] : m.load(integer_options(m)).run(m.feeds())) {
      expect_same_bits(got.at(name), want);
    }
  }
}

TEST(Int16Memory, BuffersOfTheirOwnGiveTheSameBits) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    const TestModel m = random_integer_model(seed);
    Model model = onnx::read_bytes(m.file());
    clean_up(model.graph, {});
    const Executable executable(model.graph, make_target(integer_options(m)));
    std::vector<Tensor> inputs;
    std::vector<void*> pointers;
    for (const auto& [name, feed] : m.feeds()) {
      pointers.push_back(inputs.emplace_back(feed.copy()).data());
    }
    Plan roomy = *executable.plans(inputs)[0];
    const int64_t compact_bytes = std::exchange(roomy.arena_bytes, 0);
    for (Buffer& buffer : roomy.buffers) {
      if (buffer.role == Buffer::Role::arena) {
        buffer.position =
            std::exchange(roomy.arena_bytes, roomy.arena_bytes + round_up(buffer.bytes, 64) + 64);
      }
    }
    EXPECT_LT(compact_bytes, roomy.arena_bytes);
    const std::vector<Tensor> want = executable.run(inputs);
    const std::array got{Tensor(DType::float32, want[0].shape()),
                         Tensor(DType::float32, want[1].shape())};
    Context().execute(roomy, pointers, std::array{got[0].data(), got[1].data()});
    expect_same_bits(got[0], want[0]);
    expect_same_bits(got[1], want[1]);
  }
}

TEST(Int16Memory, ARunnerAllocatesNothing) {
  const TestModel m = random_integer_model(1);
  const Feeds feeds = m.feeds();
  const Session calibration = m.load({.backend = "int16", .calibrate = true});
  calibration.run(feeds);
  Named<Shape> shapes;
  for (const auto& [name, feed] : feeds) {
    shapes.add(name, feed.shape());
  }
  const Scales scales = Scales::from_json(calibration.scales().to_json());
  Runner runner = m.load({.backend = "int16", .fallback = false, .scales = scales}).prepare(shapes);
  const int64_t before = allocations_so_far();
  runner.run(feeds);
  EXPECT_EQ(allocations_so_far(), before);
}

}  // namespace
}  // namespace lamina::test
