#include "runtime/planner.h"

#include <algorithm>

#include "base/error.h"

namespace lamina {

std::string Planner::key_of(std::span<const Tensor> inputs) const {
  std::string key;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    key += static_cast<char>(input.dtype());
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
  const auto found =
      std::ranges::find(plans_, key, [](auto& entry) -> auto& { return entry.first; });
  if (found == plans_.end()) {
    return nullptr;
  }
  plans_.splice(plans_.begin(), plans_, found);
  return found->second;
}

Plan Planner::make_plan(std::span<const Tensor> inputs, std::string& warning) {
  Facts given;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    // The plan may keep the elements, and the caller's may change.
    given.push_back({input.dtype(), input.shape(),
                     segment_.deciding[index] ? TensorView(input).copy() : Tensor()});
  }
  for (const Program& program : programs_) {
    if (const std::optional<Facts> facts = program.fit(given, target_)) {
      return program.plan(*facts, target_);
    }
  }
  Program fresh(segment_.graph, given, target_);
  if (programs_.size() == kKeptPrograms) {
    programs_.pop_back();
  }
  const auto place = std::ranges::upper_bound(programs_, fresh.size(), {}, &Program::size);
  const Program& program = *programs_.insert(place, std::move(fresh));
  warning = program.warning();
  return program.plan(program.fit(given, target_).value(), target_);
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
      result = std::make_shared<const Plan>(make_plan(inputs, warning));
      const std::lock_guard lock(lookup_);
      plans_.emplace_front(std::move(key), result);
      if (plans_.size() > kKeptPlans) {
        plans_.pop_back();
      }
    }
  }
  if (!warning.empty() && target_.warn) {
    target_.warn(warning);
  }
  return result;
}

}  // namespace lamina
