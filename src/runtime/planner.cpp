#include "runtime/planner.h"

#include <algorithm>

#include "base/error.h"
#include "ops/sequence.h"

namespace lamina {

std::string Planner::key_of(std::span<const Tensor> inputs) const {
  std::string key;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    key += static_cast<char>(input.dtype());
    if (is_container(input.dtype())) {
      continue;  // A plan only hands it on.
    }
    key += static_cast<char>(input.shape().size());
    key.append(reinterpret_cast<const char*>(input.shape().data()),
               input.shape().size() * sizeof(int64_t));
    if (segment_.deciding[index]) {
      key.append(static_cast<const char*>(input.data()), input.bytes());
    }
  }
  return key;
}

std::shared_ptr<const Plan> Planner::find(const std::string& key) {
  const std::lock_guard lock(lookup_);
  const auto found = std::ranges::find(plans_, key, &Entry::key);
  if (found == plans_.end()) {
    return nullptr;
  }
  plans_.splice(plans_.begin(), plans_, found);
  return found->plan;
}

bool Planner::make_room(const std::string& key) {
  const std::lock_guard lock(lookup_);
  const size_t hash = std::hash<std::string>()(key);
  const bool is_newcomer = std::ranges::count(planned_, hash) == 0;
  planned_.push_front(hash);
  planned_.resize(std::min(planned_.size(), kRememberedSizes));

  size_t count = 1;
  size_t newcomers = is_newcomer ? 1 : 0;
  int64_t bytes = 0;
  plans_.remove_if([&](const Entry& entry) {
    if (entry.is_newcomer && ++newcomers > kKeptNewcomers) {
      return true;
    }
    bytes += std::ssize(entry.key) + entry.plan->derived_bytes;
    return ++count > kKeptPlans || bytes > kKeptDerivedBytes;
  });
  return is_newcomer;
}

Plan Planner::make_plan(std::span<const Tensor> inputs, std::string& warning) {
  Facts given;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    Fact& fact = given.emplace_back(Fact{input.dtype()});
    if (!is_container(input.dtype())) {
      fact.shape = input.shape();
      // The plan may keep the elements, and the caller's may change.
      fact.value = segment_.deciding[index] ? TensorView(input).copy() : Tensor();
    }
  }
  for (auto program = programs_.begin(); program != programs_.end(); ++program) {
    if (std::optional<Plan> plan = program->plan(given)) {
      programs_.splice(programs_.begin(), programs_, program);
      return std::move(*plan);
    }
  }
  Program& program = programs_.emplace_front(segment_.graph, given, target_);
  if (programs_.size() > kKeptPrograms) {
    programs_.pop_back();
  }
  if (warned_.insert(program.warning()).second) {
    warning = program.warning();
  }
  return program.plan(given).value();
}

std::shared_ptr<const Plan> Planner::plan(std::span<const Tensor> inputs) {
  std::string key = key_of(inputs);
  std::shared_ptr<const Plan> result = find(key);
  if (result != nullptr) {
    return result;
  }
  std::string warning;
  {
    const std::lock_guard planning(planning_);
    result = find(key);
    if (result == nullptr) {
      // In this order, the new plan is built in memory that freeing an old one has brought into
      // cache.
      const bool is_newcomer = make_room(key);
      result = std::make_shared<const Plan>(make_plan(inputs, warning));
      const std::lock_guard lock(lookup_);
      plans_.push_front({std::move(key), result, is_newcomer});
    }
  }
  if (!warning.empty() && target_.warn) {
    target_.warn(warning);
  }
  return result;
}

}  // namespace lamina
