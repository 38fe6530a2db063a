// The operators at the edges of an integer program.
#pragma once

#include "graph/graph.h"
#include "lamina/named.h"
#include "ops/operator.h"

namespace lamina::int16 {

/// Between float32 and integers at a scale, or from int16 to the same: the copy that writes state.
class Conversion final : public Operator {
 public:
  Conversion(DType type, double at) : to(type), scale(at) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  DType to;
  double scale;
};

/// Stands where a raw session takes or gives integers, until their width and scale are chosen.
class RawPort final : public Operator {
 public:
  explicit RawPort(DType to) : to_(to) {}

  bool is_input() const { return to_ == DType::float32; }

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

 private:
  DType to_;
};

/// The attribute of a node that writes state: the name of the input that it goes to.
constexpr const char* kStateAttribute = "int16_state";

/// Ends each output of state in a node of its own, which no branch or pass renames. If `is_raw`,
/// the float32 inputs become int16, and they and the outputs pass through a `RawPort`.
void mark_edges(Graph& graph, const Named<std::string>& state, bool is_raw);

}  // namespace lamina::int16
