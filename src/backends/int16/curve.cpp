#include "backends/int16/curve.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/functions.h"

namespace lamina::int16 {
namespace {

bool is_number(const Source& source) {
  return source.kind == Source::Kind::immediate;
}

bool scales_or_shifts(const Instruction& instruction) {
  const auto& [a, b, c] = instruction.arguments;
  switch (instruction.function) {
    case Function::add:
    case Function::subtract:
    case Function::negate:
      return true;
    case Function::multiply:
      return is_number(a) || is_number(b);
    case Function::divide:
      return is_number(b);
    default:
      return false;
  }
}

bool only_bends(const Instruction& instruction) {
  constexpr std::array kBends = {Function::minimum,    Function::maximum,     Function::if_negative,
                                 Function::absolute,   Function::relu,        Function::clip,
                                 Function::leaky_relu, Function::hard_sigmoid};
  return std::ranges::count(kBends, instruction.function) > 0;
}

/// From far below zero to far above, 16 to an octave.
const std::vector<double>& probes() {
  static const std::vector<double> points = [] {
    std::vector<double> all{0};
    for (int step = -16 * 16; step <= 24 * 16; ++step) {
      all.insert(all.end(), {std::exp2(step / 16.0), -std::exp2(step / 16.0)});
    }
    std::ranges::sort(all);
    return all;
  }();
  return points;
}

}  // namespace

Curve Curve::constant(float value) {
  Curve curve;
  curve.last_ = Source::immediate(value);
  return curve;
}

Curve Curve::of(Function function, std::span<const Curve> arguments) {
  Curve curve;
  // What several arguments share is computed once.
  const auto add = [&](const Instruction& wanted) {
    const auto found = std::ranges::find_if(curve.code_, [&](const Instruction& known) {
      return known.function == wanted.function && known.arguments == wanted.arguments;
    });
    const size_t index = found - curve.code_.begin();
    if (found == curve.code_.end()) {
      curve.code_.push_back(wanted);
    }
    return Source::instruction(index);
  };
  Instruction last{function, {}};
  for (int position = 0; position < row_of(function).arity; ++position) {
    std::vector<Source> moved;
    const auto renumbered = [&](Source source) {
      return source.kind == Source::Kind::instruction ? moved[source.index] : source;
    };
    for (Instruction instruction : arguments[position].code_) {
      std::ranges::transform(instruction.arguments, instruction.arguments.begin(), renumbered);
      moved.push_back(add(instruction));
    }
    last.arguments[position] = renumbered(arguments[position].last_);
  }
  curve.last_ = add(last);
  return curve;
}

Curve Curve::then(Function function, float b, float c) const {
  return of(function, std::array{*this, constant(b), constant(c)});
}

double Curve::operator()(double x) const {
  std::vector<double> results;
  results.reserve(code_.size());
  const auto read = [&](const Source& source) {
    return source.kind == Source::Kind::instruction ? results[source.index]
           : source.kind == Source::Kind::result    ? x
                                                    : source.value;
  };
  for (const auto& [function, from] : code_) {
    results.push_back(row_of(function).formula(read(from[0]), read(from[1]), read(from[2])));
  }
  return read(last_);
}

std::string Curve::name() const {
  if (code_.size() <= 1) {
    return code_.empty() ? "identity" : std::string(row_of(code_[0].function).name);
  }
  const double slope = -(*this)(-1);
  for (const Function function :
       {Function::relu, Function::leaky_relu, Function::hard_swish, Function::softplus,
        Function::softsign, Function::swish, Function::mish, Function::gelu, Function::gelu_tanh}) {
    const auto agrees = [&](double x) {
      return std::abs((*this)(x)-row_of(function).formula(x, slope, 0)) <= 1e-6 * std::abs(x);
    };
    if (std::ranges::all_of(probes(), agrees)) {
      return std::string(row_of(function).name);
    }
  }
  std::vector<std::string_view> names;
  for (const Instruction& instruction : code_) {
    if (!scales_or_shifts(instruction)) {
      names.push_back(row_of(instruction.function).name);
    }
  }
  return names.empty() ? "linear" : fmt::format("{}", fmt::join(names, "+"));
}

std::string Curve::key() const {
  std::string key;
  for (const auto& [function, arguments] : code_) {
    key += row_of(function).name;
    for (const Source& source : arguments) {
      key += fmt::format(" {} {} {}", static_cast<int>(source.kind), source.index, source.value);
    }
  }
  return key;
}

bool Curve::is_straight() const {
  return std::ranges::all_of(code_, scales_or_shifts);
}

bool Curve::is_angular() const {
  return std::ranges::all_of(code_, [](const Instruction& instruction) {
    return scales_or_shifts(instruction) || only_bends(instruction);
  });
}

bool Curve::never_decreases() const {
  double before = -HUGE_VAL;
  return std::ranges::all_of(probes(), [&](double x) {
    const double y = (*this)(x);
    return y >= std::exchange(before, y);
  });
}

}  // namespace lamina::int16
