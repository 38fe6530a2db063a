// Det and GroupedMatMul.
#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

class Det final : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_floating(x);
    expect_least_rank(x, 2);
    if (x.shape[x.rank() - 2] != x.shape.back()) {
      fail<InvalidInput>("{} must hold square matrices", x.label());
    }
    return one_output(x.dtype, Shape(x.shape.begin(), x.shape.end() - 2));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t n = inputs[0].shape.back();
    std::vector<double> x = to_doubles(inputs[0].value);
    std::vector<double> y(outputs[0].size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const std::span matrix(x.data() + i * n * n, n * n);
      const bool has_nan = std::ranges::any_of(matrix, [](double v) { return std::isnan(v); });
      y[i] = has_nan ? std::numeric_limits<double>::quiet_NaN() : eliminate(matrix.data(), n);
    }
    store(y, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return 2.0 / 3 * static_cast<double>(inputs[0].size()) *
           static_cast<double>(inputs[0].shape.back());
  }

 private:
  /// Gaussian elimination with partial pivoting. The product's exponent is kept apart, since the
  /// pivots so far may leave the range of a double though all together do not.
  static double eliminate(double* a, int64_t n) {
    double product = 1;
    int exponent = 0;
    for (int64_t k = 0; k < n; ++k) {
      note_work(n * n);
      int64_t pivot = k;
      for (int64_t row = k + 1; row < n; ++row) {
        pivot = std::abs(a[row * n + k]) > std::abs(a[pivot * n + k]) ? row : pivot;
      }
      if (a[pivot * n + k] == 0) {
        return 0;
      }
      if (pivot != k) {
        std::swap_ranges(a + k * n, a + (k + 1) * n, a + pivot * n);
        product = -product;
      }
      int gained = 0;
      product = std::frexp(product * a[k * n + k], &gained);
      exponent += std::isfinite(product) ? gained : 0;
      for (int64_t row = k + 1; row < n; ++row) {
        const double factor = a[row * n + k] / a[k * n + k];
        for (int64_t column = k + 1; column < n; ++column) {
          a[row * n + column] -= factor * a[k * n + column];
        }
      }
    }
    return std::ldexp(product, exponent);
  }
};

/// A mixture of experts. Inputs: rows [M, K], weights [G, K, N] or transposed [G, N, K], the groups
/// that each row selects [M, S], bias [G, N] (optional). The result is [M, S, N].
class GroupedMatMul final : public Operator {
 public:
  explicit GroupedMatMul(const Node& node) : transposed_(flag(node.attributes, "transB")) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const Fact& weights = inputs[1];
    expect_floating(x);
    expect_same_type(x, weights);
    expect_indices(inputs[2]);
    expect_rank(weights, 3);
    expect_rank(inputs[2], 2);
    const int64_t columns = weights.shape[transposed_ ? 1 : 2];
    expect_exact_shape(x, {inputs[2].shape[0], weights.shape[transposed_ ? 2 : 1]});
    if (inputs.has(3)) {
      expect_same_type(x, inputs[3]);
      expect_exact_shape(inputs[3], {weights.shape[0], columns});
    }
    return one_output(x.dtype, {x.shape[0], inputs[2].shape[1], columns});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t depth = inputs[0].shape[1];
    const int64_t selections = outputs[0].shape[1];
    const int64_t columns = outputs[0].shape[2];
    const std::vector<double> x = to_doubles(inputs[0].value);
    const std::vector<int64_t> groups = to_integers(inputs[2].value);
    std::vector<std::vector<int64_t>> users(inputs[1].shape[0]);
    for (int64_t i = 0; i < std::ssize(groups); ++i) {
      if (groups[i] < 0 || groups[i] >= std::ssize(users)) {
        fail<InvalidInput>("the group {} is outside {}", groups[i], inputs[1].label());
      }
      users[groups[i]].push_back(i);
    }

    std::vector<double> y(outputs[0].size());
    // Most groups go unused when there are few rows, so each is converted only if it is selected.
    for (int64_t group = 0; group < std::ssize(users); ++group) {
      if (users[group].empty()) {
        continue;
      }
      const std::vector<double> weights = part_of(inputs[1], group, depth * columns);
      const std::vector<double> bias =
          inputs.has(3) ? part_of(inputs[3], group, columns) : std::vector<double>(columns);
      for (const int64_t user : users[group]) {
        const double* row = x.data() + user / selections * depth;
        for (int64_t n = 0; n < columns; ++n) {
          note_work(depth);
          double sum = bias[n];
          for (int64_t k = 0; k < depth; ++k) {
            sum += row[k] * weights[transposed_ ? n * depth + k : k * columns + n];
          }
          y[user * columns + n] = sum;
        }
      }
    }
    store(y, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& outputs) const override {
    return 2 * static_cast<double>(outputs[0].size()) * static_cast<double>(inputs[0].shape[1]);
  }

 private:
  static std::vector<double> part_of(const Fact& fact, int64_t index, int64_t size) {
    return to_doubles(borrow(fact.dtype, {size}, address_of(fact.value, index * size)));
  }

  bool transposed_;
};

}  // namespace

Family linear_algebra_operators() {
  return {
      {"Det", 1, 1, 1, factory<Det>},
      {"GroupedMatMul", 3, 4, 1, factory<GroupedMatMul>},
  };
}

}  // namespace lamina
