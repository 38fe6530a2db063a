// Naming the classes that a model scores highest.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lamina/value_info.h"

namespace lamina::cli {

struct Class {
  std::int64_t index;
  std::string label;
  /// As the model gives it.
  double score;
  double probability;
};

/// For each item of a batch, its classes from the likeliest down.
using Rankings = std::vector<std::vector<Class>>;

class Labels {
 public:
  /// Reads UTF-8 text with a label on each line that is not blank. Refuses a model that does not
  /// have exactly one output.
  Labels(std::string path, const std::vector<ValueInfo>& outputs);

  /// Applies softmax, unless all the scores lie in 0..1, as after a softmax or a sigmoid.
  Rankings rank(const std::string& name, const Tensor& scores, int top) const;

 private:
  std::string path_;
  std::vector<std::string> labels_;
};

}  // namespace lamina::cli
