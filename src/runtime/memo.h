// Remembers a bounded number of answers that are slow to find.
#pragma once

#include <string>
#include <unordered_map>

#include "base/function_ref.h"
#include "base/guarded.h"

namespace lamina {

/// Any number of threads may use it at once.
template <class Answer>
class Memo {
 public:
  Answer get(std::string key, FunctionRef<Answer()> find) const {
    if (const auto answers = answers_.lock(); answers->contains(key)) {
      return answers->at(key);
    }
    Answer answer = find();
    const auto answers = answers_.lock();
    if (answers->size() >= kMostAnswers) {
      answers->clear();
    }
    answers->emplace(std::move(key), answer);
    return answer;
  }

 private:
  static constexpr std::size_t kMostAnswers = 512;

  Guarded<std::unordered_map<std::string, Answer>> answers_;
};

}  // namespace lamina
