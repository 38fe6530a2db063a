// A linear operation in real numbers, whose integers wait for its scale to be chosen.
#pragma once

#include <map>
#include <set>

#include "backends/int16/layer.h"
#include "backends/int16/lowering/rewriter.h"
#include "backends/int16/pwl_design.h"
#include "base/guarded.h"

namespace lamina::int16 {

/// gain (weights x) + bias. Without weights it is a scale-shift, or with two inputs their product.
struct Linear {
  bool is_product() const { return layer.kind == Layer::Kind::diagonal && inputs.size() == 2; }

  /// Multiplies the result by a constant and adds another. Each broadcasts into it, or is no
  /// tensor. False, with nothing changed, if they vary along an axis that the weights do not.
  bool absorb(Tensor factor, Tensor addend);

  /// All but its numbers.
  Layer layer;
  /// Of 16 bits.
  std::vector<ValueId> inputs;
  std::string name;
  std::vector<int> origins;

  Matrix::Form form;
  /// No tensor stands for ones.
  Tensor weights;
  int64_t output_stride = 0;
  /// Where each term's weight lies in an output's.
  std::vector<int64_t> term_offsets;

  /// That of the gain and the bias, which broadcast into the result.
  Shape channels;
  std::vector<double> gain = {1};
  std::vector<double> bias = {0};
  /// The value of the model whose range the sums must hold.
  ValueId measured = kNoValue;
  /// It is added to something far larger, so coarse weights do no harm.
  bool is_outweighed = false;
};

/// What the programs of a session share, whatever their sizes.
class Store {
 public:
  explicit Store(std::function<void(std::string_view)> warn) : warn_(std::move(warn)) {}

  /// Unless it has said the same before.
  void warn(const std::string& message);

  /// An equal one that is in use, or else this.
  std::shared_ptr<const Matrix> share(Matrix matrix);
  std::shared_ptr<const Pwl> pwl(const Curve& curve, const PwlGoal& goal);

 private:
  std::function<void(std::string_view)> warn_;
  Guarded<std::set<std::string>> warned_;
  Guarded<std::multimap<std::size_t, std::weak_ptr<const Matrix>>> matrices_;
  Guarded<std::map<std::string, std::shared_ptr<const Pwl>>> pwls_;
};

/// Turns linear operations into layers. An unrolled cell asks the same again and again.
class Quantizer {
 public:
  Quantizer(Rewriter& rewriter, Store& store) : rewriter_(rewriter), store_(store) {}

  struct Extent {
    /// The largest weight, for inputs in integers.
    double largest = 0;
    double largest_bias = 0;
    /// What no sum can exceed.
    double bound = 0;
    /// Whether all weights are equally large, so that their rounding errors add up.
    bool is_uniform = true;
  };

  Extent measure(const Linear& linear);

  /// The node without its outputs. A product has only its own scale.
  Node quantize(const Linear& linear, double sum_scale, ValueId addend = kNoValue);

 private:
  /// All that the integers depend on, but the scale of the sums.
  using Key = std::tuple<const void*, std::vector<int64_t>, std::vector<double>>;

  /// Warns if most of the weights are all but lost.
  void check_rounding(const Linear& linear, double sum_scale) const;
  Key key_of(const Linear& linear) const;
  std::vector<double> term_scales(const Linear& linear) const;

  Rewriter& rewriter_;
  Store& store_;
  std::map<Key, Extent> extents_;
  std::map<std::pair<Key, double>, std::shared_ptr<const Matrix>> matrices_;
};

}  // namespace lamina::int16
