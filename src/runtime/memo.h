// Remembers a bounded number of answers that are slow to find.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "base/function_ref.h"

namespace lamina {

/// Any number of threads may use it at once.
template <class Answer>
class Memo {
 public:
  Answer get(std::string key, FunctionRef<Answer()> find) const {
    if (const std::lock_guard lock(mutex_); answers_.contains(key)) {
      return answers_.at(key);
    }
    Answer answer = find();
    const std::lock_guard lock(mutex_);
    if (answers_.size() >= kMostAnswers) {
      answers_.clear();
    }
    answers_.emplace(std::move(key), answer);
    return answer;
  }

 private:
  static constexpr std::size_t kMostAnswers = 512;

  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, Answer> answers_;
};

}  // namespace lamina
