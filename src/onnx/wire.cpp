#include "onnx/wire.h"

#include <bit>
#include <cstring>

#include "base/error.h"

namespace lamina::onnx {

using WireType = protozero::pbf_wire_type;

static_assert(std::endian::native == std::endian::little, "elements are copied as they are stored");

bool Fields::next() {
  try {
    if (!reader_.next()) {
      return false;
    }
    number_ = reader_.tag();
    if (reader_.wire_type() == WireType::varint) {
      varint_ = reader_.get_uint64();
    } else if (reader_.wire_type() == WireType::length_delimited) {
      const protozero::data_view view = reader_.get_view();
      payload_ = {view.data(), view.size()};
    } else {
      const char* start = reader_.data().data();
      reader_.skip();
      payload_ = {start, reader_.data().data()};
    }
    return true;
  } catch (const protozero::end_of_buffer_exception&) {
    throw WireError("a field runs past the end of its message", start_);
  } catch (const protozero::exception&) {
    throw WireError("a field is malformed");
  }
}

std::int64_t Fields::integer() const {
  expect(WireType::varint);
  return static_cast<std::int64_t>(varint_);
}

float Fields::real() const {
  expect(WireType::fixed32);
  float value = 0;
  std::memcpy(&value, payload_.data(), sizeof(value));
  return value;
}

std::string_view Fields::bytes() const {
  expect(WireType::length_delimited);
  return payload_;
}

void Fields::each_integer(FunctionRef<void(std::int64_t)> visit) const {
  if (reader_.wire_type() != WireType::length_delimited) {
    visit(integer());
    return;
  }
  const char* end = payload_.data() + payload_.size();
  try {
    for (const char* position = payload_.data(); position != end;) {
      visit(static_cast<std::int64_t>(protozero::decode_varint(&position, end)));
    }
  } catch (const protozero::exception&) {
    refuse();
  }
}

void Fields::append_integers(std::vector<std::int64_t>& list) const {
  each_integer([&](std::int64_t value) { list.push_back(value); });
}

std::string_view Fields::fixed_elements(std::size_t element_size) const {
  if (reader_.wire_type() != WireType::length_delimited) {
    expect(element_size == 4 ? WireType::fixed32 : WireType::fixed64);
  } else if (payload_.size() % element_size != 0) {
    refuse();
  }
  return payload_;
}

void Fields::expect(WireType type) const {
  if (reader_.wire_type() != type) {
    refuse();
  }
}

void Fields::refuse() const {
  throw WireError(fmt::format("field {} of a message has the wrong encoding", number()));
}

}  // namespace lamina::onnx
