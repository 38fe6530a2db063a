#include "ops/reduce.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

using Kind = Reduce::Kind;

/// The kinds that are one pass of exact arithmetic. The others give the sum that they start from.
template <class Math, class Number>
Number fold(const Math& math, Kind kind, std::span<const Number> values) {
  Number result = kind == Kind::maximum   ? math.lowest()
                  : kind == Kind::minimum ? math.highest()
                  : kind == Kind::product ? 1
                                          : 0;
  for (const Number value : values) {
    switch (kind) {
      case Kind::maximum:
        result = math.maximum(result, value);
        break;
      case Kind::minimum:
        result = math.minimum(result, value);
        break;
      case Kind::product:
        result = math.multiply(result, value);
        break;
      case Kind::l1:
        result = math.add(result, math.absolute(value));
        break;
      case Kind::l2:
      case Kind::sum_square:
        result = math.add(result, math.multiply(value, value));
        break;
      default:
        result = math.add(result, value);
    }
  }
  return result;
}

double log_sum_exp(std::span<const double> values) {
  const double largest = fold(Reals(), Kind::maximum, values);
  if (!std::isfinite(largest)) {
    return largest;
  }
  double sum = 0;
  for (const double value : values) {
    sum += std::exp(value - largest);
  }
  return largest + std::log(sum);
}

double reduce(Reals reals, Kind kind, std::span<const double> values) {
  switch (kind) {
    case Kind::mean:
      return fold(reals, kind, values) / static_cast<double>(values.size());
    case Kind::l2:
      return std::sqrt(fold(reals, kind, values));
    case Kind::log_sum:
      return std::log(fold(reals, kind, values));
    case Kind::log_sum_exp:
      return log_sum_exp(values);
    default:
      return fold(reals, kind, values);
  }
}

int64_t reduce(const Integers& integers, Kind kind, std::span<const int64_t> values) {
  const int64_t result = fold(integers, kind, values);
  return kind == Kind::mean && !values.empty() ? integers.divide(result, std::ssize(values))
                                               : result;
}

/// Reduces equal runs of adjacent elements.
template <class Math>
void reduce_runs(const Math& math, Kind kind, const Tensor& runs, const Tensor& output) {
  using Number = typename Math::Number;
  const std::vector<Number> x = elements_of<Number>(runs);
  std::vector<Number> y(output.size());
  const std::size_t length = x.size() / y.size();
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = reduce(math, kind, std::span(x).subspan(i * length, length));
  }
  store(y, output);
}

template <Kind kKind>
OperatorPointer reduction(const Node& node) {
  Reduce op(node);
  op.kind = kKind;
  return make<Reduce>(op);
}

}  // namespace

Reduce::Reduce(const Node& node)
    : keep_axes(flag(node.attributes, "keepdims", true)),
      empty_means_none(flag(node.attributes, "noop_with_empty_axes")),
      spatial(node.type.starts_with("Global")) {}

std::vector<bool> Reduce::reduced_axes(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  if (spatial) {
    expect_least_rank(x, 2);
    std::vector<bool> reduced(x.shape.size(), true);
    reduced[0] = reduced[1] = false;
    return reduced;
  }
  const std::vector<int64_t> axes = inputs.has(1) ? integer_list(inputs[1]) : Shape();
  std::vector<bool> reduced(x.shape.size(), axes.empty() && !empty_means_none);
  for (const int64_t axis : axes) {
    reduced[resolve_axis(axis, x)] = true;
  }
  return reduced;
}

Need Reduce::need(std::size_t input) const {
  return data_then_parameters(input);
}

std::vector<TensorType> Reduce::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  if (kind != Kind::maximum && kind != Kind::minimum) {
    expect_number(x);
  }
  const std::vector<bool> reduced = reduced_axes(inputs);
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis] || keep_axes) {
      shape.push_back(reduced[axis] ? 1 : x.shape[axis]);
    }
  }
  return one_output(x.dtype, std::move(shape));
}

void Reduce::run(const Arguments& inputs, const Arguments& outputs) const {
  const Fact& x = inputs[0];
  const std::vector<bool> reduced = reduced_axes(inputs);
  std::vector<int64_t> order;
  for (const bool last : {false, true}) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (reduced[axis] == last) {
        order.push_back(axis);
      }
    }
  }
  const Tensor runs = permuted(x.value, order);
  const bool irrational = kind == Kind::l2 || kind == Kind::log_sum || kind == Kind::log_sum_exp;
  if (is_floating(x.dtype) || irrational) {
    reduce_runs(Reals(), kind, runs, outputs[0].value);
  } else {
    reduce_runs(Integers(x.dtype), kind, runs, outputs[0].value);
  }
}

double Reduce::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return static_cast<double>(inputs[0].size());
}

Family reduce_operators() {
  return {
      {"GlobalAveragePool", 1, 1, 1, reduction<Kind::mean>},
      {"GlobalMaxPool", 1, 1, 1, reduction<Kind::maximum>},
      {"ReduceL1", 1, 2, 1, reduction<Kind::l1>},
      {"ReduceL2", 1, 2, 1, reduction<Kind::l2>},
      {"ReduceLogSum", 1, 2, 1, reduction<Kind::log_sum>},
      {"ReduceLogSumExp", 1, 2, 1, reduction<Kind::log_sum_exp>},
      {"ReduceMax", 1, 2, 1, reduction<Kind::maximum>},
      {"ReduceMean", 1, 2, 1, reduction<Kind::mean>},
      {"ReduceMin", 1, 2, 1, reduction<Kind::minimum>},
      {"ReduceProd", 1, 2, 1, reduction<Kind::product>},
      {"ReduceSum", 1, 2, 1, reduction<Kind::sum>},
      {"ReduceSumSquare", 1, 2, 1, reduction<Kind::sum_square>},
  };
}

}  // namespace lamina
