// A short list of values that keeps its order and can be searched by name.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/error.h"

namespace lamina {

template <class T>
class Named {
 public:
  using Entry = std::pair<std::string, T>;

  Named() = default;
  Named(std::initializer_list<Entry> entries) : entries_(entries) {}

  void add(std::string name, T value) { entries_.emplace_back(std::move(name), std::move(value)); }

  /// Null if nothing has that name.
  const T* find(std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.first == name) {
        return &entry.second;
      }
    }
    return nullptr;
  }

  /// Throws `InvalidInput` if nothing has that name.
  const T& at(std::string_view name) const {
    if (const T* value = find(name)) {
      return *value;
    }
    throw InvalidInput("nothing is named \"" + std::string(name) + "\"");
  }
  T& at(std::string_view name) { return const_cast<T&>(std::as_const(*this).at(name)); }

  const T& operator[](std::size_t index) const { return entries_[index].second; }
  T& operator[](std::size_t index) { return entries_[index].second; }
  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace lamina
