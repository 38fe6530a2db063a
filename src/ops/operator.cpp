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

std::vector<TensorType> EagerOperator::infer(const Arguments& /*inputs*/) const {
  throw Error("internal error: its shapes were asked for before it had run");
}

void EagerOperator::run(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
  throw Error("internal error: it is part of a plan");
}

}  // namespace lamina
