#include "elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "messages.h"

namespace lamina::cli {
namespace {

static_assert(std::numeric_limits<Number>::digits >= 64);

#if defined(__aarch64__)
using Half = __fp16;
#else
using Half = _Float16;
#endif

/// The upper half of a float.
struct BFloat16 {
  explicit BFloat16(Number value) {
    const auto wide = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    bits = std::isnan(value) ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16) % 2) >> 16;
  }
  explicit operator Number() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

struct Boolean {
  explicit Boolean(Number value) : byte(value != 0 ? 1 : 0) {}
  explicit operator Number() const { return byte != 0 ? 1 : 0; }

  std::uint8_t byte;
};

template <class Visitor>
auto visit_elements(const Tensor& tensor, const Visitor& visitor) {
  void* data = tensor.data();
  switch (tensor.dtype()) {
    case DType::float16:
      return visitor(static_cast<Half*>(data));
    case DType::bfloat16:
      return visitor(static_cast<BFloat16*>(data));
    case DType::float32:
      return visitor(static_cast<float*>(data));
    case DType::float64:
      return visitor(static_cast<double*>(data));
    case DType::boolean:
      return visitor(static_cast<Boolean*>(data));
    case DType::int8:
      return visitor(static_cast<std::int8_t*>(data));
    case DType::int16:
      return visitor(static_cast<std::int16_t*>(data));
    case DType::int32:
      return visitor(static_cast<std::int32_t*>(data));
    case DType::int64:
      return visitor(static_cast<std::int64_t*>(data));
    case DType::uint8:
      return visitor(static_cast<std::uint8_t*>(data));
    case DType::uint16:
      return visitor(static_cast<std::uint16_t*>(data));
    case DType::uint32:
      return visitor(static_cast<std::uint32_t*>(data));
    case DType::uint64:
      return visitor(static_cast<std::uint64_t*>(data));
    case DType::sequence:
    case DType::undefined:
      break;
  }
  refuse("a tensor needs an element type");
}

}  // namespace

bool is_floating(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16 || dtype == DType::float32 ||
         dtype == DType::float64;
}

Number element(const Tensor& tensor, std::int64_t index) {
  return visit_elements(tensor, [&](auto* data) { return static_cast<Number>(data[index]); });
}

void set_element(const Tensor& tensor, std::int64_t index, Number value) {
  visit_elements(tensor, [&]<class T>(T* data) {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      value = std::isnan(value) ? 0 : std::clamp<Number>(value, Limits::min(), Limits::max());
    }
    data[index] = static_cast<T>(value);
  });
}

Tensor convert(const Tensor& tensor, DType dtype) {
  const bool may_round = is_floating(tensor.dtype()) && is_floating(dtype);
  Tensor result(dtype, tensor.shape());
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const Number value = element(tensor, index);
    set_element(result, index, value);
    const Number stored = element(result, index);
    if (may_round ? std::isfinite(stored) != std::isfinite(value) : stored != value) {
      refuse("it holds {} and the model takes {}, which cannot hold its value {}",
             name_of(tensor.dtype()), name_of(dtype), static_cast<double>(value));
    }
  }
  return result;
}

Statistics statistics_of(const Tensor& tensor) {
  Statistics result{NAN, NAN, NAN, 0};
  Number sum = 0;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const auto value = static_cast<double>(element(tensor, index));
    if (std::isfinite(value)) {
      result.minimum = std::fmin(result.minimum, value);
      result.maximum = std::fmax(result.maximum, value);
      sum += value;
    } else {
      ++result.not_finite;
    }
  }
  if (tensor.size() > result.not_finite) {
    result.mean = static_cast<double>(sum / (tensor.size() - result.not_finite));
  }
  return result;
}

}  // namespace lamina::cli
