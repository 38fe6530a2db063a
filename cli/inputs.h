// A model's inputs, from the files and shapes on the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lamina/session.h"
#include "picture/tensors.h"
#include "sound/tensors.h"

namespace lamina::cli {

struct InputOptions {
  /// Each is `[NAME=]FILE`. Those without a name go to the other inputs, in the model's order.
  std::vector<std::string> files;
  /// Each is `[NAME=]1x3x224x224`, matched to inputs in the same way.
  std::vector<std::string> shapes;
  std::uint64_t seed = 0;
  SoundOptions sound;
};

/// What becomes of an input that has no file. An optional one is left out, unless it has a shape.
enum class Missing { refused, random };

struct LoadedInputs {
  Named<Tensor> tensors;
  /// Whether any was read from a picture.
  bool has_picture = false;
  /// That of those which were read from sound.
  std::optional<int> rate;
};

/// The input that `NAME=VALUE` names, or null. Names and paths may both hold '=', so a name counts
/// only if the model has it. The longest wins.
const ValueInfo* named_input(const std::string& argument, const std::vector<ValueInfo>& inputs);

Named<Shape> given_shapes(const InputOptions& options, const std::vector<ValueInfo>& inputs);

/// Sorts the files of several recordings into a list for each: the first file of each input, then
/// the second. `needed` are those of `inputs` that are no state.
std::vector<std::vector<std::string>> group_files(const std::vector<std::string>& files,
                                                  const std::vector<ValueInfo>& needed,
                                                  const std::vector<ValueInfo>& inputs);

LoadedInputs load_inputs(const std::vector<ValueInfo>& inputs, const InputOptions& options,
                         const PictureOptions& picture_options, Missing missing,
                         const Limits& limits);

/// Each file is `[NAME=]FILE`, for an output.
Named<Tensor> load_expected(const std::vector<ValueInfo>& outputs,
                            const std::vector<std::string>& files);

/// The content of a .npy or .pb file.
Tensor decode_array(std::string_view bytes);

/// Valid for as long as the tensors are.
Feeds feeds_of(const Named<Tensor>& tensors);

}  // namespace lamina::cli
