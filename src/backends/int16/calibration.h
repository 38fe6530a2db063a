// Runs a model in floats, and notes how large each tensor of its normal form gets.
#pragma once

#include <mutex>

#include "backends/int16/settings.h"
#include "runtime/backend.h"

namespace lamina::int16 {

/// A backend that only watches. The ones after it compute.
class Calibrator final : public Backend {
 public:
  struct Findings {
    /// The largest finite magnitude of each tensor.
    NumbersByName ranges;
    /// For each input of a plan: the same over all that share its scale.
    NumbersByName input_ranges;
  };

  Findings findings() const;

  std::string_view name() const override { return "calibration"; }
  bool serves_one_size() const override { return true; }
  bool supports(const Graph& graph, const Node& node, const Facts& facts) const override;
  std::vector<Pass> passes(bool fuse) const override;
  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override;
  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override;

 private:
  mutable std::mutex mutex_;
  mutable Findings findings_;
};

}  // namespace lamina::int16
