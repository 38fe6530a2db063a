// Writing small ONNX files for tests. A message is the concatenation of its fields.
#pragma once

#include <protozero/pbf_writer.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace lamina::onnx::messages {

using Names = std::vector<std::string>;
using Integers = std::vector<std::int64_t>;

inline std::string field(int number, const std::string& bytes) {
  std::string result;
  protozero::pbf_writer(result).add_bytes(number, bytes);
  return result;
}

inline std::string integer_field(int number, std::int64_t value) {
  std::string result;
  protozero::pbf_writer(result).add_int64(number, value);
  return result;
}

inline std::string float_field(int number, float value) {
  std::string result;
  protozero::pbf_writer(result).add_float(number, value);
  return result;
}

inline std::string fields(int number, const Names& values) {
  std::string result;
  for (const std::string& value : values) {
    result += field(number, value);
  }
  return result;
}

inline std::string unpacked(int number, const Integers& values) {
  std::string result;
  for (const std::int64_t value : values) {
    result += integer_field(number, value);
  }
  return result;
}

inline std::string packed(int number, const Integers& values) {
  std::string result;
  protozero::pbf_writer(result).add_packed_int64(number, values.begin(), values.end());
  return result;
}

/// A field of a node. `value` is the attribute's other fields.
inline std::string attribute(const std::string& name, const std::string& value) {
  return field(5, field(1, name) + value);
}

/// A field of a graph, as are the next three. `rest` is the node's other fields.
inline std::string node(const std::string& type, const Names& inputs, const Names& outputs,
                        const std::string& rest = "") {
  return field(1, fields(1, inputs) + fields(2, outputs) + field(4, type) + rest);
}

inline std::string input(const std::string& name) {
  return field(11, field(1, name) + field(2, field(1, integer_field(1, 1))));
}

inline std::string output(const std::string& name) {
  return field(12, field(1, name));
}

inline std::string initializer(const std::string& name, const std::vector<float>& values) {
  const std::string raw(reinterpret_cast<const char*>(values.data()),
                        values.size() * sizeof(float));
  return field(5, integer_field(1, std::ssize(values)) + integer_field(2, 1) + field(8, name) +
                      field(9, raw));
}

inline std::string model(const std::string& graph, int opset = 20) {
  return integer_field(1, 9) + field(7, graph) + field(8, integer_field(2, opset));
}

}  // namespace lamina::onnx::messages
