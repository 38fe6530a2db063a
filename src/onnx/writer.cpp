// The numbers of the fields are those of onnx.proto.
#include "onnx/writer.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

namespace lamina::onnx {
namespace {

using Writer = protozero::pbf_writer;

constexpr std::string_view kOwnDomain = "ai.lamina";

bool is_own(const Node& node) {
  return node.type.starts_with(kOwnDomain);
}

/// protozero's own nested writer drops an empty message, such as the shape of a scalar.
template <class Fill>
std::string message(const Fill& fill) {
  std::string bytes;
  Writer writer(bytes);
  fill(writer);
  return bytes;
}

std::string tensor_message(const Tensor& tensor, const std::string& name = {}) {
  return message([&](Writer& out) {
    for (const int64_t size : tensor.shape()) {
      out.add_int64(1, size);
    }
    out.add_int32(2, static_cast<int>(tensor.dtype()));
    out.add_string(8, name);
    out.add_bytes(9, tensor.size() > 0 ? static_cast<const char*>(tensor.data()) : "",
                  tensor.bytes());
  });
}

std::string declaration_message(const ValueInfo& info) {
  const std::string shape = message([&](Writer& out) {
    for (const Dimension& axis : info.shape.value()) {
      out.add_message(1, message([&](Writer& size) { size.add_int64(1, axis.size.value()); }));
    }
  });
  const std::string tensor = message([&](Writer& out) {
    out.add_int32(1, static_cast<int>(info.dtype));
    out.add_message(2, shape);
  });
  return message([&](Writer& out) {
    out.add_string(1, info.name);
    out.add_message(2, message([&](Writer& type) { type.add_message(1, tensor); }));
  });
}

/// Each writes the value's field, and gives its type.
struct AttributeWriter {
  using Type = AttributeProto::Type;

  Type operator()(float value) const {
    out.add_float(2, value);
    return Type::real;
  }
  Type operator()(int64_t value) const {
    out.add_int64(3, value);
    return Type::integer;
  }
  Type operator()(const std::string& value) const {
    out.add_string(4, value);
    return Type::string;
  }
  Type operator()(const Tensor& value) const {
    out.add_message(5, tensor_message(value));
    return Type::tensor;
  }
  Type operator()(const std::shared_ptr<const Graph>& /*value*/) const {
    throw Error("internal error: a subgraph cannot be written");
  }
  Type operator()(const std::vector<float>& values) const {
    out.add_packed_float(7, values.begin(), values.end());
    return Type::reals;
  }
  Type operator()(const std::vector<int64_t>& values) const {
    out.add_packed_int64(8, values.begin(), values.end());
    return Type::integers;
  }
  Type operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) {
      out.add_string(9, value);
    }
    return Type::strings;
  }

  Writer& out;
};

std::string node_message(const Node& node, const Graph& graph) {
  return message([&](Writer& out) {
    for (const ValueId id : node.inputs) {
      out.add_string(1, id == kNoValue ? "" : graph.name(id));
    }
    for (const ValueId id : node.outputs) {
      out.add_string(2, id == kNoValue ? "" : graph.name(id));
    }
    out.add_string(3, node.name);
    if (is_own(node)) {
      out.add_string(4, node.type.substr(kOwnDomain.size() + 1));
      out.add_string(7, std::string(kOwnDomain));
    } else {
      out.add_string(4, node.type);
    }
    for (const auto& entry : node.attributes.all()) {
      out.add_message(5, message([&](Writer& attribute) {
                        attribute.add_string(1, entry.first);
                        const auto type = std::visit(AttributeWriter{attribute}, entry.second);
                        attribute.add_int64(20, static_cast<int64_t>(type));
                      }));
    }
  });
}

std::string graph_message(const Model& model) {
  const Graph& graph = model.graph;
  std::map<std::string, Tensor> initializers = model.samples;
  for (const Value& value : graph.values) {
    if (value.constant) {
      initializers[value.info.name] = value.constant;
    }
  }
  size_t bytes = 0;
  for (const auto& [name, tensor] : initializers) {
    bytes += tensor.bytes();
  }
  if (bytes >= kMaxDensifiedBytes) {
    fail<Unsupported>("its tensors take {} bytes, and an ONNX file holds 2 GiB", bytes);
  }
  return message([&](Writer& out) {
    for (const Node& node : graph.nodes) {
      out.add_message(1, node_message(node, graph));
    }
    out.add_string(2, "graph");
    for (const auto& [name, tensor] : initializers) {
      out.add_message(5, tensor_message(tensor, name));
    }
    for (const ValueId id : graph.inputs) {
      out.add_message(11, declaration_message(graph.values[id].info));
    }
    for (const ValueId id : graph.outputs) {
      out.add_message(12, declaration_message(graph.values[id].info));
    }
  });
}

}  // namespace

std::string write_model(const Model& model) {
  std::map<std::string, std::string> metadata = model.metadata;
  if (!model.samples.empty()) {
    metadata[kSamplesKey] = "inputs";
  }
  std::map<std::string, int64_t> opsets = model.opsets;
  if (std::ranges::any_of(model.graph.nodes, is_own)) {
    opsets.emplace(kOwnDomain, 1);
  }
  return message([&](Writer& out) {
    out.add_int64(1, model.ir_version);
    out.add_string(2, model.producer);
    out.add_message(7, graph_message(model));
    for (const auto& entry : opsets) {
      out.add_message(8, message([&](Writer& opset) {
                        opset.add_string(1, entry.first);
                        opset.add_int64(2, entry.second);
                      }));
    }
    for (const auto& entry : metadata) {
      out.add_message(14, message([&](Writer& pair) {
                        pair.add_string(1, entry.first);
                        pair.add_string(2, entry.second);
                      }));
    }
  });
}

}  // namespace lamina::onnx
