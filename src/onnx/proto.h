// The messages of onnx.proto, as far as inference needs them. Parsing checks the encoding and no
// more, and throws `WireError`, or `Unsupported` past a limit. The results refer to the bytes that
// they were parsed from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/value_info.h"

namespace lamina::onnx {

/// The version of each imported domain. Here and in nodes, the standard domain is "".
using Opsets = std::map<std::string_view, std::int64_t>;
using Entries = std::map<std::string_view, std::string_view>;

struct TensorProto {
  /// The numbers of the fields that hold elements by type.
  enum Field { float_data = 4, int32_data = 5, int64_data = 7, double_data = 10, uint64_data = 11 };

  std::string_view name;
  std::int64_t data_type = 0;
  Shape dims;
  std::string_view raw_data;
  bool segmented = false;
  bool external = false;
  Entries external_data;
  /// The whole message, from which typed elements are read straight into their tensor.
  std::string_view bytes;
};

struct SparseTensorProto {
  TensorProto values;
  TensorProto indices;
  Shape dims;
};

struct AttributeProto {
  /// The values are those of `AttributeProto.AttributeType`.
  enum class Type : std::int64_t {
    undefined = 0,
    real = 1,
    integer = 2,
    string = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    strings = 8,
    sparse_tensor = 11,
  };

  std::string_view name;
  /// In a function's body: the function's attribute that this one stands for.
  std::string_view reference;
  /// As declared, or else that of the field which is set.
  Type type = Type::undefined;
  float real = 0;
  std::int64_t integer = 0;
  /// A string, or the message of a tensor or graph.
  std::string_view bytes;
  std::vector<float> reals;
  std::vector<std::int64_t> integers;
  std::vector<std::string_view> strings;
};

struct NodeProto {
  std::string_view name;
  std::string_view domain;
  std::string_view type;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  /// Such as "a map", for a kind of value that Lamina does not have.
  std::string_view container;
  bool sequence = false;
  bool optional = false;
  std::int64_t element_type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<SparseTensorProto> sparse_initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<ValueInfoProto> value_info;
};

struct FunctionProto {
  std::string_view domain;
  std::string_view name;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  std::int64_t ir_version = 0;
  std::string_view producer_name;
  std::string_view producer_version;
  std::optional<GraphProto> graph;
  Opsets opsets;
  Entries metadata;
  std::vector<FunctionProto> functions;
};

/// Throws `Unsupported` if a model has more nodes, or of anything else, than its limit allows.
void check_node_count(std::size_t count, std::string_view what = "nodes");

TensorProto parse_tensor(std::string_view bytes);
SparseTensorProto parse_sparse_tensor(std::string_view bytes);
GraphProto parse_graph(std::string_view bytes);
ModelProto parse_model(std::string_view bytes);

}  // namespace lamina::onnx
