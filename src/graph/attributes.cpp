#include "graph/attributes.h"

#include <array>

#include "base/error.h"

namespace lamina {

const Attribute& Attributes::find(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    fail<InvalidModel>("the attribute \"{}\" is missing", name);
  }
  return found->second;
}

void Attributes::refuse_type(std::string_view name, const Attribute& expected) const {
  constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kKinds = {
      "an integer",         "a float",          "a string",         "a tensor", "a graph",
      "a list of integers", "a list of floats", "a list of strings"};
  fail<InvalidModel>("the attribute \"{}\" must be {}, not {}", name, kKinds[expected.index()],
                     kKinds[find(name).index()]);
}

}  // namespace lamina
