// A graph that grows by trial: it follows the shapes of several runs, and takes back what does not
// fit them all.
#pragma once

#include <array>

#include "base/function_ref.h"
#include "ops/facts.h"
#include "support/test_model.h"

namespace lamina::test {

class Sketch {
 public:
  /// A session is fed this many sizes in turn.
  static constexpr int kRuns = 3;
  using Shapes = std::array<Shape, kRuns>;
  using Ids = std::vector<ValueId>;

  /// The graph as a model, with all that the test needs to know of it.
  struct Result {
    TestModel model;
    std::array<Feeds, kRuns> feeds;
    /// The types of the nodes that each run has to compute.
    std::array<Names, kRuns> computed;
  };

  Sketch(unsigned seed, int64_t most_elements) : random(seed), most_elements_(most_elements) {}

  ValueId input(const Shapes& shapes, float low = -1, float high = 1);
  ValueId constant(const Tensor& value);
  Ids nodes(const std::string& type, const Ids& inputs, int outputs, Attributes attributes = {});
  void output(ValueId id);

  /// Calls `add`. If that throws, or a node that it added is invalid, empty or too large in some
  /// run, removes the nodes again and gives false.
  bool attempt(FunctionRef<void()> add);

  const Shape& shape(ValueId id, int run = 0) const { return facts_[run][id].shape; }
  Shapes shapes(ValueId id) const;
  /// Whether the axis has one size in all runs.
  bool is_fixed(ValueId id, int64_t axis) const;
  bool is_read(ValueId id) const;

  /// Leaves out what no output needs.
  Result finish();

  /// A line for each input, node and output of the finished graph, by their names in the model.
  std::string listing() const;

  TestModel random;

 private:
  ValueId add_value(const Tensor& constant = {});

  int64_t most_elements_;
  Graph graph_;
  std::array<Facts, kRuns> facts_;
  std::map<ValueId, std::array<Tensor, kRuns>> feeds_;
  Names names_;
};

/// Draws a graph of any of the operators that the passes and layouts have to deal with.
Sketch draw_graph(unsigned seed);

}  // namespace lamina::test
