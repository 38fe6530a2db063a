#include "base/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/allowance.h"
#include "base/error.h"

namespace lamina {
namespace {

/// A 16-bit binary floating-point number with this many bits of fraction.
template <int kFractionBits>
struct Narrow {
  static constexpr int kTopExponent = (1 << (15 - kFractionBits)) - 1;
  static constexpr int kBias = kTopExponent / 2;
  static constexpr int kInfinity = kTopExponent << kFractionBits;
  static constexpr int kOne = 1 << kFractionBits;

  explicit Narrow(double value) : bits(std::signbit(value) ? 0x8000 : 0) {
    if (!std::isfinite(value)) {
      bits |= std::isnan(value) ? kInfinity + kOne / 2 : kInfinity;
    } else if (value != 0) {
      // A significand that rounds up to two carries into the exponent, as it should.
      const int exponent = std::max(std::ilogb(value), 1 - kBias);
      const double significand =
          std::nearbyint(std::ldexp(std::abs(value), kFractionBits - exponent));
      bits |= std::min((exponent + kBias - 1) * kOne + static_cast<int>(significand), kInfinity);
    }
  }

  explicit operator double() const {
    const int exponent = (bits & 0x7FFF) >> kFractionBits;
    const int fraction = bits % kOne;
    double value = fraction == 0 ? std::numeric_limits<double>::infinity()
                                 : std::numeric_limits<double>::quiet_NaN();
    if (exponent != kTopExponent) {
      value = std::ldexp(exponent == 0 ? fraction : fraction + kOne,
                         std::max(exponent, 1) - kBias - kFractionBits);
    }
    return (bits & 0x8000) != 0 ? -value : value;
  }

  std::uint16_t bits;
};

/// Any byte but zero is true, whereas reading such a byte as `bool` is undefined.
struct Boolean {
  explicit Boolean(double value) : byte(value != 0 ? 1 : 0) {}
  explicit operator double() const { return byte != 0 ? 1 : 0; }

  std::uint8_t byte;
};

template <class Visitor>
void visit_elements(const Tensor& tensor, const Visitor& visitor) {
  void* data = tensor.data();
  switch (tensor.dtype()) {
    case DType::float32:
      return visitor(static_cast<float*>(data));
    case DType::float64:
      return visitor(static_cast<double*>(data));
    case DType::float16:
      return visitor(static_cast<Narrow<10>*>(data));
    case DType::bfloat16:
      return visitor(static_cast<Narrow<7>*>(data));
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
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_arithmetic_v<To> && std::is_integral_v<From>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    using Wide = std::conditional_t<std::is_same_v<To, std::uint64_t>, To, std::int64_t>;
    const auto real = static_cast<double>(value);
    if (std::isnan(real)) {
      return 0;
    }
    if (real >= static_cast<double>(std::numeric_limits<Wide>::max())) {
      return static_cast<To>(std::numeric_limits<Wide>::max());
    }
    return real < 0 ? static_cast<To>(static_cast<std::int64_t>(std::max(real, -0x1p63)))
                    : static_cast<To>(static_cast<Wide>(real));
  } else {
    return static_cast<To>(static_cast<double>(value));
  }
}

template <class To>
std::vector<To> read_as(const Tensor& tensor) {
  // A kernel that widens its inputs mostly makes its result as wide.
  check_room(2 * tensor.size() * std::int64_t{sizeof(To)});
  std::vector<To> values(tensor.size());
  visit_elements(tensor, [&]<class T>(const T* elements) {
    std::transform(elements, elements + values.size(), values.begin(), convert<To, T>);
  });
  return values;
}

template <class From>
void write_from(std::span<const From> values, const Tensor& tensor) {
  if (std::ssize(values) != tensor.size()) {
    fail<Error>("internal error: {} values for a tensor of {}", values.size(), tensor.size());
  }
  visit_elements(tensor, [&]<class T>(T* elements) {
    std::transform(values.begin(), values.end(), elements, convert<T, From>);
  });
}

}  // namespace

bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::float16 ||
         dtype == DType::bfloat16;
}

bool is_unsigned(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 ||
         dtype == DType::uint64;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  return read_as<double>(tensor);
}

std::vector<std::int64_t> to_integers(const Tensor& tensor) {
  return read_as<std::int64_t>(tensor);
}

void store(std::span<const double> values, const Tensor& tensor) {
  write_from(values, tensor);
}

void store(std::span<const std::int64_t> values, const Tensor& tensor) {
  write_from(values, tensor);
}

Tensor reshaped(const Tensor& tensor, Shape shape) {
  return {tensor.dtype(), std::move(shape), {std::make_shared<Tensor>(tensor), tensor.data()}};
}

Tensor borrow(DType dtype, Shape shape, const void* data) {
  return {dtype, std::move(shape), {std::shared_ptr<void>(), const_cast<void*>(data)}};
}

}  // namespace lamina
