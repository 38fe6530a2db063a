#include "ops/operator.h"

#include "base/error.h"

namespace lamina {

std::string Fact::label() const {
  return fmt::format("\"{}\" {}", name, to_string(shape));
}

const Fact& Arguments::operator[](std::size_t index) const {
  if (!has(index)) {
    fail<InvalidModel>("its input {} is missing", index);
  }
  return *facts_[index];
}

const Fact& Arguments::first() const {
  std::size_t index = 0;
  while (index < size() && !has(index)) {
    ++index;
  }
  return (*this)[index];
}

}  // namespace lamina
