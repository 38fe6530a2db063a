// Makes the programs and plans of one segment, and remembers the recent ones.
#pragma once

#include <deque>
#include <list>
#include <set>
#include <string>

#include "base/guarded.h"
#include "runtime/program.h"
#include "runtime/segments.h"

namespace lamina {

/// Any number of threads may use it at once.
class Planner {
 public:
  /// A plan holds no arena and shares its weights. It is small unless it has computed large tensors
  /// from its shapes, such as masks.
  static constexpr std::size_t kKeptPlans = 64;
  static constexpr int64_t kKeptDerivedBytes = 64 << 20;
  /// Of those, the plans for sizes that have not come back after their plan was dropped. Most sizes
  /// of a text or a decoder never do, and a new plan is much quicker to build in an old one's
  /// memory than in fresh pages.
  static constexpr std::size_t kKeptNewcomers = 8;
  static constexpr std::size_t kRememberedSizes = 256;
  /// A graph needs another program only for a size that breaks a guard, such as a batch of one.
  static constexpr std::size_t kKeptPrograms = 8;

  Planner(Segment segment, const Target& target) : segment_(std::move(segment)), target_(target) {}

  const Segment& segment() const { return segment_; }

  /// Only the deciding inputs need elements.
  std::shared_ptr<const Plan> plan(std::span<const Tensor> inputs);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Plan> plan;
    bool is_newcomer;
  };

  struct Workshop {
    std::list<Program> programs;
    std::set<std::string> warned;
  };

  struct Shelf {
    /// The latest used first.
    std::list<Entry> plans;
    /// The hashes of the keys that were planned last.
    std::deque<std::size_t> planned;
  };

  std::string key_of(std::span<const Tensor> inputs) const;
  std::shared_ptr<const Plan> find(const std::string& key);
  /// Drops the plans that one for this key displaces, and says whether it is a newcomer.
  bool make_room(const std::string& key);
  Plan make_plan(Workshop& workshop, std::span<const Tensor> inputs, std::string& warning);

  const Segment segment_;
  const Target& target_;

  /// Held while planning, which a thread whose plan is ready never waits for.
  Guarded<Workshop> workshop_;
  Guarded<Shelf> shelf_;
};

}  // namespace lamina
