// Carries state and context from one frame to the next.
#pragma once

#include "runtime/batching.h"

namespace lamina {

/// What all streams of a session share; any number of threads may use it at once.
///
/// Each stream's own part is what it has *carried*: for each input its state, or samples that end
/// with its context, or no tensor, which stands for zeros. Nothing here changes a carried tensor,
/// so a frame that fails leaves no trace.
class Streamer {
 public:
  explicit Streamer(StreamModel model) : model_(std::move(model)), batcher_(model_) {}

  const StreamModel& model() const { return model_; }
  const Batcher& batcher() const { return batcher_; }

  /// The graph's inputs. `frame` has a checked tensor for each one that is no state.
  Tensors inputs_for(const Tensors& carried, Tensors frame) const;

  /// What a run on `inputs` carries on. Moves the state out of `outputs`, which keeps the results.
  Tensors carry(Tensors inputs, Tensors& outputs) const;

  /// A copy, with the context cut to its length. Zeros appear, for a batch of one, wherever their
  /// shape does not depend on the frame to come.
  Tensors snapshot(const Tensors& carried) const;

 private:
  void fill_zeros(Tensors& inputs) const;
  Tensors likely_start(const Tensors& carried) const;

  const StreamModel model_;
  const Batcher batcher_;
  Memo<std::vector<Shape>> zero_shapes_;
};

}  // namespace lamina
