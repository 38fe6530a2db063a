// A run that a profile repeats.
#pragma once

#include <string>
#include <vector>

#include "runtime/executable.h"

namespace lamina {

class Workload {
 public:
  /// `textures` may name the inputs and outputs that are to be textures, as in a camera's program.
  Workload(const Model& model, const Executable& executable, std::vector<Tensor> inputs,
           const std::vector<std::string>* textures);

  const Executable& executable() const { return executable_; }
  std::span<const Tensor> inputs() const { return inputs_; }

  /// Returns once the device has finished too. The observer may be null.
  void run(StepObserver* observer) const;

 private:
  const Executable& executable_;
  std::vector<Tensor> inputs_;
  /// For each output its texture, or no tensor. Empty if nothing is a texture.
  std::vector<Tensor> screens_;
  Executable::Staying staying_;
};

}  // namespace lamina
