// The fusion matrix: a producer u, an activation A and a combination E with another tensor x, in
// each of their usual spellings.
#pragma once

#include <functional>

#include "support/test_model.h"

namespace lamina::test {

/// Writes one graph of the matrix. Wherever files differ in how they say something, it asks
/// `choose` for a number below the count of the ways.
class MatrixWriter {
 public:
  using Choose = std::function<int(int count)>;

  explicit MatrixWriter(Choose chooser) : choose(std::move(chooser)) {}

  std::string node(const std::string& type, const Names& inputs, const Attributes& attributes = {});
  /// With its inputs in either order.
  std::string either_way(const std::string& type, const std::string& a, const std::string& b);
  /// An initializer or a Constant node.
  std::string constant(const Tensor& value);
  /// Of shape [] or [1].
  std::string number(float value);

  Choose choose;
  TestModel model;
  /// The type and the output of each node, but for Constant.
  Names types;
  Names values;
  /// That of u and x, whose axis 1 has 16 channels.
  int64_t rank = 0;

 private:
  // A file keeps to one habit for each.
  bool constant_nodes_ = choose(2) == 1;
  bool ranked_numbers_ = choose(2) == 1;
};

struct Producer {
  std::string name;
  /// That of u and x.
  Shape shape;
  Shape weight;
  /// Empty if there is none.
  Shape bias;
  /// `bias` may be an empty name.
  std::string (*write)(MatrixWriter&, const std::string& input, const std::string& weight,
                       const std::string& bias);
  /// That of its own input. Empty if it reads x.
  Shape input;
};

/// A producer's tensors: x is uniform in [1, 2], and the weights are such that u spans [-3, 3].
struct MatrixData {
  explicit MatrixData(Producer of);

  Producer producer;
  Tensor x;
  Tensor input;
  Tensor weight;
  Tensor bias;
  /// As the reference computes it.
  Tensor u;
};

struct Activation {
  const char* name;
  std::string (*write)(MatrixWriter&, const std::string& v);
};

struct Combination {
  const char* name;
  std::string (*write)(MatrixWriter&, const std::string& u, const std::string& x);
  /// It is x / u, for which u is first shifted to at least 1.
  bool divides_by_u = false;
  /// It is a maximum or minimum, which for a positive x hides much of the activation.
  bool selects = false;
};

/// One of A(u), E(u, x), A(E(u, x)) and E(A(u), x).
struct Cell {
  std::string name() const;
  void write(MatrixWriter& writer, const MatrixData& data) const;

  const Activation* before = nullptr;
  const Combination* combination = nullptr;
  const Activation* after = nullptr;
};

std::vector<Cell> all_cells();

/// The 3x3 convolution, with and without bias.
std::vector<Producer> convolutions();

/// Every other kind, and no producer at all.
std::vector<Producer> other_producers();

}  // namespace lamina::test
