// The shapes that a backend for phones must hold: sweeps of windows on small maps, and camera-sized
// maps with few windows.

#include <fmt/format.h>

#include <cmath>
#include <functional>

#include "backends/gpu/on_each_gpu.h"
#include "base/elements.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

struct MobileShape {
  std::string name;
  std::function<void(TestModel&)> draw;
  /// The reference would take minutes, so the cpu backend stands in for it.
  bool is_large = false;
};

using MobileShapes = std::vector<MobileShape>;

/// Uniform, with the deviation 30.
std::string loud_input(TestModel& m, const Shape& shape) {
  return m.input(m.uniform(shape, -52, 52));
}

/// Nothing, ReLU or PReLU.
std::string activated(TestModel& m, const std::string& value, int64_t kind, int64_t channels) {
  return kind % 3 == 0   ? value
         : kind % 3 == 1 ? m.node("Relu", {value})
                         : m.node("PRelu", {value, m.constant(Shape{channels, 1, 1})});
}

void add_mobile_convolution(TestModel& m, bool is_transposed, const Shape& shape, int64_t outputs,
                            int64_t kernel, int64_t pad, int64_t stride) {
  const float scale = 2 / (std::sqrt(static_cast<float>(shape[1])) * static_cast<float>(kernel));
  const Shape weight = is_transposed ? Shape{shape[1], outputs, kernel, kernel}
                                     : Shape{outputs, shape[1], kernel, kernel};
  const std::string conv = m.node(
      is_transposed ? "ConvTranspose" : "Conv",
      {m.input(shape), m.constant(m.uniform(weight, -scale, scale)), m.constant(Shape{outputs})},
      {{"pads", Shape(4, pad)}, {"strides", Shape(2, stride)}});
  m.output(activated(m, conv, kernel + pad + stride, outputs));
}

MobileShapes transfers() {
  MobileShapes shapes;
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32}) {
    for (const Shape& shape : {Shape{1, 1, 1, 1},
                               {1, 2, 3, 1},
                               {1, 3, 720, 1280},
                               {1, 4, 720, 1280},
                               {2, 13, 5, 7},
                               {1, 20, 90, 160},
                               {1, 512, 7, 7},
                               {50, 511, 1, 1}}) {
      const auto draw = [=](TestModel& m) {
        const Tensor feed(dtype, shape);
        store(to_doubles(m.uniform(shape, 0, 255)), feed);
        m.output(m.node("Concat", {m.input(feed)}, {{"axis", int64_t{0}}}));
      };
      shapes.push_back({fmt::format("{} {}", name_of(dtype), to_string(shape)), draw, true});
    }
  }
  return shapes;
}

/// Every pair of kernel and pad, of kernel and stride, and of pad and stride.
MobileShapes window_sweep() {
  MobileShapes shapes;
  const auto add = [&](bool is_transposed, int64_t kernel, int64_t pad, int64_t stride) {
    const auto draw = [=](TestModel& m) {
      // The least that leaves an output.
      const int64_t least = is_transposed
                                ? divide_up(std::max<int64_t>(2 * pad + 1 - kernel, 0), stride) + 1
                                : kernel - 2 * pad;
      const auto side = [&] {
        return std::max<int64_t>(least, 3) + m.between(0, is_transposed ? 2 : 9);
      };
      const Shape shape{1, m.between(1, 32), side(), side()};
      add_mobile_convolution(m, is_transposed, shape, m.between(1, 32), kernel, pad, stride);
    };
    shapes.push_back({fmt::format("{} kernel {} pad {} stride {}",
                                  is_transposed ? "ConvTranspose" : "Conv", kernel, pad, stride),
                      draw});
  };
  for (const bool is_transposed : {false, true}) {
    for (int64_t stride = 1; stride <= 8; ++stride) {
      for (int64_t kernel = 1; kernel < 9; ++kernel) {
        add(is_transposed, kernel, stride % kernel, stride);
      }
      for (int64_t pad = 0; pad < 9; ++pad) {
        add(is_transposed, 9, pad, stride);
      }
    }
  }
  return shapes;
}

MobileShapes large_convolutions() {
  MobileShapes shapes;
  for (int64_t kernel = 3; kernel <= 6; ++kernel) {
    const int64_t stride = kernel - 1;
    const auto forward = [=](TestModel& m) {
      add_mobile_convolution(m, false, {1, 16, 723, 1285}, 16, kernel, kernel / 2, stride);
    };
    const auto transposed = [=](TestModel& m) {
      add_mobile_convolution(m, true, {1, 16, 723 / stride, 1285 / stride}, 16, kernel, 1, stride);
    };
    shapes.push_back({fmt::format("large Conv {}", kernel), forward, true});
    shapes.push_back({fmt::format("large ConvTranspose {}", kernel), transposed, true});
  }
  return shapes;
}

MobileShapes pools() {
  MobileShapes shapes;
  for (const char* type : {"MaxPool", "AveragePool"}) {
    for (const int64_t kernel : {3, 5}) {
      for (const int64_t pad : {0, 1, 2}) {
        for (const int64_t stride : {1, 2}) {
          const auto draw = [=](TestModel& m) {
            // All are negative, so a padding of zeros would win.
            const Tensor feed = m.uniform({m.between(1, 3), m.between(1, 32), 11, 14}, -9, -1);
            m.output(m.node(type, {m.input(feed)},
                            {{"kernel_shape", Shape(2, kernel)},
                             {"pads", Shape(4, pad)},
                             {"strides", Shape(2, stride)}}));
          };
          shapes.push_back(
              {fmt::format("{} {} pad {} stride {}", type, kernel, pad, stride), draw});
        }
      }
    }
  }
  return shapes;
}

MobileShapes activations() {
  MobileShapes shapes;
  for (const Shape& shape : {Shape{50, 3, 1, 1}, {2, 13, 5, 7}, {1, 16, 360, 640}}) {
    const auto add = [&](const std::string& type, const std::function<Names(TestModel&)>& rest) {
      const auto draw = [=](TestModel& m) {
        Names inputs = rest(m);
        inputs.insert(inputs.begin(), loud_input(m, shape));
        m.output(m.node(type, inputs));
      };
      shapes.push_back({type + to_string(shape), draw, shape[3] > 100});
    };
    for (const char* type : {"Relu", "Sigmoid", "Tanh"}) {
      add(type, [](TestModel& /*m*/) { return Names(); });
    }
    add("PRelu", [](TestModel& m) { return Names{m.constant(Shape{1})}; });
    add("PRelu", [=](TestModel& m) { return Names{m.constant(Shape{shape[1], 1, 1})}; });
    add("Add", [=](TestModel& m) { return Names{loud_input(m, shape)}; });
    add("Mul", [](TestModel& m) { return Names{m.scalar(-2.5F)}; });
  }
  return shapes;
}

MobileShapes normalizations() {
  MobileShapes shapes;
  for (const int64_t classes : {100, 999, 10'000}) {
    const auto draw = [=](TestModel& m) {
      m.output(m.node("Softmax", {loud_input(m, {m.between(1, 50), classes})}));
    };
    shapes.push_back({fmt::format("Softmax of {}", classes), draw});
  }
  for (const Shape& shape : {Shape{3, 5, 2, 3}, {1, 13, 50, 70}, {1, 16, 360, 640}}) {
    for (const int64_t kind : {0, 2}) {
      const auto draw = [=](TestModel& m) {
        const Shape each{shape[1]};
        const Names inputs{loud_input(m, shape), m.constant(each), m.constant(each)};
        m.output(activated(m, m.node("InstanceNormalization", inputs), kind, shape[1]));
      };
      shapes.push_back({"InstanceNormalization" + to_string(shape), draw, shape[3] > 100});
    }
  }
  return shapes;
}

MobileShapes movements() {
  MobileShapes shapes;
  for (const Shape& channels : {Shape{1, 1}, {4, 8}, {3, 5, 2}, {1, 2, 1, 7}, {13, 20, 4, 6}}) {
    const auto draw = [=](TestModel& m) {
      Names parts;
      for (const int64_t count : channels) {
        parts.push_back(
            m.node("MaxPool", {m.input(Shape{2, count, 5, 6})}, {{"kernel_shape", Shape{1, 1}}}));
      }
      m.output(m.node("Concat", parts, {{"axis", int64_t{1}}}));
    };
    shapes.push_back({"Concat" + to_string(channels), draw});
  }
  const auto add_resize = [&](const Shape& shape, float scale) {
    const auto draw = [=](TestModel& m) {
      const std::string scales = m.constant(make_tensor<float>({4}, {1, 1, scale, scale}));
      m.output(m.node("Resize", {m.input(shape), "", scales}));
    };
    shapes.push_back(
        {fmt::format("Resize{} by {}", to_string(shape), scale), draw, shape[3] > 100});
  };
  for (const float scale : {1.F, 2.F, 3.F, 4.F}) {
    add_resize({2, 5, 7, 9}, scale);
  }
  add_resize({1, 4, 720, 1280}, 3);
  for (const int64_t pad : {2, 10}) {
    const auto draw = [=](TestModel& m) {
      m.output(m.node("Pad",
                      {m.input(Shape{2, 7, 11, 40}), m.integers({0, 0, pad, pad, 0, 0, pad, pad})},
                      {{"mode", std::string("reflect")}}));
    };
    shapes.push_back({fmt::format("reflect Pad {}", pad), draw});
  }
  for (const int64_t batch : {1, 2, 17, 50}) {
    const auto draw = [=](TestModel& m) {
      add_mobile_convolution(m, batch == 17, {batch, 6, 5, 4}, 14, 3, 1, 1);
    };
    shapes.push_back({fmt::format("a batch of {}", batch), draw});
  }
  return shapes;
}

class Mobile : public OnEachGpu {
 protected:
  static void check(const MobileShapes& shapes, size_t stride) {
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (!is_sampled(GetParam(), index, stride)) {
        continue;
      }
      const auto& [name, draw, is_large] = shapes[index];
      const ScopedVariable limits("LAMINA_GPU_LIMITS", "least");
      TestModel model(index);
      if (!is_large) {
        model.copy_at_edges();
      }
      draw(model);
      if (is_large) {
        EXPECT_TRUE(is_close(model.load(options()).run(model.feeds())[0],
                             model.load().run(model.feeds())[0], GetParam().tolerance()))
            << name;
      } else {
        EXPECT_TRUE(matches_reference(model, options())) << name;
      }
    }
  }
};

TEST_P(Mobile, Transfers) {
  check(transfers(), 12);
}

TEST_P(Mobile, Windows) {
  check(window_sweep(), 71);
}

TEST_P(Mobile, LargeConvolutions) {
  MobileShapes shapes = large_convolutions();
  // Only the one with the least work is in the usual tests, on one target.
  shapes.erase(shapes.begin(), takes_whole_gpu_grids() ? shapes.begin() : shapes.end() - 2);
  check(shapes, 12);
}

TEST_P(Mobile, Pools) {
  check(pools(), 12);
}

TEST_P(Mobile, Activations) {
  check(activations(), 11);
}

TEST_P(Mobile, Normalizations) {
  check(normalizations(), 6);
}

TEST_P(Mobile, Movements) {
  check(movements(), 8);
}

TEST_P(Mobile, NoOutputChannelsGiveAnEmptyTensor) {
  for (const bool is_transposed : {false, true}) {
    TestModel model;
    add_mobile_convolution(model, is_transposed, {1, 3, 5, 5}, 0, 3, 1, 2);
    const Shape shape = is_transposed ? Shape{1, 0, 9, 9} : Shape{1, 0, 3, 3};
    EXPECT_EQ(model.load(options()).run(model.feeds())[0].shape(), shape);
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, Mobile, testing::ValuesIn(gpu_targets()), OnEachGpu::name_of);

}  // namespace
}  // namespace lamina::test
