// The parts that quantised test models are made of.
#pragma once

#include "base/elements.h"
#include "base/shape.h"
#include "support/test_model.h"

namespace lamina::test {

inline DType any_byte(TestModel& m) {
  return m.pick({DType::uint8, DType::int8});
}

/// Over the whole range of a type of up to 16 bits.
inline Tensor random_integers(TestModel& m, DType dtype, const Shape& shape) {
  std::vector<int64_t> values(element_count(shape));
  for (int64_t& value : values) {
    value = m.between(-32768, 32767);
  }
  Tensor tensor(dtype, shape);
  store(values, tensor);
  return tensor;
}

inline Tensor filled(DType dtype, const Shape& shape, double value) {
  Tensor tensor(dtype, shape);
  store(std::vector<double>(element_count(shape), value), tensor);
  return tensor;
}

/// Half of the time those of symmetric weights, which have kernels of their own.
inline Tensor weight_zeros(TestModel& m, DType dtype, const Shape& shape) {
  return m.one_in(2) ? filled(dtype, shape, dtype == DType::uint8 ? 128 : 0)
                     : random_integers(m, dtype, shape);
}

/// One scale, with a zero point near the middle of either type of byte.
struct Quantizer {
  Quantizer(TestModel& m, float step) : scale(m.scalar(step)) {
    const DType dtype = any_byte(m);
    const int64_t middle = dtype == DType::uint8 ? 128 : 0;
    zero = m.constant(filled(dtype, {}, static_cast<double>(middle + m.between(-40, 40))));
  }

  std::string quantize(TestModel& m, const std::string& x) const {
    return m.node("QuantizeLinear", {x, scale, zero});
  }
  std::string round_trip(TestModel& m, const std::string& x) const {
    return m.node("DequantizeLinear", {quantize(m, x), scale, zero});
  }

  std::string scale;
  std::string zero;
};

/// Stored as bytes, or as the floats that training left. The scales are `step` or twice that.
inline std::string dequantized_weight(TestModel& m, const Shape& shape, const Shape& each,
                                      int64_t axis, float step) {
  std::vector<float> steps(element_count(each), step);
  steps.back() *= m.pick({1.F, 2.F});
  const DType dtype = any_byte(m);
  const std::string scale = m.constant(make_tensor(each, steps));
  const std::string zero = m.constant(weight_zeros(m, dtype, each));
  const std::string bytes =
      m.one_in(3) ? m.node("QuantizeLinear", {m.constant(shape), scale, zero}, {{"axis", axis}})
                  : m.constant(random_integers(m, dtype, shape));
  return m.node("DequantizeLinear", {bytes, scale, zero}, {{"axis", axis}});
}

inline std::string dequantized_bias(TestModel& m, int64_t count, float step) {
  return m.node("DequantizeLinear",
                {m.constant(random_integers(m, DType::int32, {count})), m.scalar(step)});
}

}  // namespace lamina::test
