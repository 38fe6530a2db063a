// Makes the programs and plans of one segment, and remembers the recent ones.
#pragma once

#include <list>
#include <mutex>
#include <string>

#include "runtime/program.h"
#include "runtime/segments.h"

namespace lamina {

/// Any number of threads may use it at once.
class Planner {
 public:
  /// A plan holds no arena and shares its weights, so it is small. A graph needs a second program
  /// only for a size that breaks a guard, such as an axis of one or zero.
  static constexpr std::size_t kKeptPlans = 64;
  static constexpr std::size_t kKeptPrograms = 8;

  Planner(Segment segment, const Target& target) : segment_(std::move(segment)), target_(target) {}

  const Segment& segment() const { return segment_; }

  /// Only the deciding inputs need elements.
  std::shared_ptr<const Plan> plan(std::span<const Tensor> inputs);

 private:
  std::string key_of(std::span<const Tensor> inputs) const;
  std::shared_ptr<const Plan> find(const std::string& key);
  Plan make_plan(std::span<const Tensor> inputs, std::string& warning);

  const Segment segment_;
  const Target& target_;

  /// Held while planning, which a thread whose plan is ready never waits for.
  std::mutex planning_;
  /// The most fused first, since several may fit.
  std::list<Program> programs_;

  std::mutex lookup_;
  /// The latest used first.
  std::list<std::pair<std::string, std::shared_ptr<const Plan>>> plans_;
};

}  // namespace lamina
