// Between Python's objects and Lamina's types. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <exception>
#include <forward_list>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/lamina.h"

namespace lamina::python {

namespace nb = nanobind;

/// What is not UTF-8, as a path in a message may be, comes out as escapes.
nb::str to_text(std::string_view bytes);
std::string to_name(nb::handle text);

/// Holds an object's memory in place for as long as this lives.
class Buffer {
 public:
  explicit Buffer(nb::handle object);
  ~Buffer() { PyBuffer_Release(&buffer_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const void* data() const { return buffer_.buf; }
  std::size_t bytes() const { return buffer_.len; }
  TensorView view(DType dtype) const;

 private:
  Py_buffer buffer_{};
};

/// Views of a list of (name, element type, aligned array), valid for as long as this lives.
/// A sequence has such a list in place of the array, and a tensor on a device is bound as it is.
class Views {
 public:
  explicit Views(const nb::list& tagged);

  const Named<TensorView>& get() const { return views_; }

 private:
  TensorView view_of(DType dtype, nb::handle value);

  std::forward_list<Buffer> buffers_;
  Named<TensorView> views_;
};

/// A NumPy array that shares the tensor's elements; a list for a sequence, and None for no tensor.
/// A tensor on a device becomes a `lamina.DeviceTensor`.
nb::object to_array(const Tensor& tensor);

nb::dlpack::dtype to_dlpack(DType dtype);

nb::tuple to_tuple(const Shape& shape);

/// A list of (name, element type, shape, whether a sequence, whether optional).
nb::list to_list(const std::vector<ValueInfo>& values);

/// Raises Lamina's errors as their namesakes in `lamina._errors`.
void translate_error(const std::exception_ptr& error, void* payload);

}  // namespace lamina::python
