// A node's attributes as the file gives them. Operators parse these once, into typed fields.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lamina/tensor.h"

namespace lamina {

struct Graph;

using Attribute =
    std::variant<std::int64_t, float, std::string, Tensor, std::shared_ptr<const Graph>,
                 std::vector<std::int64_t>, std::vector<float>, std::vector<std::string>>;

class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> values) : values_(values) {}

  bool has(std::string_view name) const { return values_.contains(name); }
  void set(std::string name, Attribute value) { values_[std::move(name)] = std::move(value); }
  void erase(const std::string& name) { values_.erase(name); }
  const Map& all() const { return values_; }

  /// Throws `InvalidModel` if it is missing or of another type.
  template <class T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(&find(name));
    if (value == nullptr) {
      refuse_type(name, Attribute(std::in_place_type<T>));
    }
    return *value;
  }

  template <class T>
  T get(std::string_view name, const std::type_identity_t<T>& otherwise) const {
    return has(name) ? get<T>(name) : otherwise;
  }

 private:
  const Attribute& find(std::string_view name) const;
  [[noreturn]] void refuse_type(std::string_view name, const Attribute& expected) const;

  Map values_;
};

}  // namespace lamina
