// `lamina._native`: the library's calls, made without the GIL. `lamina/_native.pyi` has its types.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "convert.h"
#include "cuda_tensors.h"
#include "deform_conv.h"
#include "lamina/cuda.h"

namespace lamina::python {
namespace {

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

/// Lets Python's handlers run, which only the main thread does. What they raise ends the call.
bool handle_signals() {
  if (gettid() == getpid()) {
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) {
      throw nb::python_error();
    }
  }
  return false;
}

/// The engine warns while it holds its own locks and not the GIL, and a Python warning can run any
/// code or raise. So warnings wait here until the call returns.
class Warnings {
 public:
  void add(std::string_view message) {
    const std::lock_guard lock(mutex_);
    messages_.emplace_back(message);
    pending_ = true;
  }

  void issue() {
    if (!pending_.exchange(false)) {
      return;
    }
    constexpr int kCallerOfThePackage = 2;
    for (const std::string& message : take()) {
      if (PyErr_WarnFormat(PyExc_RuntimeWarning, kCallerOfThePackage, "%s", message.c_str()) != 0) {
        throw nb::python_error();
      }
    }
  }

 private:
  std::vector<std::string> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(messages_, {});
  }

  std::atomic<bool> pending_ = false;
  std::mutex mutex_;
  std::vector<std::string> messages_;
};

class BoundRunner {
 public:
  BoundRunner(Runner runner, std::shared_ptr<Warnings> warnings)
      : runner_(std::move(runner)), warnings_(std::move(warnings)) {}

  nb::list outputs() const { return to_list(runner_.outputs()); }
  void cancel() { runner_.cancel(); }

  nb::dict run(const nb::list& feeds, const nb::list& out, std::optional<double> seconds) {
    const Views inputs(feeds);
    const Views buffers(out);
    if (busy_.exchange(true)) {
      throw Error("another thread is using this runner: prepare one for each thread");
    }
    const auto release = [](std::atomic<bool>* busy) { *busy = false; };
    const std::unique_ptr<std::atomic<bool>, decltype(release)> turn(&busy_, release);

    const std::optional<std::chrono::duration<double>> timeout(seconds);
    const Named<TensorView>* views =
        without_gil([&] { return &runner_.run(inputs.get(), buffers.get(), timeout); });
    warnings_->issue();
    nb::dict results;
    for (const auto& [name, view] : *views) {
      results[to_text(name)] =
          buffers.get().find(name) != nullptr ? to_tuple(view.shape()) : to_array(view.copy());
    }
    return results;
  }

 private:
  Runner runner_;
  std::shared_ptr<Warnings> warnings_;
  std::atomic<bool> busy_ = false;
};

nb::dict to_dict(const Named<Tensor>& tensors) {
  nb::dict result;
  for (const auto& [name, tensor] : tensors) {
    result[to_text(name)] = to_array(tensor);
  }
  return result;
}

struct BoundStream {
  nb::list inputs() const { return to_list(stream.inputs()); }
  nb::list outputs() const { return to_list(stream.outputs()); }
  void reset() { stream.reset(); }

  nb::dict run(const nb::list& feeds) {
    const Views views(feeds);
    const Named<Tensor> results = without_gil([&] { return stream.run(views.get()); });
    warnings->issue();
    return to_dict(results);
  }

  nb::dict state() const {
    return to_dict(without_gil([&] { return stream.state(); }));
  }

  void set_state(const nb::list& state) {
    const Views views(state);
    without_gil([&] { stream.set_state(views.get()); });
  }

  Stream stream;
  std::shared_ptr<Warnings> warnings;
};

class BoundSession {
 public:
  static BoundSession from_path(const nb::bytes& path, Options options) {
    const std::filesystem::path file(path.c_str());
    return {std::move(options), [&](const Options& all) { return Session(file, all); }};
  }

  static BoundSession from_bytes(nb::handle content, Options options) {
    const Buffer buffer(content);
    return {std::move(options), [&](const Options& all) {
              return Session::from_bytes(buffer.data(), buffer.bytes(), all);
            }};
  }

  nb::list inputs() const { return to_list(session_.inputs()); }
  nb::list outputs() const { return to_list(session_.outputs()); }

  nb::dict metadata() const {
    nb::dict result;
    for (const auto& [key, value] : session_.metadata()) {
      result[to_text(key)] = to_text(value);
    }
    return result;
  }

  nb::dict run(const nb::list& feeds, bool keep_on_device, std::optional<double> seconds) const {
    const Views views(feeds);
    const RunOptions options{keep_on_device, std::optional<std::chrono::duration<double>>(seconds)};
    return to_dict(call([&] { return session_.run(views.get(), options); }));
  }

  BoundStream* stream(const nb::list& initial) const {
    const Views views(initial);
    return std::make_unique<BoundStream>(
               BoundStream{call([&] { return session_.stream(views.get()); }), warnings_})
        .release();
  }

  nb::list run_streams(const nb::list& streams, const nb::list& frames) const {
    std::vector<Stream*> members;
    members.reserve(streams.size());
    for (const nb::handle stream : streams) {
      members.push_back(&nb::cast<BoundStream&>(stream).stream);
    }
    std::deque<Views> views;
    std::vector<Feeds> feeds;
    feeds.reserve(frames.size());
    for (const nb::handle frame : frames) {
      feeds.push_back(views.emplace_back(nb::cast<nb::list>(frame)).get());
    }
    nb::list results;
    for (const Named<Tensor>& own : call([&] { return session_.run_streams(members, feeds); })) {
      results.append(to_dict(own));
    }
    return results;
  }

  BoundRunner* prepare(const nb::list& shapes) const {
    Named<Shape> named;
    for (const nb::handle entry : shapes) {
      const auto fields = nb::cast<nb::tuple>(entry);
      Shape shape;
      if (!nb::try_cast(fields[1], shape)) {
        throw InvalidInput("the shape of \"" + to_name(fields[0]) + "\" is too large");
      }
      named.add(to_name(fields[0]), std::move(shape));
    }
    Runner runner = call([&] { return session_.prepare(named); });
    return std::make_unique<BoundRunner>(std::move(runner), warnings_).release();
  }

  nb::str info() const { return to_text(session_.info()); }
  nb::str scales() const { return to_text(session_.scales().to_json()); }

  nb::str explain(const nb::list& feeds, bool weights) const {
    const Views views(feeds);
    return to_text(call([&] { return session_.explain(views.get(), {weights}); }));
  }

  nb::tuple verify(const nb::list& feeds, std::optional<double> tolerance, const nb::list& expected,
                   bool reduces) const {
    const Views views(feeds);
    VerifyOptions options{tolerance};
    const Views expected_views(expected);
    options.expected = expected_views.get();
    std::string file;
    if (reduces) {
      options.reduced = [&](std::string_view bytes) { file = bytes; };
    }
    const std::string report = call([&] { return session_.verify(views.get(), options); });
    return nb::make_tuple(to_text(report), nb::bytes(file.data(), file.size()));
  }

  nb::str profile(const nb::list& feeds, int warmup, int runs, bool trace, bool texture) const {
    const Views views(feeds);
    const ProfileOptions options{warmup, runs, trace, texture};
    return to_text(call([&] { return session_.profile(views.get(), options); }));
  }

 private:
  template <class Loader>
  BoundSession(Options options, const Loader& load)
      : session_(call([&] {
          options.warn = [warnings = warnings_](std::string_view text) { warnings->add(text); };
          options.interrupt = handle_signals;
          return load(options);
        })) {}

  template <class Work>
  std::invoke_result_t<Work> call(const Work& work) const {
    auto result = without_gil(work);
    warnings_->issue();
    return result;
  }

  std::shared_ptr<Warnings> warnings_ = std::make_shared<Warnings>();
  Session session_;
};

void construct_options(Options* self, const std::string& backend, int device,
                       const std::string& precision, std::optional<int> threads, bool fuse,
                       bool fallback, const nb::list& outputs, std::optional<std::uint64_t> seed,
                       bool tune) {
  Options options{backend, device, precision, threads, fuse, fallback};
  for (const nb::handle name : outputs) {
    options.outputs.push_back(to_name(name));
  }
  options.seed = seed;
  options.tune = tune;
  std::construct_at(self, std::move(options));
}

void add_constants(Options& options, const nb::list& tagged, bool untyped) {
  const Views views(tagged);
  for (const auto& [name, view] : views.get()) {
    Constant constant(view.copy());
    constant.untyped = untyped;
    options.constants.add(name, std::move(constant));
  }
}

void add_state(Options& options, nb::handle output, nb::handle input) {
  options.state.add(to_name(output), to_name(input));
}

void add_context(Options& options, nb::handle input, std::int64_t samples) {
  options.context.add(to_name(input), samples);
}

void add_image(Options& options, nb::handle name, std::string format, std::vector<float> mean,
               std::vector<float> scale, bool flip, float noise_std, std::int64_t noise_size) {
  options.images.add(to_name(name), {std::move(format), std::move(mean), std::move(scale), flip,
                                     noise_std, noise_size});
}

void add_scale(Options& options, nb::handle input, double scale) {
  options.scales.inputs.add(to_name(input), scale);
}

void read_scales(Options& options, const nb::bytes& text) {
  options.scales = Scales::from_json({text.c_str(), text.size()});
}

void set_cache_dir(Options& options, const nb::bytes& path) {
  options.cache_dir = path.c_str();
}

nb::object to_host(const Tensor& tensor) {
  return to_array(without_gil([&] { return TensorView(tensor).copy(); }));
}

nb::list list_devices() {
  nb::list result;
  for (const Device& device : without_gil(devices)) {
    nb::dict entry;
    entry["backend"] = to_text(device.backend);
    entry["name"] = to_text(device.name);
    entry["available"] = device.available;
    entry["reason"] = to_text(device.reason);
    entry["index"] = device.index;
    entry["software"] = device.software;
    result.append(entry);
  }
  return result;
}

void define(nb::module_& module) {
  using namespace nb::literals;
  // A session that a daemon thread or a traceback holds at exit is no fault of the user's.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);

  module.def("version", [] { return to_text(version()); });
  module.def("devices", list_devices);
  define_deform_convolution(module);
  nb::class_<Limits>(module, "Limits")
      .def_rw("tensor_bytes", &Limits::tensor_bytes)
      .def_rw("memory_bytes", &Limits::memory_bytes)
      .def_rw("nodes", &Limits::nodes)
      .def_rw("loop_trips", &Limits::loop_trips);
  nb::class_<Options>(module, "Options")
      .def("__init__", construct_options, "backend"_a, "device"_a, "precision"_a,
           "threads"_a.none(), "fuse"_a, "fallback"_a, "outputs"_a, "seed"_a.none(), "tune"_a)
      .def("add_constants", add_constants, "values"_a, "untyped"_a)
      .def("add_state", add_state, "output"_a.none(), "input"_a.none())
      .def("add_context", add_context, "input"_a.none(), "samples"_a)
      .def("add_image", add_image, "name"_a.none(), "format"_a, "mean"_a, "scale"_a, "flip"_a,
           "noise_std"_a, "noise_size"_a)
      .def("add_scale", add_scale, "input"_a.none(), "scale"_a)
      .def("read_scales", read_scales, "text"_a)
      .def_rw("limits", &Options::limits)
      .def_rw("map_weights", &Options::map_weights)
      .def_rw("raw", &Options::raw)
      .def_rw("calibrate", &Options::calibrate)
      .def("set_cache_dir", set_cache_dir, "path"_a);
  nb::class_<Tensor>(module, "Tensor")
      .def("to_host", to_host)
      .def("cuda_device", cuda_device)
      .def("to_capsule", to_capsule);
  nb::class_<CudaView>(module, "CudaView")
      .def(nb::init<nb::handle, std::optional<std::uintptr_t>, bool>(), "capsule"_a,
           "stream"_a.none(), "writes"_a)
      .def_prop_ro("code",
                   [](const CudaView& view) { return static_cast<int>(view.get().dtype()); });
  nb::class_<BoundStream>(module, "Stream")
      .def("inputs", &BoundStream::inputs)
      .def("outputs", &BoundStream::outputs)
      .def("run", &BoundStream::run)
      .def("state", &BoundStream::state)
      .def("set_state", &BoundStream::set_state)
      .def("reset", &BoundStream::reset);
  nb::class_<BoundRunner>(module, "Runner")
      .def("outputs", &BoundRunner::outputs)
      .def("run", &BoundRunner::run, "feeds"_a, "out"_a, "timeout"_a.none())
      .def("cancel", &BoundRunner::cancel);
  nb::class_<BoundSession>(module, "Session")
      .def_static("from_path", &BoundSession::from_path)
      .def_static("from_bytes", &BoundSession::from_bytes)
      .def("inputs", &BoundSession::inputs)
      .def("outputs", &BoundSession::outputs)
      .def("metadata", &BoundSession::metadata)
      .def("info", &BoundSession::info)
      .def("run", &BoundSession::run, "feeds"_a, "keep_on_device"_a, "timeout"_a.none())
      .def("prepare", &BoundSession::prepare, nb::rv_policy::take_ownership)
      .def("stream", &BoundSession::stream, nb::rv_policy::take_ownership)
      .def("run_streams", &BoundSession::run_streams)
      .def("scales", &BoundSession::scales)
      .def("explain", &BoundSession::explain)
      .def("verify", &BoundSession::verify, "feeds"_a, "tolerance"_a.none(), "expected"_a,
           "reduces"_a)
      .def("profile", &BoundSession::profile, "feeds"_a, "warmup"_a, "runs"_a, "trace"_a,
           "texture"_a);
}

}  // namespace
}  // namespace lamina::python

NB_MODULE(_native, module) {
  lamina::python::define(module);
}
