// What a session and its runners and streams share.
#pragma once

#include "base/watch.h"
#include "inspect/reports.h"
#include "lamina/session.h"
#include "runtime/executable.h"
#include "runtime/stream.h"

namespace lamina {

class Session::Impl {
 public:
  static std::shared_ptr<const Impl> load(const Options& options, FunctionRef<Model()> read);

  Impl(const Options& options, std::shared_ptr<Allowance> given, FunctionRef<Model()> read);

  /// The outputs' types and sizes, as far as they follow from inputs of these types.
  std::vector<ValueInfo> infer_outputs(std::span<const TensorType> types) const;

  /// Throws `InvalidInput` for a feed of an input that `constants` has fixed.
  void refuse_fixed(const Feeds& feeds) const;

  /// A checked tensor for each input, in order. The file's samples stand in for inputs that are
  /// left out, and a texture is copied to the device.
  std::vector<Tensor> gather(const Feeds& feeds, std::span<const ValueInfo> declared) const;
  std::vector<Tensor> gather(const Feeds& feeds) const { return gather(feeds, inputs); }

  /// Throws `InvalidInput` unless that input or output can be a texture.
  const Accelerator& texture_device(std::string_view name) const;

  const std::shared_ptr<Allowance> allowance;
  Model model;
  std::optional<WeightCount> weights;
  Machine machine;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::optional<Executable> executable;
  /// The inputs and outputs that are pixels of four bytes.
  std::vector<std::string> four_byte_images;

  bool is_raw = false;

  std::optional<Streamer> streamer;
  /// What a stream's frame takes and gives.
  std::vector<ValueInfo> frame_inputs;
  std::vector<ValueInfo> frame_outputs;
  Executable::Staying state_outputs;

 private:
  /// A file seldom declares an intermediate tensor, so the shape rules are tried on inputs of a
  /// likely size. That gives the type and the rank; sizes count only if none was made up.
  void complete_outputs();

  void prepare_streams(const Options& options);

  std::vector<std::string> fixed_names_;
  bool borrows_gl_context_ = false;
};

}  // namespace lamina
