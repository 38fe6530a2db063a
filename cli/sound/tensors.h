// Between sound and a model's tensors.
#pragma once

#include <optional>

#include "lamina/value_info.h"
#include "sound/sound.h"

namespace lamina::cli {

struct SoundOptions {
  /// What the model takes; a file of another rate is converted.
  std::optional<int> rate;
  /// What the model gives, if that is another.
  std::optional<int> output_rate;
  bool mono = false;
};

/// In the input's type and axes. Says what it converts, and refuses what it cannot.
Tensor sound_to_tensor(Sound sound, std::string_view path, const ValueInfo& input,
                       const SoundOptions& options);

/// Refuses an output that could not be sound, as far as is known of it.
void check_is_sound(const ValueInfo& output);

/// Warns of samples that the file will not hold.
Sound tensor_to_sound(const std::string& name, const Tensor& tensor, int rate);

}  // namespace lamina::cli
