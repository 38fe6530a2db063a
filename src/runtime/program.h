// A program: a graph partitioned among backends and fused. It serves many input sizes.
#pragma once

#include <bitset>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/backend.h"
#include "runtime/plan_builder.h"

namespace lamina {

/// How a session wants its graphs compiled.
struct Target {
  /// Null if all work in host memory.
  const Accelerator* accelerator() const { return backends[0]->accelerator(); }

  /// The one asked for, then those that it falls back to.
  std::vector<std::shared_ptr<const Backend>> backends;
  int threads = 1;
  bool fuse = true;
  /// Called with no lock held.
  std::function<void(std::string_view)> warn;
  std::string precision = "f32";
};

/// The type whose significand float32 values are rounded to: between steps, or for TF32 and
/// bfloat16 as they enter a product.
inline DType working_type(const Target& target) {
  if (const Accelerator* accelerator = target.accelerator()) {
    return target.precision == "tf32" ? DType::float16 : accelerator->real_type();
  }
  return target.precision == "bf16" ? DType::bfloat16 : DType::float32;
}

/// It serves one thread at a time.
class Program {
 public:
  /// Rewrites the graph with these inputs in view. Throws `Unsupported` if no backend has a node.
  Program(Graph graph, std::span<const Fact> inputs, const Target& target);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  /// Picks kernels and layouts for these inputs. Gives nothing if a guard fails and they need
  /// another program: a value has another form, an If goes the other way, an operand no longer
  /// broadcasts, or a node would go to another backend.
  std::optional<Plan> plan(std::span<const Fact> inputs);

  /// What the user should know of it, if anything.
  const std::string& warning() const { return warning_; }

 private:
  /// What rewrites may rely on of a value. Which axes have size one decides how it broadcasts.
  struct Form {
    explicit Form(const Fact& fact);
    bool operator==(const Form&) const = default;

    DType dtype;
    int64_t rank;
    std::bitset<kMaxRank> single_axes;
  };

  bool fit(std::span<const Fact> inputs);
  void compile(const Backend& backend, std::span<const Node* const> partition);

  const Target& target_;
  /// The branches that it has taken.
  std::vector<Condition> conditions_;
  ProgramFacts facts_;
  PlanBuilder builder_;
  /// For each value.
  std::vector<Form> forms_;
  /// For each node; null where a run has nothing to do.
  std::vector<const Backend*> backends_;
  /// The nodes in the order of their steps.
  std::vector<int> order_;
  std::string warning_;
};

}  // namespace lamina
