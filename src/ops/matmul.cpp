#include "ops/matmul.h"

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

struct Dimensions {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// y += a b, where all three are dense.
template <class Math, class Number>
void add_product(const Dimensions& size, const Number* a, const Number* b, Number* y) {
  for (int64_t i = 0; i < size.rows; ++i) {
    for (int64_t k = 0; k < size.depth; ++k) {
      note_work(size.columns);
      const Number factor = a[i * size.depth + k];
      for (int64_t j = 0; j < size.columns; ++j) {
        Number& sum = y[i * size.columns + j];
        sum = Math::add(sum, Math::multiply(factor, b[k * size.columns + j]));
      }
    }
  }
}

/// The axes before those of the matrix.
Sizes batch_of(const Fact& fact) {
  return Sizes(fact.shape).first(fact.rank() < 2 ? 0 : fact.rank() - 2);
}

Dimensions matmul_dimensions(const Fact& a, const Fact& b) {
  return {.rows = a.rank() == 1 ? 1 : a.shape[a.rank() - 2],
          .depth = a.shape.back(),
          .columns = b.rank() == 1 ? 1 : b.shape.back()};
}

void expect_depth(const Fact& a, int64_t columns, const Fact& b, int64_t rows) {
  if (columns != rows) {
    fail<InvalidInput>("{} has {} columns to multiply but {} has {} rows", a.label(), columns,
                       b.label(), rows);
  }
}

template <class Math>
void run_gemm(const Gemm& gemm, const Arguments& inputs, const Tensor& output) {
  using Number = typename Math::Number;
  const auto matrix = [](const Fact& fact, bool transpose) {
    return elements_of<Number>(transpose ? permuted(fact.value, Shape{1, 0}) : fact.value);
  };
  const std::vector<Number> a = matrix(inputs[0], gemm.transpose_a);
  const std::vector<Number> b = matrix(inputs[1], gemm.transpose_b);
  const int64_t depth = inputs[0].shape[gemm.transpose_a ? 0 : 1];
  std::vector<Number> y(output.size());
  add_product<Math>({output.shape()[0], depth, output.shape()[1]}, a.data(), b.data(), y.data());

  const std::vector<Number> c =
      inputs.has(2) && gemm.beta != 0
          ? elements_of<Number>(stretched(inputs[2].value, output.shape()))
          : std::vector<Number>(y.size());
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = Math::add(Math::multiply(static_cast<Number>(gemm.alpha), y[i]),
                     Math::multiply(static_cast<Number>(gemm.beta), c[i]));
  }
  store(y, output);
}

bool is_small_integer(float value) {
  return std::abs(value) < 0x1p31F && value == std::floor(value);
}

}  // namespace

std::vector<TensorType> MatMul::infer(const Arguments& inputs) const {
  const Fact& a = inputs[0];
  const Fact& b = inputs[1];
  expect_number(a);
  expect_same_type(a, b);
  expect_least_rank(a, 1);
  expect_least_rank(b, 1);
  const Dimensions size = matmul_dimensions(a, b);
  expect_depth(a, size.depth, b, b.shape[batch_of(b).size()]);
  std::optional<Shape> shape = broadcast(batch_of(a), batch_of(b));
  if (!shape) {
    fail<InvalidInput>("the leading axes of {} and {} do not broadcast", a.label(), b.label());
  }
  if (a.rank() > 1) {
    shape->push_back(size.rows);
  }
  if (b.rank() > 1) {
    shape->push_back(size.columns);
  }
  return one_output(a.dtype, std::move(*shape));
}

void MatMul::run(const Arguments& inputs, const Arguments& outputs) const {
  const Dimensions size = matmul_dimensions(inputs[0], inputs[1]);
  const Sizes a_batch = batch_of(inputs[0]);
  const Sizes b_batch = batch_of(inputs[1]);
  const Shape batch = *broadcast(a_batch, b_batch);
  const Strides a_strides = broadcast_strides(a_batch, dense_strides(inputs[0].shape), batch);
  const Strides b_strides = broadcast_strides(b_batch, dense_strides(inputs[1].shape), batch);

  with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math&) {
    using Number = typename Math::Number;
    const std::vector<Number> a = elements_of<Number>(inputs[0].value);
    const std::vector<Number> b = elements_of<Number>(inputs[1].value);
    std::vector<Number> y(outputs[0].size());
    Shape index(batch.size());
    Number* matrix = y.data();
    do {
      add_product<Math>(size, a.data() + offset_of(index, a_strides),
                        b.data() + offset_of(index, b_strides), matrix);
      matrix += size.rows * size.columns;
    } while (next_index(index, batch));
    store(y, outputs[0].value);
  });
}

double MatMul::flops(const Arguments& inputs, const Arguments& outputs) const {
  return 2 * static_cast<double>(outputs[0].size()) * static_cast<double>(inputs[0].shape.back());
}

Gemm::Gemm(const Node& node)
    : alpha(node.attributes.get<float>("alpha", 1)),
      beta(node.attributes.get<float>("beta", 1)),
      transpose_a(flag(node.attributes, "transA")),
      transpose_b(flag(node.attributes, "transB")) {}

std::vector<TensorType> Gemm::infer(const Arguments& inputs) const {
  const Fact& a = inputs[0];
  const Fact& b = inputs[1];
  expect_number(a);
  expect_same_types(inputs);
  expect_least_rank(a, 1);
  expect_rank(b, 2);
  if (a.rank() != 2) {
    fail<Unsupported>("{} is not a matrix; use MatMul for other ranks", a.label());
  }
  expect_depth(a, a.shape[transpose_a ? 0 : 1], b, b.shape[transpose_b ? 1 : 0]);
  const Shape shape = {a.shape[transpose_a ? 1 : 0], b.shape[transpose_b ? 0 : 1]};
  if (inputs.has(2)) {
    expect_broadcasts_into(inputs[2], shape);
  }
  return one_output(a.dtype, shape);
}

void Gemm::run(const Arguments& inputs, const Arguments& outputs) const {
  if (!is_floating(inputs[0].dtype) && is_small_integer(alpha) && is_small_integer(beta)) {
    run_gemm<Integers>(*this, inputs, outputs[0].value);
  } else {
    run_gemm<Reals>(*this, inputs, outputs[0].value);
  }
}

double Gemm::flops(const Arguments& inputs, const Arguments& outputs) const {
  const int64_t depth = inputs[0].shape[transpose_a ? 0 : 1];
  return 2 * static_cast<double>(outputs[0].size()) * static_cast<double>(depth);
}

Family matmul_operators() {
  return {
      {"Gemm", 2, 3, 1, factory<Gemm>},
      {"MatMul", 2, 2, 1, factory<MatMul>},
  };
}

}  // namespace lamina
