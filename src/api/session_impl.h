// What a session and its runners and streams share.
#pragma once

#include "inspect/reports.h"
#include "lamina/session.h"
#include "runtime/executable.h"
#include "runtime/stream.h"

namespace lamina {

class Session::Impl {
 public:
  static std::shared_ptr<const Impl> load(const Options& options, FunctionRef<Model()> read);

  Impl(const Options& options, FunctionRef<Model()> read);

  /// The outputs' types and sizes, as far as they follow from inputs of these types.
  std::vector<ValueInfo> infer_outputs(std::span<const TensorType> types) const;

  /// Throws `InvalidInput` for a feed of an input that `constants` has fixed.
  void refuse_fixed(const Feeds& feeds) const;

  /// A checked tensor for each input, in order.
  std::vector<Tensor> gather(const Feeds& feeds) const;

  /// Puts the file's samples in the place of those inputs that were left out.
  std::vector<Tensor> with_samples(std::vector<Tensor> tensors,
                                   std::span<const ValueInfo> declared) const;

  Model model;
  std::optional<WeightCount> weights;
  Machine machine;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::optional<Executable> executable;

  std::optional<Streamer> streamer;
  /// What a stream's frame takes and gives.
  std::vector<ValueInfo> frame_inputs;
  std::vector<ValueInfo> frame_outputs;

 private:
  /// A file seldom declares an intermediate tensor, so the shape rules are tried on inputs of a
  /// likely size. That gives the type and the rank; sizes count only if none was made up.
  void complete_outputs();

  void prepare_streams(const Options& options);

  std::vector<std::string> fixed_names_;
};

}  // namespace lamina
