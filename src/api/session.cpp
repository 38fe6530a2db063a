#include "lamina/session.h"

#include <algorithm>
#include <unordered_map>

#include "api/backends.h"
#include "api/feeds.h"
#include "api/session_impl.h"
#include "base/error.h"
#include "onnx/reader.h"
#include "passes/clean_up.h"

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
  clean_up(graph, {.fold = options.backend != "reference", .fuse = options.fuse});
  inputs = declarations(graph, graph.inputs);
  outputs = declarations(graph, graph.outputs);
  executable.emplace(graph, std::move(target));
  complete_outputs();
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
