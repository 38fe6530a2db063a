#include "ops/einsum.h"

#include <algorithm>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// A term has one character for each axis, and this one for an ellipsis.
constexpr char kEllipsis = '.';

bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Replaces an ellipsis with the last `count` of the characters 1 to `total`, which are no letters.
std::string spell_out(std::string term, int64_t count, int64_t total) {
  const std::size_t place = term.find(kEllipsis);
  if (place != std::string::npos) {
    std::string labels;
    for (int64_t label = total - count + 1; label <= total; ++label) {
      labels += static_cast<char>(label);
    }
    term.replace(place, 1, labels);
  }
  return term;
}

/// The ellipsis, then the letters that appear once, in order.
std::string implied_result(const std::string& all) {
  std::string result(1, kEllipsis);
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) {
      result += label;
    }
  }
  return result;
}

}  // namespace

/// The output's axes, then those that are summed over; and each input's strides along them.
struct Einsum::Loop {
  Shape shape;
  std::size_t output_rank = 0;
  std::vector<Strides> strides;
};

Einsum::Einsum(const Node& node) : equation_(node.attributes.get<std::string>("equation")) {
  std::erase(equation_, ' ');
  const std::size_t arrow = std::min(equation_.find("->"), equation_.size());
  std::string all;
  for (std::size_t start = 0; start <= arrow;) {
    const std::size_t end = std::min(equation_.find(',', start), arrow);
    terms_.push_back(parse_term(equation_.substr(start, end - start)));
    all += terms_.back();
    start = end + 1;
  }
  if (terms_.size() != node.inputs.size()) {
    refuse(fmt::format("needs one term for each of the {} inputs", node.inputs.size()));
  }
  result_ =
      arrow == equation_.size() ? implied_result(all) : parse_term(equation_.substr(arrow + 2));
  for (const char label : result_) {
    if (std::ranges::count(result_, label) > 1 ||
        (label != kEllipsis && all.find(label) == std::string::npos)) {
      refuse("has a letter in its result that repeats, or that no input has");
    }
  }
}

std::vector<TensorType> Einsum::infer(const Arguments& inputs) const {
  expect_number(inputs[0]);
  expect_same_types(inputs);
  Loop loop = loop_of(inputs);
  loop.shape.resize(loop.output_rank);
  return one_output(inputs[0].dtype, std::move(loop.shape));
}

void Einsum::run(const Arguments& inputs, const Arguments& outputs) const {
  const Loop loop = loop_of(inputs);
  with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
    using Number = typename Math::Number;
    std::vector<std::vector<Number>> operands(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      operands[i] = elements_of<Number>(inputs[i].value);
    }
    std::vector<Number> y(outputs[0].size());
    const int64_t summands = element_count(loop.shape) / std::ssize(y);
    Shape index(loop.shape.size());
    for (Number& sum : y) {
      for (int64_t k = 0; k < summands; ++k, next_index(index, loop.shape)) {
        note_work(std::ssize(operands));
        Number product = 1;
        for (std::size_t i = 0; i < operands.size(); ++i) {
          product = math.multiply(product, operands[i][offset_of(index, loop.strides[i])]);
        }
        sum = math.add(sum, product);
      }
    }
    store(y, outputs[0].value);
  });
}

double Einsum::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return static_cast<double>(inputs.size()) *
         static_cast<double>(element_count(loop_of(inputs).shape));
}

void Einsum::refuse(std::string_view reason) const {
  fail<InvalidModel>("the equation \"{}\" {}", equation_, reason);
}

std::string Einsum::parse_term(std::string term) const {
  const std::size_t ellipsis = term.find("...");
  if (ellipsis != std::string::npos) {
    term.erase(ellipsis, 2);
  }
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i != ellipsis && !is_letter(term[i])) {
      refuse("may have only letters and one ellipsis in a term");
    }
  }
  return term;
}

int64_t Einsum::unnamed_axes(const std::string& term, const Fact& input) const {
  const bool open = term.find(kEllipsis) != std::string::npos;
  const int64_t count = input.rank() - std::ssize(term) + (open ? 1 : 0);
  if (count < 0 || (count > 0 && !open)) {
    fail<InvalidInput>("the equation \"{}\" does not suit the rank of {}", equation_,
                       input.label());
  }
  return count;
}

Einsum::Labels Einsum::labels(const Arguments& inputs) const {
  int64_t unnamed = 0;
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    unnamed = std::max(unnamed, unnamed_axes(terms_[i], inputs[i]));
  }
  Labels all{.result = spell_out(result_, unnamed, unnamed)};
  all.inputs.reserve(terms_.size());
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    all.inputs.push_back(spell_out(terms_[i], unnamed_axes(terms_[i], inputs[i]), unnamed));
  }
  return all;
}

Einsum::Loop Einsum::loop_of(const Arguments& inputs) const {
  auto [terms, labels] = this->labels(inputs);
  Loop loop{.shape = Shape(labels.size(), 1), .output_rank = labels.size()};
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Fact& input = inputs[i];
    const std::string& term = terms[i];
    const Strides dense = dense_strides(input.shape);
    Strides& strides = loop.strides.emplace_back();
    for (std::size_t axis = 0; axis < term.size(); ++axis) {
      if (labels.find(term[axis]) == std::string::npos) {
        labels += term[axis];
        loop.shape.push_back(1);
      }
      if (input.shape[axis] == 1) {
        continue;
      }
      const std::size_t place = labels.find(term[axis]);
      if (loop.shape[place] != 1 && loop.shape[place] != input.shape[axis]) {
        fail<InvalidInput>("the equation \"{}\" needs axis {} of {} to have size {}", equation_,
                           axis, input.label(), loop.shape[place]);
      }
      loop.shape[place] = input.shape[axis];
      strides.resize(labels.size());
      strides[place] += dense[axis];
    }
  }
  for (Strides& strides : loop.strides) {
    strides.resize(labels.size());
  }
  check_shape(loop.shape);
  return loop;
}

Family einsum_operators() {
  return {{"Einsum", 1, kAnyNumber, 1, factory<Einsum>}};
}

}  // namespace lamina
