#include "ops/checks.h"

#include <fmt/format.h>

#include <algorithm>

namespace lamina {
namespace {

[[noreturn]] void refuse_type(const Fact& fact, std::string_view expected) {
  fail<InvalidModel>("\"{}\" must hold {}, not {}", fact.name, expected, name_of(fact.dtype));
}

}  // namespace

bool flag(const Attributes& attributes, std::string_view name, bool otherwise) {
  return attributes.get<int64_t>(name, otherwise ? 1 : 0) != 0;
}

int64_t within(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value < least) {
    fail<InvalidModel>("the attribute \"{}\" must be at least {}, not {}", name, least, value);
  }
  if (value > most) {
    fail<InvalidModel>("the attribute \"{}\" must be at most {}, not {}", name, most, value);
  }
  return value;
}

std::size_t choice(const Attributes& attributes, std::string_view name,
                   std::initializer_list<std::string_view> options) {
  if (!attributes.has(name)) {
    return 0;
  }
  const auto& value = attributes.get<std::string>(name);
  const auto* found = std::find(options.begin(), options.end(), value);
  if (found == options.end()) {
    fail<InvalidModel>("the attribute \"{}\" is \"{}\", but must be one of {}", name, value,
                       fmt::format("{}", fmt::join(options, ", ")));
  }
  return found - options.begin();
}

std::optional<int64_t> optional_integer(const Attributes& attributes, std::string_view name) {
  return attributes.has(name) ? std::optional(attributes.get<int64_t>(name)) : std::nullopt;
}

DType element_type(const Attributes& attributes, std::string_view name, DType otherwise) {
  if (!attributes.has(name)) {
    return otherwise;
  }
  const int64_t code = within(name, attributes.get<int64_t>(name), 1, 1000);
  if (size_of(static_cast<DType>(code)) == 0) {
    fail<Unsupported>("it gives ONNX's element type {}, which Lamina does not have", code);
  }
  return static_cast<DType>(code);
}

void expect_floating(const Fact& fact) {
  if (!is_floating(fact.dtype)) {
    refuse_type(fact, "floating-point numbers");
  }
}

void expect_number(const Fact& fact) {
  if (fact.dtype == DType::boolean) {
    refuse_type(fact, "numbers");
  }
}

void expect_integers(const Fact& fact) {
  if (is_floating(fact.dtype) || fact.dtype == DType::boolean) {
    refuse_type(fact, "integers");
  }
}

void expect_indices(const Fact& fact) {
  if (fact.dtype != DType::int32 && fact.dtype != DType::int64) {
    refuse_type(fact, "int32 or int64");
  }
}

void expect_type(const Fact& fact, DType dtype) {
  if (fact.dtype != dtype) {
    refuse_type(fact, name_of(dtype));
  }
}

void expect_same_type(const Fact& a, const Fact& b) {
  if (a.dtype != b.dtype) {
    fail<InvalidModel>("\"{}\" holds {} but \"{}\" holds {}; they must have the same type", a.name,
                       name_of(a.dtype), b.name, name_of(b.dtype));
  }
}

void expect_same_types(const Arguments& inputs) {
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs.has(i)) {
      expect_same_type(inputs[0], inputs[i]);
    }
  }
}

void expect_rank(const Fact& fact, int64_t rank) {
  if (fact.rank() != rank) {
    fail<InvalidInput>("{} must have rank {}", fact.label(), rank);
  }
}

void expect_least_rank(const Fact& fact, int64_t rank) {
  if (fact.rank() < rank) {
    fail<InvalidInput>("{} must have at least rank {}", fact.label(), rank);
  }
}

void expect_exact_shape(const Fact& fact, const Shape& shape) {
  if (fact.shape != shape) {
    fail<InvalidInput>("{} must have the shape {}", fact.label(), to_string(shape));
  }
}

void expect_one_element(const Fact& fact) {
  if (fact.size() != 1) {
    fail<InvalidInput>("{} must be a single value", fact.label());
  }
}

void expect_broadcasts_into(const Fact& fact, Sizes shape) {
  if (!broadcasts_into(fact.shape, shape)) {
    fail<InvalidInput>("{} does not broadcast to {}", fact.label(), to_string(shape));
  }
}

Shape broadcast_all(const Arguments& inputs) {
  Shape shape = inputs[0].shape;
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (!inputs.has(i) || inputs[i].shape == shape) {
      continue;
    }
    std::optional<Shape> both = broadcast(shape, inputs[i].shape);
    if (!both) {
      fail<InvalidInput>("{} does not broadcast with {}", inputs[i].label(),
                         i == 1 ? inputs[0].label() : to_string(shape));
    }
    shape = std::move(*both);
  }
  return shape;
}

int64_t resolve_axis(int64_t axis, const Fact& fact) {
  if (axis < -fact.rank() || axis >= fact.rank()) {
    fail<InvalidInput>("{} has no axis {}", fact.label(), axis);
  }
  return axis < 0 ? axis + fact.rank() : axis;
}

std::vector<int64_t> resolve_axes(Sizes axes, int64_t rank) {
  std::vector<int64_t> resolved;
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      fail<InvalidInput>("a tensor of rank {} has no axis {}", rank, axis);
    }
    const int64_t from_start = axis < 0 ? axis + rank : axis;
    if (std::ranges::count(resolved, from_start) != 0) {
      fail<InvalidInput>("the axes {} name axis {} twice", to_string(axes), from_start);
    }
    resolved.push_back(from_start);
  }
  return resolved;
}

int64_t resolve_index(int64_t index, const Fact& data, int64_t axis) {
  const int64_t size = data.shape[axis];
  if (index < -size || index >= size) {
    fail<InvalidInput>("the index {} is outside axis {} of {}", index, axis, data.label());
  }
  return index < 0 ? index + size : index;
}

std::vector<int64_t> integer_list(const Fact& fact) {
  expect_indices(fact);
  // Exporters write a scalar for a list of one.
  if (fact.rank() > 1 || fact.size() > 1 << 20) {
    fail<InvalidInput>("{} must be a short list of integers", fact.label());
  }
  return to_integers(fact.value);
}

int64_t integer_scalar(const Fact& fact) {
  expect_indices(fact);
  expect_one_element(fact);
  return to_integers(fact.value)[0];
}

double real_scalar(const Fact& fact) {
  expect_floating(fact);
  expect_one_element(fact);
  return to_doubles(fact.value)[0];
}

std::vector<TensorType> one_output(DType dtype, Shape shape) {
  check_shape(shape);
  std::vector<TensorType> types;
  types.push_back({dtype, std::move(shape)});
  return types;
}

}  // namespace lamina
