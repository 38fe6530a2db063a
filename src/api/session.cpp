#include "lamina/session.h"

#include <algorithm>

#include "api/backends.h"
#include "api/feeds.h"
#include "api/images.h"
#include "api/integers.h"
#include "api/interface.h"
#include "api/session_impl.h"
#include "base/error.h"
#include "base/remote.h"
#include "inspect/verify.h"
#include "onnx/reader.h"
#include "passes/clean_up.h"

namespace lamina {

std::shared_ptr<const Session::Impl> Session::Impl::load(const Options& options,
                                                         FunctionRef<Model()> read) {
  const auto allowance = std::make_shared<Allowance>(options.limits, options.interrupt);
  return watched(allowance, [&] { return std::make_shared<const Impl>(options, allowance, read); });
}

Session::Impl::Impl(const Options& options, std::shared_ptr<Allowance> given,
                    FunctionRef<Model()> read)
    : allowance(std::move(given)) {
  Target target = make_target(options);
  machine = describe_machine(target);
  borrows_gl_context_ = options.borrow_gl_context;
  for (const auto& [name, image] : options.images) {
    if (image.format == "rgba" || image.format == "bgra") {
      four_byte_images.push_back(name);
    }
  }
  model = read();
  Graph& graph = model.graph;
  weights.emplace(graph);
  take_pixels(model, options);
  fix_inputs(graph, options.constants);
  for (const auto& [name, constant] : options.constants) {
    fixed_names_.push_back(name);
  }
  if (!options.outputs.empty()) {
    select_outputs(graph, options.outputs);
  }
  add_state_outputs(graph, options.state);
  give_pixels(graph, options);
  clean_up(graph,
           {.fold = options.backend != "reference", .fuse = target.fuse, .seed = options.seed});
  if (options.backend == "int16") {
    prepare_for_integers(model, options);
  }
  is_raw = options.raw;
  inputs =
      options.outputs.empty() ? declarations(graph, graph.inputs) : declarations_of_needs(graph);
  outputs = declarations(graph, graph.outputs);
  executable.emplace(graph, std::move(target));
  if (is_raw && !executable->is_one_fixed_plan()) {
    throw Unsupported(
        "raw needs a model in which no shape or branch depends on an input's values; fix such an "
        "input as a constant");
  }
  complete_outputs();
  prepare_streams(options);
}

void Session::Impl::refuse_fixed(const Feeds& feeds) const {
  for (const std::string& name : fixed_names_) {
    if (feeds.find(name) != nullptr) {
      fail<InvalidInput>("the input \"{}\" is one of this session's constants; leave it out", name);
    }
  }
}

const Accelerator& Session::Impl::texture_device(std::string_view name) const {
  if (!borrows_gl_context_) {
    fail<InvalidInput>("\"{}\" is a texture, which needs the gles backend with borrow_gl_context",
                       name);
  }
  if (std::ranges::count(four_byte_images, name) == 0) {
    fail<InvalidInput>("\"{}\" is a texture, so it must be in images, as rgba or bgra", name);
  }
  return *executable->target().accelerator();
}

std::vector<Tensor> Session::Impl::gather(const Feeds& feeds,
                                          std::span<const ValueInfo> declared) const {
  refuse_fixed(feeds);
  std::vector<Tensor> tensors = gather_feeds(feeds, declared);
  for (size_t index = 0; index < tensors.size(); ++index) {
    const std::string& name = declared[index].name;
    if (!tensors[index] && model.samples.contains(name)) {
      tensors[index] = model.samples.at(name);
    } else if (tensors[index].place() == Place::texture) {
      tensors[index] = texture_device(name).read_texture(tensors[index]);
    }
  }
  return tensors;
}

Session::Session(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Session::Session(const std::filesystem::path& model, const Options& options)
    : Session(Impl::load(options, [&] {
        return onnx::read_file(model, {needs_fingerprint(options), options.map_weights});
      })) {}

Session Session::from_bytes(const void* bytes, std::size_t size, const Options& options) {
  const std::string_view content(static_cast<const char*>(bytes), size);
  return Session(
      Impl::load(options, [&] { return onnx::read_bytes(content, {needs_fingerprint(options)}); }));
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
  return run(feeds, {});
}

Named<Tensor> Session::run(const Feeds& feeds, const RunOptions& options) const {
  const Executable::Staying staying(options.keep_on_device ? impl_->outputs.size() : 0, true);
  std::vector<Tensor> tensors = watched(
      impl_->allowance, [&] { return impl_->executable->run(impl_->gather(feeds), {}, staying); },
      {options.timeout});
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
  return explain(feeds, {});
}

std::string Session::explain(const Feeds& feeds, const ExplainOptions& options) const {
  return watched(impl_->allowance, [&] {
    return lamina::explain(impl_->model, *impl_->executable, impl_->gather(feeds), impl_->machine,
                           options);
  });
}

std::string Session::verify(const Feeds& feeds, const VerifyOptions& options) const {
  if (impl_->is_raw) {
    throw InvalidInput("verify compares with the float model, so it needs a session without raw");
  }
  check_names(options.expected, impl_->outputs, "output");
  for (const auto& [name, view] : options.expected) {
    check_address(view, name);
  }
  return watched(impl_->allowance, [&] {
    std::vector<Tensor> inputs = impl_->gather(feeds);
    std::ranges::transform(inputs, inputs.begin(), on_host);
    return lamina::verify(impl_->model, *impl_->executable, inputs, options);
  });
}

std::string Session::profile(const Feeds& feeds, const ProfileOptions& options) const {
  return watched(impl_->allowance, [&] {
    const Workload workload(impl_->model, *impl_->executable, impl_->gather(feeds),
                            options.texture ? &impl_->four_byte_images : nullptr);
    return lamina::profile(impl_->model, workload, options, impl_->machine);
  });
}

}  // namespace lamina
