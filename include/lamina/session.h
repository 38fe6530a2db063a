// Loading a model and running it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/limits.h"
#include "lamina/named.h"
#include "lamina/scales.h"
#include "lamina/tensor.h"
#include "lamina/value_info.h"

namespace lamina {

/// The value of an input that is fixed for good.
struct Constant {
  /// Of the input's own type and shape.
  Constant(Tensor tensor) : value(std::move(tensor)) {}

  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Constant(T number) : value(dtype_of<T>(), {}), untyped(true) {
    *value.data<T>() = number;
  }

  Tensor value;
  /// Mere numbers, which take the input's type if it can hold them. A single one also takes its
  /// number of axes.
  bool untyped = false;
};

/// Says that an input or output of the shape [N, C, H, W] is passed as 8-bit pixels, [N, H, W,
/// bytes in a pixel]. The model's channels are red, green and blue, or one of grey.
struct Image {
  /// The bytes of a pixel: "grey", "rgb", "bgr", "rgba" or "bgra".
  std::string format = "rgb";
  /// The model's value is (level - mean) * scale. One for all of its channels, or one for each.
  std::vector<float> mean = {0};
  std::vector<float> scale = {1};
  /// The pixels' rows run from the bottom up, as OpenGL's do.
  bool flip = false;
  /// For an input: the deviation of Gaussian noise that is added to the model's values, from a
  /// table of that size.
  float noise_std = 0;
  std::int64_t noise_size = 491;
};

struct Options {
  /// "cpu"; "cuda", "gles", "opencl" or "vulkan" for a GPU; "int16" for integer arithmetic; or
  /// "reference": plain loops over the file's own nodes, slow and simple to trust.
  std::string backend = "cpu";
  /// Which of the backend's devices.
  int device = 0;
  /// Never lowered unasked. On a GPU, "f16" stores tensors in 16 bits and still sums in 32. On
  /// "cuda", "tf32" multiplies float32 tensors on the tensor cores, with 10 bits of mantissa. On
  /// "cpu", "bf16" lets products round their factors to 7 bits, if it has AVX-512 BF16 or AMX.
  std::string precision = "f32";
  /// The most threads that one run uses, the caller's among them. By default `LAMINA_THREADS`,
  /// else the cores that this process may use.
  std::optional<int> threads;
  /// False: one step a node, and nothing folded into weights.
  bool fuse = true;
  /// False: a node that the backend lacks is an error, rather than a slow step.
  bool fallback = true;
  /// The tensors to compute, intermediate ones too. By default the model's outputs. An input that
  /// these do not need becomes optional.
  std::vector<std::string> outputs;
  /// Receives warnings, which otherwise go to standard error.
  std::function<void(std::string_view)> warn;
  /// For random operators. By default each session draws its own.
  std::optional<std::uint64_t> seed;
  /// Inputs that are fixed for good, and folded: `{{"sr", 16000}}`. They are inputs no longer.
  Named<Constant> constants;
  /// For streams: each output's name, with the input that it becomes in the next frame.
  Named<std::string> state;
  /// For streams: how many of an input's last samples, along its last axis, go before each frame.
  Named<std::int64_t> context;
  /// The inputs and outputs that are passed as pixels.
  Named<Image> images;
  /// Where compiled GPU kernels and tuned tiles are kept; empty for nowhere. By default
  /// `LAMINA_CACHE_DIR`, else "lamina" in the user's cache folder.
  std::optional<std::filesystem::path> cache_dir;
  /// On a GPU: times each tile size for each kind of layer that has not been timed yet, and
  /// remembers the fastest for all later sessions.
  bool tune = false;
  /// For "gles": works in the EGL context that is current on this thread, so that runs can take and
  /// give its textures. It must be current for each use of the session, and outlive it.
  bool borrow_gl_context = false;
  /// For "int16": `{{{"input", 1024}}}`, or what calibration found.
  Scales scales;
  /// For "int16": float32 inputs, outputs and state are passed as their integers.
  bool raw = false;
  /// For "int16": runs in float instead, and notes the ranges for `Session::scales`.
  bool calibrate = false;
  Limits limits;
  /// Weights that lie aligned in their file, as external data does, are read from there and not
  /// copied. The files must then stay unchanged for as long as the session lives.
  bool map_weights = false;
  /// Asked about every 50 ms of any long call, loading included, on the thread that made it. True
  /// stops the call with `Cancelled`. What it throws, the call throws.
  std::function<bool()> interrupt;
};

/// A model as one C99 file and its header.
struct CSource {
  std::string header;
  std::string source;
  /// The size of its struct of state. It needs nothing else but a little stack.
  std::int64_t ram_bytes = 0;
  /// The size of its constants, without the code.
  std::int64_t flash_bytes = 0;
};

struct RunOptions {
  /// What a GPU computed stays there, to be fed to a later run, and the run does not wait for it.
  bool keep_on_device = false;
  /// After this long, the run throws `Cancelled`.
  std::optional<std::chrono::duration<double>> timeout;
};

struct ExplainOptions {
  /// For "int16": adds each step's integer weights.
  bool weights = false;
};

struct ProfileOptions {
  int warmup = 3;
  int runs = 20;
  /// Adds the key "trace": a few runs, step by step, in the trace-event format that Perfetto opens.
  bool trace = false;
  /// For "gles": the inputs and outputs that are pixels of four bytes are textures.
  bool texture = false;
};

using Feeds = Named<TensorView>;

struct VerifyOptions {
  /// The relative L2 error that floating-point values may have. By default it follows their type:
  /// 1e-4, or 5e-3 for float16 and 2e-2 for bfloat16. On "int16" it is 1e-2.
  std::optional<double> tolerance;
  /// What some of the outputs should be.
  Feeds expected;
  /// Receives the first step at fault, if there is one, as an ONNX file that holds its inputs.
  std::function<void(std::string_view file)> reduced;
};

class LAMINA_API Session;

/// A model planned for one set of input shapes. It serves one thread at a time, and keeps what it
/// needs of its session alive.
class LAMINA_API Runner {
 public:
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  /// The real shapes. An axis that depends on data has no size.
  const std::vector<ValueInfo>& outputs() const;

  /// Writes each output into the buffer of its name in `out`, or else into the runner's own
  /// memory, which the next run overwrites. Gives views of all outputs, in the model's order.
  ///
  /// A buffer has the output's type and shape. For an output whose shape depends on data, it is
  /// dense and at least large enough. Unless a shape depends on data or a node falls back to the
  /// reference, a run allocates nothing.
  const Named<TensorView>& run(const Feeds& feeds, const Named<TensorView>& out = {},
                               std::optional<std::chrono::duration<double>> timeout = {});

  /// From any thread: makes the run in progress throw `Cancelled`.
  void cancel();

 private:
  friend class Session;
  class LAMINA_INTERNAL Impl;
  explicit Runner(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

/// Carries `Options::state` and `Options::context` from frame to frame. It serves one thread at a
/// time, throws `Error` in a second one, and keeps what it needs of its session alive.
class LAMINA_API Stream {
 public:
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// The session's without the state. An input of fixed length is shorter by its context.
  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;

  /// The outputs that are no state, in the model's order. A run that throws changes nothing.
  Named<Tensor> run(const Feeds& feeds);

  /// A copy of all that is carried, by input: each state, and the samples of each context. Before
  /// the first frame it has zeros for a batch of one, and lacks those whose shape awaits a frame.
  Named<Tensor> state() const;

  /// Replaces all that is carried with a copy of this. What it leaves out starts as zeros.
  void set_state(const Feeds& state);

  /// Back to the initial state.
  void reset();

 private:
  friend class Session;
  class LAMINA_INTERNAL Impl;
  explicit Stream(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

/// A loaded model. Any number of threads may use it at once, and its copies share it.
class LAMINA_API Session {
 public:
  /// The file may be changed or removed afterwards, except with `Options::map_weights`.
  explicit Session(const std::filesystem::path& model, const Options& options = {});

  /// From the bytes of a file that has no external data. They may be freed afterwards.
  static Session from_bytes(const void* bytes, std::size_t size, const Options& options = {});

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;

  /// The file's `metadata_props`.
  const std::map<std::string, std::string>& metadata() const;

  /// The outputs, in the model's order.
  Named<Tensor> run(const Feeds& feeds) const;
  Named<Tensor> run(const Feeds& feeds, const RunOptions& options) const;

  /// Plans, packs and warms up for these input shapes; if a shape depends on data, the first run
  /// does that. An input of fixed shape may be left out.
  Runner prepare(const Named<Shape>& shapes = {}) const;

  /// A new stream, whose state starts as given, else as zeros.
  Stream stream(const Feeds& initial = {}) const;

  /// A frame of each stream, with the results that it would get alone. Streams run as one batch
  /// wherever that is sure to keep them apart. If this throws, no stream has changed.
  std::vector<Named<Tensor>> run_streams(const std::vector<Stream*>& streams,
                                         const std::vector<Feeds>& feeds) const;

  /// JSON: the file's producer, opsets, inputs, outputs, metadata, operators and weights.
  std::string info() const;

  /// JSON: the steps that a run on these inputs takes, and why a node is not fused or not run.
  std::string explain(const Feeds& feeds) const;
  std::string explain(const Feeds& feeds, const ExplainOptions& options) const;

  /// JSON: each step of a real run, against the file's own nodes in plain loops.
  std::string verify(const Feeds& feeds, const VerifyOptions& options = {}) const;

  /// JSON: all of `explain`, the time of whole runs, and each step's against the machine's limits.
  std::string profile(const Feeds& feeds, const ProfileOptions& options = {}) const;

  /// With `Options::calibrate`: the scales that suit all its runs and streams so far.
  Scales scales() const;

  /// With `Options::raw`: a stream's frame of these shapes, as `prefix`.h and `prefix`.c. An input
  /// of fixed shape may be left out, and so may one whose only open axis is a batch of one.
  CSource export_c(const std::string& prefix, const Named<Shape>& shapes = {}) const;

 private:
  friend class Runner;
  friend class Stream;
  class LAMINA_INTERNAL Impl;
  explicit Session(std::shared_ptr<const Impl> impl);

  std::shared_ptr<const Impl> impl_;
};

}  // namespace lamina
