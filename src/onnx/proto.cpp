#include "onnx/proto.h"

#include <cstring>
#include <utility>

#include "base/watch.h"
#include "onnx/text.h"
#include "onnx/wire.h"

namespace lamina::onnx {
namespace {

std::string_view plain_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// Two bytes of a file can make an item of hundreds, so no list may grow without bound.
template <class Item>
void append_item(std::vector<Item>& list, Item item, std::string_view what) {
  // A node may well have several weights and values.
  constexpr std::size_t kItemsPerNode = 16;
  constexpr bool kIsNode = std::is_same_v<Item, NodeProto>;
  check_node_count(kIsNode ? list.size() + 1 : list.size() / kItemsPerNode, what);
  note_work(sizeof(Item));
  list.push_back(std::move(item));
}

void add_entry(std::string_view bytes, Entries& entries) {
  std::string_view key;
  std::string_view value;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) {
      key = field.bytes();
    } else if (field.number() == 2) {
      value = field.bytes();
    }
  }
  entries[key] = value;
}

void add_opset(std::string_view bytes, Opsets& opsets) {
  std::string_view domain;
  std::int64_t version = 0;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) {
      domain = plain_domain(field.bytes());
    } else if (field.number() == 2) {
      version = field.integer();
    }
  }
  opsets[domain] = version;
}

void append_reals(std::string_view elements, std::vector<float>& list) {
  for (size_t offset = 0; offset < elements.size(); offset += sizeof(float)) {
    std::memcpy(&list.emplace_back(), elements.data() + offset, sizeof(float));
  }
}

AttributeProto parse_attribute(std::string_view bytes) {
  using Type = AttributeProto::Type;
  AttributeProto attribute;
  Type declared = Type::undefined;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        attribute.name = field.bytes();
        break;
      case 2:
        attribute.real = field.real();
        attribute.type = Type::real;
        break;
      case 3:
        attribute.integer = field.integer();
        attribute.type = Type::integer;
        break;
      case 4:
        attribute.bytes = field.bytes();
        attribute.type = Type::string;
        break;
      case 5:
        attribute.bytes = field.bytes();
        attribute.type = Type::tensor;
        break;
      case 6:
        attribute.bytes = field.bytes();
        attribute.type = Type::graph;
        break;
      case 7:
        append_reals(field.fixed_elements(sizeof(float)), attribute.reals);
        attribute.type = Type::reals;
        break;
      case 8:
        field.append_integers(attribute.integers);
        attribute.type = Type::integers;
        break;
      case 9:
        attribute.strings.push_back(field.bytes());
        attribute.type = Type::strings;
        break;
      case 20:
        declared = static_cast<Type>(field.integer());
        break;
      case 21:
        attribute.reference = field.bytes();
        break;
      case 22:
        attribute.bytes = field.bytes();
        attribute.type = Type::sparse_tensor;
        break;
      default:
        break;
    }
  }
  if (declared != Type::undefined) {
    attribute.type = declared;
  }
  return attribute;
}

NodeProto parse_node(std::string_view bytes) {
  NodeProto node;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        node.inputs.push_back(field.bytes());
        break;
      case 2:
        node.outputs.push_back(field.bytes());
        break;
      case 3:
        node.name = field.bytes();
        break;
      case 4:
        node.type = field.bytes();
        break;
      case 5:
        append_item(node.attributes, parse_attribute(field.bytes()), "attributes of one node");
        break;
      case 7:
        node.domain = plain_domain(field.bytes());
        break;
      case 8:
        node.overload = field.bytes();
        break;
      default:
        break;
    }
  }
  return node;
}

Dimension parse_dimension(std::string_view bytes) {
  Dimension dimension;
  for (Fields field(bytes); field.next();) {
    // Some exporters write -1 for a size that is not fixed.
    if (field.number() == 1 && field.integer() >= 0) {
      dimension = {.size = field.integer()};
    } else if (field.number() == 2) {
      dimension = {.name = to_text(field.bytes())};
    }
  }
  return dimension;
}

std::vector<Dimension> parse_shape(std::string_view bytes) {
  std::vector<Dimension> shape;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) {
      shape.push_back(parse_dimension(field.bytes()));
    }
  }
  return shape;
}

void parse_tensor_type(std::string_view bytes, ValueInfoProto& value) {
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) {
      value.element_type = field.integer();
    } else if (field.number() == 2) {
      value.shape = parse_shape(field.bytes());
    }
  }
}

void parse_type(std::string_view bytes, ValueInfoProto& value);

/// The type of what a sequence or an optional holds.
void parse_held_type(std::string_view bytes, ValueInfoProto& value) {
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) {
      parse_type(field.bytes(), value);
    }
  }
}

void parse_type(std::string_view bytes, ValueInfoProto& value) {
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        parse_tensor_type(field.bytes(), value);
        break;
      case 4:
        if (std::exchange(value.sequence, true)) {
          value.container = "a sequence of sequences";
        } else {
          parse_held_type(field.bytes(), value);
        }
        break;
      case 5:
        value.container = "a map";
        break;
      case 7:
        value.container = "an opaque value";
        break;
      case 8:
        value.container = "a sparse tensor";
        break;
      case 9:
        if (value.sequence || std::exchange(value.optional, true)) {
          value.container = "a container of optionals";
        } else {
          parse_held_type(field.bytes(), value);
        }
        break;
      default:
        break;
    }
  }
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  ValueInfoProto value;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) {
      value.name = field.bytes();
    } else if (field.number() == 2) {
      parse_type(field.bytes(), value);
    }
  }
  return value;
}

FunctionProto parse_function(std::string_view bytes) {
  FunctionProto function;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        function.name = field.bytes();
        break;
      case 4:
        function.inputs.push_back(field.bytes());
        break;
      case 5:
        function.outputs.push_back(field.bytes());
        break;
      case 7:
        append_item(function.nodes, parse_node(field.bytes()), "nodes");
        break;
      case 9:
        add_opset(field.bytes(), function.opsets);
        break;
      case 10:
        function.domain = plain_domain(field.bytes());
        break;
      case 11:
        append_item(function.defaults, parse_attribute(field.bytes()),
                    "attributes of one function");
        break;
      case 13:
        function.overload = field.bytes();
        break;
      default:
        break;
    }
  }
  return function;
}

}  // namespace

void check_node_count(std::size_t count, std::string_view what) {
  if (const std::int64_t limit = current_limits().nodes; std::cmp_greater(count, limit)) {
    fail<Unsupported>("the model has more {} than the limit nodes allows, which is {}", what,
                      limit);
  }
}

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor{.bytes = bytes};
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        field.append_integers(tensor.dims);
        break;
      case 2:
        tensor.data_type = field.integer();
        break;
      case 3:
        tensor.segmented = true;
        break;
      case 8:
        tensor.name = field.bytes();
        break;
      case 9:
        tensor.raw_data = field.bytes();
        break;
      case 13:
        add_entry(field.bytes(), tensor.external_data);
        break;
      case 14:
        tensor.external = field.integer() == 1;
        break;
      default:
        break;
    }
  }
  return tensor;
}

SparseTensorProto parse_sparse_tensor(std::string_view bytes) {
  SparseTensorProto tensor;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        tensor.values = parse_tensor(field.bytes());
        break;
      case 2:
        tensor.indices = parse_tensor(field.bytes());
        break;
      case 3:
        field.append_integers(tensor.dims);
        break;
      default:
        break;
    }
  }
  return tensor;
}

GraphProto parse_graph(std::string_view bytes) {
  GraphProto graph;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        append_item(graph.nodes, parse_node(field.bytes()), "nodes");
        break;
      case 5:
        append_item(graph.initializers, parse_tensor(field.bytes()), "initializers");
        break;
      case 11:
        append_item(graph.inputs, parse_value_info(field.bytes()), "inputs");
        break;
      case 12:
        append_item(graph.outputs, parse_value_info(field.bytes()), "outputs");
        break;
      case 13:
        append_item(graph.value_info, parse_value_info(field.bytes()), "values");
        break;
      case 15:
        append_item(graph.sparse_initializers, parse_sparse_tensor(field.bytes()), "initializers");
        break;
      default:
        break;
    }
  }
  return graph;
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 1:
        model.ir_version = field.integer();
        break;
      case 2:
        model.producer_name = field.bytes();
        break;
      case 3:
        model.producer_version = field.bytes();
        break;
      case 7:
        if (model.graph) {
          throw WireError("it holds two graphs");
        }
        model.graph = parse_graph(field.bytes());
        break;
      case 8:
        add_opset(field.bytes(), model.opsets);
        break;
      case 14:
        add_entry(field.bytes(), model.metadata);
        break;
      case 25:
        append_item(model.functions, parse_function(field.bytes()), "functions");
        break;
      default:
        break;
    }
  }
  return model;
}

}  // namespace lamina::onnx
