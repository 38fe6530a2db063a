// Each value of the model in the widths that its readers ask for.
#pragma once

#include <unordered_map>

#include "backends/int16/lowering/linear.h"
#include "backends/int16/lowering/scaling.h"

namespace lamina::int16 {

/// Adds the identities, unit diagonals and conversions that it takes, each once. `id` is always a
/// float32 value of the normal form, and results are values of the integer program.
class Forms {
 public:
  enum class Width { real, narrow, wide };

  Forms(Rewriter& rewriter, const Settings& settings, Store& store, bool fuse);

  const Scaling& scaling() const { return scaling_; }
  double scale_of(ValueId integer) const { return rewriter_.graph().values[integer].scale; }

  // What a value is. One that none of these is told of is real.

  void define_view(const Node& view);
  void define_narrow(ValueId id, ValueId integer);
  /// It is computed when it is first read, and until then can be changed.
  void define_linear(ValueId id, Linear linear);
  /// It is computed now, with the addend as its b.
  void define_sum(ValueId id, const Linear& linear, double scale, ValueId addend);

  Width width(ValueId id) const { return entries_[id].width; }
  /// Null once it is computed.
  Linear* waiting(ValueId id);

  /// The scale that its sums have, or would get if nothing else were asked.
  double wide_scale(ValueId id);
  /// Lowers the scale of a waiting one to this, or further to keep uniform weights exact.
  void prefer_scale(ValueId id, double scale);

  /// Makes the value itself available.
  void need_real(ValueId id);
  /// At the scale of its class.
  ValueId narrow(ValueId id);
  ValueId narrow_at(ValueId id, double scale);
  /// Only for one whose width is that.
  ValueId wide(ValueId id);

  /// The curve of `id`, in a value named after `result`, by the step that gives `id` if it can.
  ValueId activate(ValueId id, const Curve& curve, ValueId result, double scale,
                   const std::vector<int>& origins);

  /// An integer of 16 bits times `weight`, as 32.
  Linear times(ValueId integer, double weight) const;

  /// A new value that holds the numbers of `id`.
  ValueId add_twin(ValueId id, double scale);
  /// Adds the layer, and gives its sums.
  ValueId add_layer(const Linear& linear, double scale, ValueId id, ValueId addend = kNoValue);

 private:
  struct Entry {
    Width width = Width::real;
    /// By width.
    std::array<ValueId, 3> forms = {kNoValue, kNoValue, kNoValue};
    /// An input, before it gets the scale of its class.
    ValueId arrived = kNoValue;
    std::optional<Linear> linear;
    std::optional<double> preferred_scale;
    const Node* view = nullptr;
  };

  ValueId form(ValueId id, Width width);
  ValueId make_narrow(ValueId id);
  ValueId quantized(ValueId id);

  Rewriter& rewriter_;
  const Settings& settings_;
  Store& store_;
  bool fuse_;
  Scaling scaling_;
  Quantizer quantizer_;
  std::vector<Entry> entries_;
  /// The node that writes each value of sums, while it has no PWL.
  std::unordered_map<ValueId, std::size_t> bare_layers_;
};

/// What the largest weight of a layer becomes, unless its sums need more room.
constexpr double kUnitWeight = 16384;

}  // namespace lamina::int16
