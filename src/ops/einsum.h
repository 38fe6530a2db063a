// Einsum: sums of products, which an equation of letters describes.
#pragma once

#include <string>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

class Einsum final : public Operator {
 public:
  /// One character for each axis, those that an ellipsis stands for included.
  struct Labels {
    std::vector<std::string> inputs;
    std::string result;
  };

  explicit Einsum(const Node& node);

  /// They depend only on the ranks of the inputs.
  Labels labels(const Arguments& inputs) const;

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

 private:
  struct Loop;

  [[noreturn]] void refuse(std::string_view reason) const;
  std::string parse_term(std::string term) const;
  /// How many axes of an input its term's ellipsis stands for.
  int64_t unnamed_axes(const std::string& term, const Fact& input) const;
  Loop loop_of(const Arguments& inputs) const;

  std::string equation_;
  std::vector<std::string> terms_;
  std::string result_;
};

}  // namespace lamina
