// What `lamina run` does with one set of input files, before the model runs and after.
#pragma once

#include "destination.h"
#include "material.h"

namespace lamina::cli {

class Job {
 public:
  /// Loads the model and the labels.
  explicit Job(const Request& request);

  const Session& session() const { return session_; }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }

  /// Reads the inputs that `request` names. `destination` is null without `-o`.
  Material read(const Request& request, const Destination* destination) const;

  Named<Tensor> run(const Material& material) const;

  /// Ranks the classes, and writes to `path` if there is one.
  RunResult conclude(const Named<Tensor>& outputs, const Material& material,
                     const std::optional<std::string>& path) const;

 private:
  const Request& request_;
  Options options_;
  Session session_;
  std::vector<ValueInfo> outputs_;
  std::optional<Labels> labels_;
};

}  // namespace lamina::cli
