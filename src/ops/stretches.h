// Broadcasting for reference kernels, without writing the stretched inputs out. Planning runs these
// kernels for each new shape, on vectors of sizes and on masks.
#pragma once

#include <array>

#include "base/function_ref.h"
#include "ops/numbers.h"
#include "ops/operator.h"

namespace lamina {

/// Adjacent elements of a result, along which each input either moves on or stays.
struct Stretch {
  /// The element of an input that goes into the stretch's element i.
  int64_t at(std::size_t input, int64_t i) const { return offsets[input] + i * steps[input]; }

  int64_t first = 0;
  int64_t count = 1;
  std::array<int64_t, 3> offsets{};
  std::array<int64_t, 3> steps{};
};

/// For up to three inputs that broadcast into the shape, which is not empty.
void for_each_stretch(const Arguments& inputs, Sizes shape,
                      FunctionRef<void(const Stretch&)> visit);

/// A tensor's elements as double or int64_t. They are copied only if they have another type.
template <class Number>
class NumbersOf {
 public:
  explicit NumbersOf(const Tensor& tensor) : data_(static_cast<const Number*>(tensor.data())) {
    if (tensor.dtype() != dtype_of<Number>()) {
      converted_ = elements_of<Number>(tensor);
      data_ = converted_.data();
    }
  }
  NumbersOf(const NumbersOf&) = delete;
  NumbersOf& operator=(const NumbersOf&) = delete;

  Number operator[](int64_t index) const { return data_[index]; }

 private:
  const Number* data_;
  std::vector<Number> converted_;
};

/// output = formula(inputs[0], inputs[1]), with broadcasting.
template <class Number, class Formula>
void map_pairs(const Arguments& inputs, const Tensor& output, const Formula& formula) {
  using Result = std::invoke_result_t<Formula, Number, Number>;
  const NumbersOf<Number> a(inputs[0].value);
  const NumbersOf<Number> b(inputs[1].value);
  const bool in_place = output.dtype() == dtype_of<Result>();
  std::vector<Number> results(in_place ? 0 : output.size());
  auto* y = static_cast<Result*>(in_place ? output.data() : results.data());
  for_each_stretch(inputs, output.shape(), [&](Stretch stretch) {
    for (int64_t i = 0; i < stretch.count; ++i) {
      y[stretch.first + i] = formula(a[stretch.at(0, i)], b[stretch.at(1, i)]);
    }
  });
  if (!in_place) {
    store(results, output);
  }
}

}  // namespace lamina
