#include "onnx/reader.h"

#include <utility>

#include "base/error.h"
#include "base/os.h"
#include "onnx/builder.h"
#include "onnx/diagnosis.h"
#include "onnx/text.h"
#include "onnx/wire.h"
#include "onnx/writer.h"

namespace lamina::onnx {
namespace {

/// The version that brought `opset_import`. Earlier models are of opset 1.
constexpr std::int64_t kFirstVersionWithOpsets = 3;

/// The key of `ir_version`, which every writer puts first.
constexpr char kFirstByte = 0x08;

/// Throws `fault` if the bytes set out as a model, and else says what they are.
[[noreturn]] void refuse(std::string_view bytes, const std::string& fault) {
  if (const std::string_view diagnosis = diagnose(bytes); !diagnosis.empty()) {
    throw InvalidModel(std::string(diagnosis));
  }
  if (!bytes.starts_with(kFirstByte)) {
    throw InvalidModel("this is not an ONNX model; check the path, or export the model to ONNX");
  }
  throw InvalidModel(fault);
}

ModelProto parse_whole_model(std::string_view bytes) {
  const std::string cut = fmt::format("the file is cut off after {} bytes", bytes.size());
  ModelProto proto;
  try {
    proto = parse_model(bytes);
  } catch (const WireError& error) {
    refuse(bytes, error.is_cut(bytes) ? cut + "; download or export it again" : error.what());
  }
  // A file that is cut between two fields still parses. The opsets are written after the graph.
  if (!proto.graph) {
    refuse(bytes, cut +
                      ", before its graph, or is another kind of protocol buffer, such as "
                      "TensorFlow's; download it again, or export the model to ONNX");
  }
  if (proto.opsets.empty()) {
    if (proto.ir_version >= kFirstVersionWithOpsets) {
      refuse(bytes, cut + ", or was saved without its opset imports; download or export it again");
    }
    proto.opsets[""] = 1;
  }
  return proto;
}

/// Makes inputs again of the initializers that the file lists among them.
void take_samples(const GraphProto& proto, Model& model) {
  Graph& graph = model.graph;
  for (const ValueInfoProto& input : proto.inputs) {
    const std::string name = to_text(input.name);
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
      Value& value = graph.values[id];
      if (value.constant && value.info.name == name) {
        value.info = {
            .name = name, .dtype = value.constant.dtype(), .shape = input.shape, .optional = true};
        model.samples[name] = std::exchange(value.constant, {});
        graph.inputs.push_back(id);
      }
    }
  }
}

/// 64-bit FNV-1a. Files of scales hold it, so it must never change.
std::string fingerprint_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) {
    hash = (hash ^ byte) * 0x100000001B3;
  }
  return fmt::format("{:016x}", hash);
}

Model read(std::string_view bytes, ExternalData external, bool takes_fingerprint) {
  const ModelProto proto = parse_whole_model(bytes);
  if (proto.graph->outputs.empty()) {
    throw InvalidModel("the graph has no outputs; export the model again");
  }
  Model model = build_model(proto, external);
  model.fingerprint = takes_fingerprint ? fingerprint_of(bytes) : "";
  model.external_files = external.files();
  model.ir_version = proto.ir_version;
  model.producer = to_text(proto.producer_name);
  if (!model.producer.empty() && !proto.producer_version.empty()) {
    model.producer += " " + to_text(proto.producer_version);
  }
  for (const auto& [domain, version] : proto.opsets) {
    model.opsets[to_text(domain)] = version;
  }
  for (const auto& [key, value] : proto.metadata) {
    model.metadata[to_text(key)] = to_text(value);
  }
  if (model.metadata.contains(kSamplesKey)) {
    take_samples(*proto.graph, model);
  }
  return model;
}

}  // namespace

Model read_file(const std::filesystem::path& path, const Reading& reading) {
  const os::MappedFile file(path);
  try {
    return read(file.bytes(), ExternalData(path, reading.maps_weights ? &file : nullptr),
                reading.takes_fingerprint);
  } catch (const Error&) {
    rethrow_with_context(to_text(path.native()));
  }
}

Model read_bytes(std::string_view bytes, const Reading& reading) {
  return read(bytes, ExternalData(), reading.takes_fingerprint);
}

}  // namespace lamina::onnx
