// The checks that operators share, so that one fault has one message.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "base/elements.h"
#include "base/error.h"
#include "graph/attributes.h"
#include "ops/operator.h"

namespace lamina {

/// An integer attribute taken as true or false.
bool flag(const Attributes& attributes, std::string_view name, bool otherwise = false);

/// Gives the value of the named attribute, if it is within [least, most].
int64_t within(std::string_view name, int64_t value, int64_t least, int64_t most);

/// The position of a string attribute among the options, of which the first is the default.
std::size_t choice(const Attributes& attributes, std::string_view name,
                   std::initializer_list<std::string_view> options);

std::optional<int64_t> optional_integer(const Attributes& attributes, std::string_view name);

/// An attribute that holds one of ONNX's codes for element types.
DType element_type(const Attributes& attributes, std::string_view name, DType otherwise);

void expect_floating(const Fact& fact);
/// Anything but bool.
void expect_number(const Fact& fact);
void expect_integers(const Fact& fact);
/// An int32 or int64.
void expect_indices(const Fact& fact);
void expect_type(const Fact& fact, DType dtype);
/// All that are present have the type of the first.
void expect_same_types(const Arguments& inputs);
void expect_same_type(const Fact& a, const Fact& b);

void expect_rank(const Fact& fact, int64_t rank);
void expect_least_rank(const Fact& fact, int64_t rank);
void expect_exact_shape(const Fact& fact, const Shape& shape);
void expect_one_element(const Fact& fact);
void expect_broadcasts_into(const Fact& fact, Sizes shape);

/// The shape that all inputs that are present stretch to.
Shape broadcast_all(const Arguments& inputs);

/// Counts an axis from the start, where a negative one is counted from the end.
int64_t resolve_axis(int64_t axis, const Fact& fact);

/// The same for several axes, none of which may repeat.
std::vector<int64_t> resolve_axes(Sizes axes, int64_t rank);

/// Counts an index along an axis of `data` from the start, and checks that it is within it.
int64_t resolve_index(int64_t index, const Fact& data, int64_t axis);

/// The elements of an input that lists sizes, axes or the like.
std::vector<int64_t> integer_list(const Fact& fact);
int64_t integer_scalar(const Fact& fact);
double real_scalar(const Fact& fact);

/// The result of a shape rule with one output, checked against the limits of a shape.
std::vector<TensorType> one_output(DType dtype, Shape shape);

/// For the many operators whose shape rule reads every input but the first.
inline Need data_then_parameters(std::size_t input) {
  return input == 0 ? Need::elements : Need::elements_for_shape;
}

}  // namespace lamina
