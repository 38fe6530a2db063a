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
  const auto shelf = shelf_.lock();
  const auto found = std::ranges::find(shelf->plans, key, &Entry::key);
  if (found == shelf->plans.end()) {
    return nullptr;
  }
  shelf->plans.splice(shelf->plans.begin(), shelf->plans, found);
  return found->plan;
}

bool Planner::make_room(const std::string& key) {
  const auto shelf = shelf_.lock();
  const size_t hash = std::hash<std::string>()(key);
  const bool is_newcomer = std::ranges::count(shelf->planned, hash) == 0;
  shelf->planned.push_front(hash);
  shelf->planned.resize(std::min(shelf->planned.size(), kRememberedSizes));

  size_t count = 1;
  size_t newcomers = is_newcomer ? 1 : 0;
  int64_t bytes = 0;
  shelf->plans.remove_if([&](const Entry& entry) {
    if (entry.is_newcomer && ++newcomers > kKeptNewcomers) {
      return true;
    }
    bytes += std::ssize(entry.key) + entry.plan->derived_bytes;
    return ++count > kKeptPlans || bytes > kKeptDerivedBytes;
  });
  return is_newcomer;
}

Plan Planner::make_plan(Workshop& workshop, std::span<const Tensor> inputs, std::string& warning) {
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
  for (auto program = workshop.programs.begin(); program != workshop.programs.end(); ++program) {
    if (std::optional<Plan> plan = program->plan(given)) {
      workshop.programs.splice(workshop.programs.begin(), workshop.programs, program);
      return std::move(*plan);
    }
  }
  Program& program = workshop.programs.emplace_front(segment_.graph, given, target_);
  if (workshop.programs.size() > kKeptPrograms) {
    workshop.programs.pop_back();
  }
  if (workshop.warned.insert(program.warning()).second) {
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
    const auto workshop = workshop_.lock();
    result = find(key);
    if (result == nullptr) {
      // In this order, the new plan is built in memory that freeing an old one has brought into
      // cache.
      const bool is_newcomer = make_room(key);
      result = std::make_shared<const Plan>(make_plan(*workshop, inputs, warning));
      shelf_.lock()->plans.push_front({std::move(key), result, is_newcomer});
    }
  }
  if (!warning.empty() && target_.warn) {
    target_.warn(warning);
  }
  return result;
}

}  // namespace lamina
