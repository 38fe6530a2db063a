// From a request to a session's options and a stream's inputs.
#pragma once

#include "commands.h"

namespace lamina::cli {

Options options_of(const Request& request);
PictureOptions picture_options(const Request& request, const Options& options);

struct Material {
  /// For the stream's own inputs.
  Named<Tensor> frames;
  /// For those states that have a file.
  Named<Tensor> initial;
  /// For an output that is sound.
  std::optional<int> rate;
};

/// Every command runs a stream, which without state and context is the plain model.
Material material_for(const Session& session, const Options& options, const Request& request,
                      Missing missing, bool writes_picture = false);

}  // namespace lamina::cli
