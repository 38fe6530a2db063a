// Checks what a caller passes against what the model declares.
#pragma once

#include <span>

#include "lamina/session.h"

namespace lamina {

/// Throws `InvalidInput` for a name that is none of `values`, or that is given twice.
/// `kind` is "input" or "output". Allocates only to throw, like `find_feed`.
template <class T>
void check_names(const Named<T>& given, std::span<const ValueInfo> values, std::string_view kind);

/// Throws `InvalidInput` unless the shape fits the declaration.
void check_input_shape(const ValueInfo& input, const Shape& shape);

/// The input's feed, checked for type, shape and alignment. An empty optional has no type.
const TensorView& find_feed(const Feeds& feeds, const ValueInfo& input);

/// Throws `InvalidInput` if elements of the view cannot be read where it points.
void check_address(const TensorView& view, std::string_view name);

/// A dense tensor for each input, in order. It borrows the feed's memory where that is dense, and
/// leaves it on its device.
std::vector<Tensor> gather_feeds(const Feeds& feeds, std::span<const ValueInfo> inputs);

/// The shape of an input that declares all of its sizes.
std::optional<Shape> fixed_shape(const ValueInfo& input);

/// Such as "[batch,3,?,?]".
std::string declared_shape(const ValueInfo& value);

}  // namespace lamina
