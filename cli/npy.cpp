#include "npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "elements.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 12> kTypeCodes{{
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"b1", DType::boolean},
}};

[[noreturn]] void refuse_header(std::string_view key) {
  refuse("the .npy header is damaged: it has no valid '{}'", key);
}

/// Removes the first `count` bytes and gives them.
std::string_view take(std::string_view& bytes, std::size_t count) {
  if (bytes.size() < count) {
    refuse("the .npy file is cut off in its header");
  }
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

/// The header is a Python dict. Gives all that follows the key and its colon.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) {
    refuse_header(key);
  }
  return trim(header.substr(colon + 1));
}

struct ElementType {
  DType dtype;
  bool big_endian;
};

ElementType parse_type(std::string_view header) {
  const std::string_view rest = after_key(header, "descr");
  if (rest.starts_with('[')) {
    refuse("it holds records with named fields; save a plain array of numbers");
  }
  const std::vector<std::string_view> parts = split(rest, "'\"");
  if (parts.size() < 3 || !parts[0].empty() || parts[1].find_first_of("<>|=") != 0) {
    refuse_header("descr");
  }
  const auto row = std::ranges::find(kTypeCodes, parts[1].substr(1), &TypeCode::code);
  if (row == kTypeCodes.end()) {
    refuse("it holds NumPy's type '{}'; save floats, integers or booleans", parts[1]);
  }
  return {row->dtype, parts[1].starts_with('>')};
}

bool parse_fortran_order(std::string_view header) {
  const std::string_view rest = after_key(header, "fortran_order");
  if (!rest.starts_with("True") && !rest.starts_with("False")) {
    refuse_header("fortran_order");
  }
  return rest.starts_with("True");
}

Shape parse_shape(std::string_view header) {
  const std::string_view rest = after_key(header, "shape");
  const std::size_t end = rest.find(')');
  if (!rest.starts_with('(') || end == std::string_view::npos) {
    refuse_header("shape");
  }
  std::string sizes(trim(rest.substr(1, end - 1)));
  std::erase(sizes, 'L');  // Python 2 wrote long integers so.
  if (sizes.ends_with(',')) {
    sizes.pop_back();
  }
  const std::optional<Shape> shape = sizes.empty() ? Shape() : parse_sizes(sizes);
  if (!shape) {
    refuse_header("shape");
  }
  return *shape;
}

/// Before anything is allocated, since a damaged header can ask for any amount.
void check_length(DType dtype, const Shape& shape, std::size_t length) {
  Number needed = size_of(dtype);
  for (const std::int64_t size : shape) {
    needed *= size;
  }
  if (needed != length) {
    refuse("the .npy file is {}: {} {} takes {:.0f} bytes, and it has {}",
           needed > length ? "cut off" : "longer than one array", name_of(dtype), describe(shape),
           static_cast<double>(needed), length);
  }
}

/// Fortran's order is the usual order of the reversed axes.
Tensor reverse_axes(const Tensor& tensor) {
  const TensorView view(tensor);
  return TensorView(view.dtype(), view.data(), {view.shape().rbegin(), view.shape().rend()},
                    {view.strides().rbegin(), view.strides().rend()})
      .copy();
}

}  // namespace

bool is_npy(std::string_view bytes) {
  return bytes.starts_with(kMagic);
}

Tensor decode_npy(std::string_view bytes) {
  take(bytes, kMagic.size());
  const int version = static_cast<unsigned char>(take(bytes, 2)[0]);
  if (version < 1 || version > 3) {
    refuse("it is a .npy file of version {}; versions 1 to 3 can be read", version);
  }
  std::uint32_t header_length = 0;
  const std::string_view length_field = take(bytes, version == 1 ? 2 : 4);
  std::memcpy(&header_length, length_field.data(), length_field.size());
  const std::string_view header = take(bytes, header_length);

  const ElementType type = parse_type(header);
  const bool fortran_order = parse_fortran_order(header);
  Shape shape = parse_shape(header);
  check_length(type.dtype, shape, bytes.size());
  if (fortran_order) {
    std::ranges::reverse(shape);
  }

  const Tensor tensor(type.dtype, shape);
  char* data = static_cast<char*>(tensor.data());
  std::ranges::copy(bytes, data);
  const std::size_t width = size_of(type.dtype);
  for (std::size_t offset = 0; type.big_endian && offset < bytes.size(); offset += width) {
    std::reverse(data + offset, data + offset + width);
  }
  return fortran_order ? reverse_axes(tensor) : tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::bfloat16) {
    return encode_npy(convert(tensor, DType::float32));
  }
  std::string sizes;
  for (const std::int64_t size : tensor.shape()) {
    sizes += fmt::format("{},", size);
  }
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<',
                  std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype)->code, sizes);
  // The elements start at a multiple of 64 bytes, after the version, the length and a newline.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').append("\n");

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  file.append(header).append(static_cast<const char*>(tensor.data()), tensor.bytes());
  return file;
}

}  // namespace lamina::cli
