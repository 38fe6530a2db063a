// A real function of one variable: what a PWL stands for.
#pragma once

#include <span>
#include <string>

#include "graph/epilogue.h"

namespace lamina::int16 {

class Curve {
 public:
  /// The identity.
  Curve() = default;

  static Curve constant(float value);

  /// `function` of what the arguments give at the same x.
  static Curve of(Function function, std::span<const Curve> arguments);

  /// `function` of this, with numbers as its other arguments.
  Curve then(Function function, float b = 0, float c = 0) const;

  double operator()(double x) const;

  /// "identity", a function's name however the model spells it, or names joined by "+".
  std::string name() const;

  /// Equal for curves that are spelled alike.
  std::string key() const;

  std::size_t size() const { return code_.size(); }

  /// Whether it only scales and shifts.
  bool is_straight() const;

  /// Whether it consists of straight pieces, so that a PWL can be exact.
  bool is_angular() const;

  bool never_decreases() const;

 private:
  std::vector<Instruction> code_;
  /// `Source::result()` is x.
  Source last_ = Source::result();
};

}  // namespace lamina::int16
