// The scales of the tensors of 16 bits, and the room that those of 32 need.
#pragma once

#include <optional>

#include "backends/int16/lowering/rewriter.h"
#include "backends/int16/settings.h"
#include "base/function_ref.h"

namespace lamina::int16 {

/// Without calibration. It holds magnitudes of up to 16.
constexpr double kDefaultScale = 2048;

/// The largest power of two that leaves the headroom. Ratios of such scales are exact weights.
double scale_for_range(double range, double headroom);

/// The values that must share a scale: a view and its input, a Concat and its parts, and both ends
/// of a state.
class ScaleClasses {
 public:
  struct Part {
    ValueId id;
    ValueId concat;
    /// What it is a view of, or itself.
    ValueId source;
    bool has_other_readers;
  };

  /// A part of a Concat that `joins` leaves out keeps its scale, and the Concat gets a copy.
  ScaleClasses(const Rewriter& rewriter, FunctionRef<bool(const Part&)> joins);

  /// The same for all of a class.
  ValueId leader(ValueId id) const { return leaders_[id]; }

 private:
  std::vector<ValueId> leaders_;
};

/// For the values of the rewriter's old nodes.
class Scaling {
 public:
  Scaling(const Rewriter& rewriter, const Settings& settings);

  /// What the value has when it is held in 16 bits.
  double scale(ValueId id) const { return scales_[id]; }

  /// What an input arrives in. It is another only if two inputs of a class were given two.
  double input_scale(ValueId id) const;

  /// What a node that writes state must give.
  double state_scale(const Node& node) const;

  /// The largest magnitude in calibration.
  std::optional<double> range(ValueId id) const;

  /// The largest scale at which 32 bits hold the value. `bound` is what it cannot exceed.
  double sum_scale_limit(ValueId id, double bound) const;

 private:
  std::vector<double> scales_of_classes(const Rewriter& rewriter) const;
  std::optional<double> given_scale(std::string_view name) const;

  const Graph& graph_;
  const Settings& settings_;
  std::vector<double> scales_;
};

}  // namespace lamina::int16
