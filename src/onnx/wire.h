// Protocol buffers' wire format, with every wire type and length checked.
#pragma once

#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "lamina/error.h"

namespace lamina::onnx {

/// The bytes are not the message that they should be.
class WireError : public InvalidModel {
 public:
  /// `cut_message` is the start of a message that ends inside one of its own fields.
  explicit WireError(const std::string& reason, const char* cut_message = nullptr)
      : InvalidModel("the file is damaged (" + reason + "); download or export it again"),
        cut_message_(cut_message) {}

  bool is_cut(std::string_view message) const { return cut_message_ == message.data(); }

 private:
  const char* cut_message_;
};

/// Steps through the fields of one message. Everything here throws `WireError` alone.
class Fields {
 public:
  explicit Fields(std::string_view message)
      : start_(message.data()), reader_(message.data(), message.size()) {}

  /// Moves to the next field, if there is one.
  bool next();

  std::uint32_t number() const { return number_; }

  std::int64_t integer() const;
  float real() const;
  /// A string or a nested message.
  std::string_view bytes() const;

  /// Visits the elements that this field adds to a repeated integer, packed or not.
  void each_integer(FunctionRef<void(std::int64_t)> visit) const;
  void append_integers(std::vector<std::int64_t>& list) const;

  /// The elements that this field adds to a repeated float or double, packed or not.
  std::string_view fixed_elements(std::size_t element_size) const;

 private:
  void expect(protozero::pbf_wire_type type) const;
  [[noreturn]] void refuse() const;

  const char* start_;
  protozero::pbf_reader reader_;
  /// A copy, since protozero clears its own in a debug build once the value has been read.
  std::uint32_t number_ = 0;
  std::uint64_t varint_ = 0;
  std::string_view payload_;
};

}  // namespace lamina::onnx
