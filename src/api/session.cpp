#include "lamina/session.h"

#include <algorithm>
#include <unordered_map>

#include "api/backends.h"
#include "api/feeds.h"
#include "api/session_impl.h"
#include "base/error.h"
#include "onnx/reader.h"
#include "ops/registry.h"

namespace lamina {
namespace {

void select_outputs(Graph& graph, const std::vector<std::string>& names) {
  std::unordered_map<std::string_view, ValueId> ids;
  const Uses uses(graph);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].constant || uses.writer(id) != Uses::kNone ||
        std::ranges::count(graph.inputs, id) > 0) {
      ids.try_emplace(graph.name(id), id);
    }
  }
  graph.outputs.clear();
  for (const std::string& name : names) {
    if (!ids.contains(name)) {
      fail<InvalidInput>("outputs: the model has no tensor \"{}\"", name);
    }
    if (std::ranges::count(graph.outputs, ids[name]) > 0) {
      fail<InvalidInput>("outputs: \"{}\" is given twice", name);
    }
    graph.outputs.push_back(ids[name]);
  }
}

void clean_up(Graph& graph, const Options& options) {
  // First, since only the nodes that the outputs need have to be supported.
  apply_pass("remove_dead_code", graph, &remove_dead_code);
  bind_operators(graph);
  if (options.backend == "reference") {
    return;
  }
  try {
    apply_pass("fold_constants", graph, &fold_constants);
  } catch (const InvalidInput& error) {
    throw InvalidModel(error.what());
  }
  apply_pass("view_single_gathers", graph, &view_single_gathers);
  if (options.fuse) {
    apply_pass("fold_scales", graph, &fold_scales);
  }
  apply_pass("remove_dead_code", graph, &remove_dead_code);
}

std::vector<ValueInfo> declarations(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<ValueInfo> values;
  values.reserve(ids.size());
  for (const ValueId id : ids) {
    values.push_back(graph.values[id].info);
  }
  return values;
}

}  // namespace

std::shared_ptr<const Session::Impl> Session::Impl::load(const Options& options,
                                                         FunctionRef<Model()> read) {
  return reporting_exhaustion([&] { return std::make_shared<const Impl>(options, read); });
}

Session::Impl::Impl(const Options& options, FunctionRef<Model()> read) {
  Target target = make_target(options);
  machine = describe_machine(options);
  model = read();
  Graph& graph = model.graph;
  weights.emplace(graph);
  if (!options.outputs.empty()) {
    select_outputs(graph, options.outputs);
  }
  clean_up(graph, options);
  inputs = declarations(graph, graph.inputs);
  outputs = declarations(graph, graph.outputs);
  executable.emplace(graph, std::move(target));
  complete_outputs();
}

std::vector<ValueInfo> Session::Impl::infer_outputs(std::span<const TensorType> types) const {
  const Graph& graph = model.graph;
  Facts facts = constant_facts(graph);
  for (size_t index = 0; index < types.size(); ++index) {
    facts[graph.inputs[index]].dtype = types[index].dtype;
    facts[graph.inputs[index]].shape = types[index].shape;
  }
  for (const Node& node : graph.nodes) {
    if (can_evaluate(node, facts)) {
      evaluate(node, facts);
    }
  }
  std::vector<ValueInfo> result = outputs;
  for (size_t index = 0; index < result.size(); ++index) {
    const Fact& fact = facts[graph.outputs[index]];
    if (fact.dtype != DType::undefined) {
      result[index].dtype = fact.dtype;
      result[index].shape.emplace();
      for (const int64_t size : fact.shape) {
        result[index].shape->push_back({size});
      }
    } else if (result[index].shape) {
      // The file's sizes come from the one run that it was exported with.
      std::ranges::fill(*result[index].shape, Dimension());
    }
  }
  return result;
}

void Session::Impl::complete_outputs() {
  if (std::ranges::count(outputs, DType::undefined, &ValueInfo::dtype) == 0) {
    return;
  }
  // A multiple of 32 passes through the strides of most vision models.
  constexpr int64_t kLikelySize = 64;
  bool made_up = false;
  std::vector<TensorType> types;
  for (const ValueInfo& input : inputs) {
    if (!input.shape) {
      return;
    }
    Shape& shape = types.emplace_back(TensorType{input.dtype}).shape;
    for (const Dimension& axis : *input.shape) {
      shape.push_back(axis.size.value_or(shape.empty() ? 1 : kLikelySize));
      made_up = made_up || !axis.size;
    }
  }
  std::vector<ValueInfo> inferred;
  try {
    for (const TensorType& type : types) {
      check_shape(type.shape);
    }
    inferred = infer_outputs(types);
  } catch (const Error&) {
    return;  // The model does not take that size, and a run will tell.
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index].dtype == DType::undefined) {
      outputs[index] = inferred[index];
      if (made_up && outputs[index].shape) {
        std::ranges::fill(*outputs[index].shape, Dimension());
      }
    }
  }
}

Session::Session(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Session::Session(const std::filesystem::path& model, const Options& options)
    : Session(Impl::load(options, [&] { return onnx::read_file(model); })) {}

Session Session::from_bytes(const void* bytes, std::size_t size, const Options& options) {
  const std::string_view content(static_cast<const char*>(bytes), size);
  return Session(Impl::load(options, [&] { return onnx::read_bytes(content); }));
}

const std::vector<ValueInfo>& Session::inputs() const {
  return impl_->inputs;
}

const std::vector<ValueInfo>& Session::outputs() const {
  return impl_->outputs;
}

const std::map<std::string, std::string>& Session::metadata() const {
  return impl_->model.metadata;
}

Named<Tensor> Session::run(const Feeds& feeds) const {
  std::vector<Tensor> tensors = reporting_exhaustion(
      [&] { return impl_->executable->run(gather_feeds(feeds, impl_->inputs)); });
  Named<Tensor> results;
  for (size_t index = 0; index < tensors.size(); ++index) {
    results.add(impl_->outputs[index].name, std::move(tensors[index]));
  }
  return results;
}

std::string Session::info() const {
  return describe_model(impl_->model, *impl_->weights, impl_->inputs, impl_->outputs);
}

std::string Session::explain(const Feeds& feeds) const {
  return reporting_exhaustion([&] {
    return lamina::explain(impl_->model, *impl_->executable, gather_feeds(feeds, impl_->inputs));
  });
}

std::string Session::profile(const Feeds& feeds, const ProfileOptions& options) const {
  return reporting_exhaustion([&] {
    return lamina::profile(impl_->model, *impl_->executable, gather_feeds(feeds, impl_->inputs),
                           options, impl_->machine);
  });
}

}  // namespace lamina
