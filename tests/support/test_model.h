// Builds small ONNX models, with seeded random sizes, weights and inputs.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "graph/attributes.h"
#include "lamina/lamina.h"

namespace lamina::test {

using std::int64_t;
using Names = std::vector<std::string>;

/// Each method that makes a value gives its name. A node is named after its first output.
class TestModel {
 public:
  explicit TestModel(unsigned seed = 0) : random_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  Shape sizes(int64_t count, int64_t low, int64_t high);
  Shape permutation(int64_t count);

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  Tensor uniform(Shape shape, float low = -1, float high = 1);

  /// From here on, `uniform` gives only values that bfloat16 holds.
  void draw_bfloat16() { draws_bfloat16_ = true; }

  std::string input(Tensor feed);
  std::string input(Shape shape) { return input(uniform(std::move(shape))); }

  /// An input that arrives in one of the layouts that earlier steps may leave: dense, channels
  /// last, a slice of more channels, or with its axes in any order and one of them reversed.
  std::string input_in_any_layout(const Shape& shape);

  std::string constant(const Tensor& value);
  std::string constant(Shape shape) { return constant(uniform(std::move(shape))); }
  std::string scalar(float value);
  std::string integers(const Shape& values);

  std::string node(const std::string& type, const Names& inputs, const Attributes& attributes = {});
  Names nodes(const std::string& type, const Names& inputs, int outputs,
              const Attributes& attributes = {});
  void output(const std::string& name) { outputs_.push_back(copied(name)); }

  /// From here on, inputs and outputs pass through a copy. A GPU then has them as it has any value
  /// between two steps: padded, and in its own precision.
  void copy_at_edges() { copies_at_edges_ = true; }

  Shape shape_of(const std::string& name) const;

  /// The model's inputs take any shape. A small one is also saved for the fuzzer, if
  /// `LAMINA_TEST_SEEDS` names a folder.
  Session load(const Options& options = {}) const;
  std::string file() const { return file(outputs_, false); }
  Feeds feeds() const;

 private:
  std::string copied(const std::string& name);
  std::string fresh_name(const std::string& stem) { return stem + std::to_string(names_++); }
  std::string file(const Names& outputs, bool fixed_shapes) const;
  Session load(const Options& options, const Names& outputs, bool fixed_shapes) const;

  std::mt19937 random_;
  int names_ = 0;
  bool copies_at_edges_ = false;
  bool draws_bfloat16_ = false;
  std::string graph_;
  Named<Tensor> inputs_;
  Names outputs_;
};

}  // namespace lamina::test
