#include "ops/random.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <optional>
#include <random>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/image.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// The layers of Marsaglia and Tsang's ziggurat: 256 strips of equal area that cover the right half
/// of a normal density. Strip i is `edge[i]` wide, and lies under the curve up to `edge[i + 1]`.
struct Ziggurat {
  static constexpr int kLayers = 256;
  /// Where the tail begins, and the area of a strip, for which the last one ends at the peak.
  static constexpr double kTail = 3.6541528853610088;
  static constexpr double kArea = 0.00492867323399;

  static double density(double x) { return std::exp(-x * x / 2); }

  Ziggurat() {
    edge[0] = kArea / density(kTail);
    edge[1] = kTail;
    for (int i = 2; i < kLayers; ++i) {
      edge[i] = std::sqrt(-2 * std::log(kArea / edge[i - 1] + density(edge[i - 1])));
    }
    std::ranges::transform(edge, height.begin(), density);
  }

  std::array<double, kLayers + 1> edge = {};
  std::array<double, kLayers + 1> height = {};
};

/// SplitMix64: each word is a hash of a key and a counter.
class RandomWords {
 public:
  explicit RandomWords(std::uint64_t key) : counter_(key) {}

  /// A key that follows from a key and a number, and is unrelated to those of other numbers.
  static std::uint64_t derive(std::uint64_t key, std::uint64_t number) {
    return RandomWords(RandomWords(key).next() ^ number).next();
  }

  /// In [0, 1), with this many bits.
  double uniform(int bits = 53) {
    const std::uint64_t mask = ~std::uint64_t{0} << (53 - bits);
    return static_cast<double>(static_cast<int64_t>(next() >> 11 & mask)) * 0x1p-53;
  }

  /// All but one draw in 70 ends at the first test.
  double normal(const Ziggurat& layers) {
    while (true) {
      const std::uint64_t word = next();
      const std::size_t i = word % Ziggurat::kLayers;
      const double x =
          static_cast<double>(static_cast<int64_t>(word) >> 11) * 0x1p-52 * layers.edge[i];
      if (std::abs(x) < layers.edge[i + 1]) [[likely]] {
        return x;
      }
      if (i == 0) {
        return std::copysign(normal_tail(), x);
      }
      const double height = layers.height[i + 1] - layers.height[i];
      if (layers.height[i] + uniform() * height < Ziggurat::density(x)) {
        return x;
      }
    }
  }

 private:
  std::uint64_t next() {
    std::uint64_t word = counter_ += 0x9E3779B97F4A7C15;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
  }

  double normal_tail() {
    while (true) {
      const double x = -std::log(1 - uniform()) / Ziggurat::kTail;
      if (-2 * std::log(1 - uniform()) > x * x) {
        return Ziggurat::kTail + x;
      }
    }
  }

  std::uint64_t counter_;
};

/// Its only state is a count of its runs, so concurrent runs each draw their own numbers.
class RandomOperator : public Operator {
 public:
  explicit RandomOperator(const Node& node) : seeded_(node.attributes.has("seed")) {
    if (seeded_) {
      key_ = std::bit_cast<std::uint32_t>(node.attributes.get<float>("seed"));
    } else {
      std::random_device device;
      key_ = std::uint64_t{device()} << 32;
      key_ |= device();
    }
  }

  /// An operator for the same node that starts a series of its own.
  virtual OperatorPointer seeded(const Node& node, std::uint64_t seed) const = 0;

  bool is_random() const final { return true; }

 protected:
  template <class T>
  static OperatorPointer make_seeded(const Node& node, std::uint64_t seed) {
    auto op = std::make_unique<T>(node);
    op->key_ = RandomWords::derive(seed, op->seeded_ ? op->key_ : 0);
    op->seeded_ = true;
    return share(std::move(op));
  }

  RandomWords start_run() const {
    const std::uint64_t key = RandomWords::derive(key_, runs_.fetch_add(1));
    // Without a seed, the clock keeps forked workers from all drawing the same numbers.
    const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
    return RandomWords(seeded_ ? key : RandomWords::derive(key, now));
  }

 private:
  bool seeded_;
  std::uint64_t key_ = 0;
  mutable std::atomic<std::uint64_t> runs_ = 0;
};

/// RandomNormal and RandomUniform, and their Like forms, which take the shape of an input.
class RandomReals final : public RandomOperator {
 public:
  explicit RandomReals(const Node& node)
      : RandomOperator(node),
        normal_(node.type.starts_with("RandomNormal")),
        dtype_(element_type(node.attributes, "dtype", DType::undefined)),
        start_(node.attributes.get<float>(normal_ ? "mean" : "low", 0)),
        spread_(node.attributes.get<float>(normal_ ? "scale" : "high", 1) -
                (normal_ ? 0 : start_)) {
    if (!node.type.ends_with("Like")) {
      shape_ = node.attributes.get<Shape>("shape");
      for (const int64_t size : *shape_) {
        within("shape", size, 0, kMaxElements);
      }
    }
  }

  OperatorPointer seeded(const Node& node, std::uint64_t seed) const override {
    return make_seeded<RandomReals>(node, seed);
  }

  Need need(std::size_t /*input*/) const override { return Need::shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const DType implied = shape_ ? DType::float32 : inputs[0].dtype;
    const DType dtype = dtype_ == DType::undefined ? implied : dtype_;
    if (!is_floating(dtype)) {
      fail<InvalidModel>("it draws floating-point numbers, not {}", name_of(dtype));
    }
    return one_output(dtype, shape_ ? *shape_ : inputs[0].shape);
  }

  void run(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    const Tensor& y = outputs[0].value;
    if (y.dtype() == DType::float32) {
      draw(std::span(y.data<float>(), y.size()), y.dtype());
      return;
    }
    std::vector<double> values(y.size());
    draw(std::span(values), y.dtype());
    store(values, y);
  }

 private:
  template <class T>
  void draw(std::span<T> values, DType dtype) const {
    RandomWords words = start_run();
    if (normal_) {
      static const Ziggurat layers;
      for (T& value : values) {
        value = start_ + spread_ * words.normal(layers);
      }
      return;
    }
    // With no more bits than the type holds, a draw from [0, 1) never rounds up to 1.
    const int bits = dtype == DType::float64   ? 53
                     : dtype == DType::float32 ? 24
                     : dtype == DType::float16 ? 11
                                               : 8;
    for (T& value : values) {
      value = start_ + spread_ * words.uniform(bits);
    }
  }

  bool normal_;
  DType dtype_;
  double start_;
  double spread_;
  std::optional<Shape> shape_;
};

/// Its input is the probability of a one.
class Bernoulli final : public RandomOperator {
 public:
  explicit Bernoulli(const Node& node)
      : RandomOperator(node), dtype_(element_type(node.attributes, "dtype", DType::undefined)) {}

  OperatorPointer seeded(const Node& node, std::uint64_t seed) const override {
    return make_seeded<Bernoulli>(node, seed);
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    return one_output(dtype_ == DType::undefined ? inputs[0].dtype : dtype_, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    RandomWords words = start_run();
    std::vector<double> values = to_doubles(inputs[0].value);
    for (double& value : values) {
      if (!(value >= 0 && value <= 1)) {
        fail<InvalidInput>("the probabilities in \"{}\" must be from 0 to 1, but one is {}",
                           inputs[0].name, value);
      }
      value = words.uniform() < value ? 1 : 0;
    }
    store(values, outputs[0].value);
  }

 private:
  DType dtype_;
};

/// Its input is [batch, classes], the logarithms of probabilities that need not sum to one.
class Multinomial final : public RandomOperator {
 public:
  explicit Multinomial(const Node& node)
      : RandomOperator(node),
        dtype_(element_type(node.attributes, "dtype", DType::int32)),
        samples_(within("sample_size", node.attributes.get<int64_t>("sample_size", 1), 0,
                        kMaxElements)) {
    if (dtype_ != DType::int32 && dtype_ != DType::int64) {
      fail<InvalidModel>("it draws int32 or int64, not {}", name_of(dtype_));
    }
  }

  OperatorPointer seeded(const Node& node, std::uint64_t seed) const override {
    return make_seeded<Multinomial>(node, seed);
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    expect_rank(inputs[0], 2);
    return one_output(dtype_, {inputs[0].shape[0], samples_});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    RandomWords words = start_run();
    const int64_t classes = inputs[0].shape[1];
    std::vector<double> x = to_doubles(inputs[0].value);
    std::vector<int64_t> y(outputs[0].size());
    for (int64_t row = 0; row < inputs[0].shape[0]; ++row) {
      const std::span bounds(x.data() + row * classes, classes);
      double largest = -kInfinity;
      for (const double value : bounds) {
        largest = Reals::maximum(largest, value);
      }
      if (!std::isfinite(largest)) {
        fail<InvalidInput>("row {} of {} gives no probabilities, since its maximum is {}", row,
                           inputs[0].label(), largest);
      }
      double sum = 0;
      for (double& value : bounds) {
        sum += std::exp(value - largest);
        value = sum;
      }
      for (int64_t& drawn : std::span(y).subspan(row * samples_, samples_)) {
        // The target is above zero and at most the sum, so a class of no probability never wins.
        drawn = std::ranges::lower_bound(bounds, (1 - words.uniform()) * sum) - bounds.begin();
      }
    }
    store(y, outputs[0].value);
  }

 private:
  DType dtype_;
  int64_t samples_;
};

}  // namespace

void seed_random_operators(Graph& graph, std::uint64_t seed) {
  for (Node& node : graph.nodes) {
    if (dynamic_cast<const ImageToTensor*>(node.op.get()) != nullptr) {
      // In an attribute, so that a reduced file has the same noise.
      const auto own = static_cast<std::uint64_t>(node.attributes.get<int64_t>("seed", 0));
      node.attributes.set("seed", static_cast<int64_t>(RandomWords::derive(seed, own)));
      node.op = make<ImageToTensor>(node);
    }
    const auto* op = dynamic_cast<const RandomOperator*>(node.op.get());
    if (op == nullptr) {
      continue;
    }
    // A node is told by what it is in the file, which does not change as other nodes are dropped.
    std::uint64_t key = seed;
    for (const int origin : node.origins) {
      key = RandomWords::derive(key, origin);
    }
    for (const char letter : graph.name(node.outputs[0])) {
      key = RandomWords::derive(key, static_cast<unsigned char>(letter));
    }
    node.op = op->seeded(node, key);
  }
}

Tensor normal_table(std::uint64_t seed, int64_t size, double deviation) {
  static const Ziggurat layers;
  RandomWords words(RandomWords::derive(seed, 0));
  Tensor table(DType::float32, {size});
  for (float& value : std::span(table.data<float>(), size)) {
    value = static_cast<float>(deviation * words.normal(layers));
  }
  return table;
}

Family random_operators() {
  return {
      {"Bernoulli", 1, 1, 1, factory<Bernoulli>},
      {"Multinomial", 1, 1, 1, factory<Multinomial>},
      {"RandomNormal", 0, 0, 1, factory<RandomReals>},
      {"RandomNormalLike", 1, 1, 1, factory<RandomReals>},
      {"RandomUniform", 0, 0, 1, factory<RandomReals>},
      {"RandomUniformLike", 1, 1, 1, factory<RandomReals>},
  };
}

}  // namespace lamina
