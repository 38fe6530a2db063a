#include "api/images.h"

#include <algorithm>

#include "api/feeds.h"
#include "base/elements.h"
#include "base/error.h"
#include "base/function_ref.h"
#include "ops/image.h"

namespace lamina {
namespace {

/// The operators judge the values, but here a fault is the caller's and not the file's.
void about_image(const std::string& name, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    fail<InvalidInput>("images: \"{}\": {}", name, error.what());
  }
}

ValueId find_named(const Graph& graph, const std::vector<ValueId>& ids, const std::string& name) {
  const auto found = std::ranges::find_if(ids, [&](ValueId id) { return graph.name(id) == name; });
  return found == ids.end() ? kNoValue : *found;
}

ValueId add_beside(Graph& graph, const std::string& stem, const std::string& role) {
  std::string name = stem + "/" + role;
  while (std::ranges::any_of(graph.values, [&](const Value& it) { return it.info.name == name; })) {
    name += "_";
  }
  return graph.add_value(std::move(name));
}

ValueInfo as_pixels(const ValueInfo& planes, const PixelFormat& format) {
  if (planes.sequence) {
    throw InvalidInput("it is a sequence, not a tensor");
  }
  if (planes.dtype != DType::undefined && !is_floating(planes.dtype)) {
    fail<InvalidInput>("the model has it as {}, and pixels stand only for floating-point values",
                       name_of(planes.dtype));
  }
  const std::vector<Dimension> axes = planes.shape.value_or(std::vector<Dimension>(4));
  if (axes.size() != 4 || axes[1].size.value_or(format.channels) != format.channels) {
    fail<InvalidInput>("the format {} stands for the shape [N,{},H,W], but the model has {}",
                       format.name, format.channels, declared_shape(planes));
  }
  return {.name = planes.name,
          .dtype = DType::uint8,
          .shape = std::vector{axes[0], axes[2], axes[3], Dimension{format.bytes}}};
}

/// Adds the value of the pixels, which takes the name and the place among the outputs.
ValueId add_pixels(Graph& graph, ValueId planes, const Image& image) {
  const ValueInfo info = as_pixels(graph.values[planes].info, PixelFormat::named(image.format));
  const ValueId pixels = add_beside(graph, info.name, "planes");
  graph.values[planes].info.name = graph.name(pixels);
  graph.values[pixels].info = info;
  std::ranges::replace(graph.outputs, planes, pixels);
  return pixels;
}

Attributes attributes_of(const Image& image) {
  return {{"format", image.format},
          {"mean", image.mean},
          {"scale", image.scale},
          {"flip", int64_t{image.flip ? 1 : 0}}};
}

Node cast_node(const Graph& graph, ValueId from, ValueId to, DType dtype) {
  return {graph.name(to), "Cast", {{"to", static_cast<int64_t>(dtype)}}, {from}, {to}};
}

void unpack_input(Graph& graph, ValueId planes, const Image& image) {
  const std::string name = graph.name(planes);
  const DType dtype = graph.values[planes].info.dtype;
  const ValueId pixels = add_pixels(graph, planes, image);
  std::ranges::replace(graph.inputs, planes, pixels);
  ValueId floats = planes;
  if (dtype != DType::float32 && dtype != DType::undefined) {
    floats = add_beside(graph, name, "float32");
    graph.nodes.insert(graph.nodes.begin(), cast_node(graph, floats, planes, dtype));
  }
  Node node{
      graph.name(floats), "ai.lamina.ImageToTensor", attributes_of(image), {pixels}, {floats}};
  node.attributes.set("noise_std", image.noise_std);
  node.attributes.set("noise_size", image.noise_size);
  node.op = std::make_shared<const ImageToTensor>(node);
  graph.nodes.insert(graph.nodes.begin(), std::move(node));
}

void pack_output(Graph& graph, ValueId planes, const Image& image) {
  if (image.noise_std != 0 || image.noise_size != Image().noise_size) {
    throw InvalidInput("it is an output, and only an input can have noise");
  }
  const ValueId pixels = add_pixels(graph, planes, image);
  ValueId floats = planes;
  // Tuned kernels read nothing wider.
  if (graph.values[planes].info.dtype == DType::float64) {
    floats = add_beside(graph, graph.name(pixels), "float32");
    graph.nodes.push_back(cast_node(graph, planes, floats, DType::float32));
  }
  Node node{
      graph.name(pixels), "ai.lamina.TensorToImage", attributes_of(image), {floats}, {pixels}};
  node.op = std::make_shared<const TensorToImage>(node);
  graph.nodes.push_back(std::move(node));
}

std::string quoted_names(const Graph& graph, const std::vector<ValueId>& ids) {
  std::string names;
  for (const ValueId id : ids) {
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", graph.name(id));
  }
  return names.empty() ? "none" : names;
}

}  // namespace

void take_pixels(Model& model, const Options& options) {
  for (const auto& [name, image] : options.images) {
    if (options.images.find(name) != &image) {
      fail<InvalidInput>("images: \"{}\" is given twice", name);
    }
    const ValueId input = find_named(model.graph, model.graph.inputs, name);
    if (input == kNoValue) {
      continue;
    }
    if (options.context.find(name) != nullptr) {
      fail<InvalidInput>("context: the input \"{}\" is pixels, and has no axis of samples", name);
    }
    about_image(name, [&] { unpack_input(model.graph, input, image); });
    model.samples.erase(name);
  }
}

void give_pixels(Graph& graph, const Options& options) {
  for (const auto& [name, image] : options.images) {
    if (find_named(graph, graph.inputs, name) != kNoValue ||
        options.constants.find(name) != nullptr) {
      continue;
    }
    const ValueId output = find_named(graph, graph.outputs, name);
    if (output == kNoValue) {
      fail<InvalidInput>("images: there is no input or output \"{}\"; inputs: {}; outputs: {}",
                         name, quoted_names(graph, graph.inputs),
                         quoted_names(graph, graph.outputs));
    }
    about_image(name, [&] { pack_output(graph, output, image); });
  }
}

}  // namespace lamina
