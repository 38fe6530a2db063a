#include "convert.h"

#include <memory>

#include "cuda_tensors.h"

namespace lamina::python {
namespace {

nb::object checked(PyObject* object) {
  if (object == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(object);
}

nb::dlpack::dtype_code kind_of(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  switch (dtype) {
    case DType::float16:
    case DType::float32:
    case DType::float64:
      return Code::Float;
    case DType::int8:
    case DType::int16:
    case DType::int32:
    case DType::int64:
      return Code::Int;
    case DType::bfloat16:
      return Code::Bfloat;
    case DType::boolean:
      return Code::Bool;
    default:
      return Code::UInt;
  }
}

nb::object to_axis(const Dimension& axis) {
  if (axis.size) {
    return nb::int_(*axis.size);
  }
  return axis.name.empty() ? nb::object(nb::none()) : to_text(axis.name);
}

bool is_on_device(nb::handle value) {
  return PyObject_CheckBuffer(value.ptr()) == 0;
}

void raise(const char* kind, const Error& error) {
  PyErr_SetObject(nb::module_::import_("lamina._errors").attr(kind).ptr(),
                  to_text(error.what()).ptr());
}

}  // namespace

nb::str to_text(std::string_view bytes) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "backslashreplace")));
}

std::string to_name(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) {
    throw InvalidInput(std::string("a name must be a str, not ") + nb::repr(text).c_str());
  }
  const auto bytes = nb::borrow<nb::bytes>(
      checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace")));
  return {bytes.c_str(), bytes.size()};
}

Buffer::Buffer(nb::handle object) {
  // The format is not asked for: NumPy has none for bfloat16.
  if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_STRIDES) != 0) {
    throw nb::python_error();
  }
}

TensorView Buffer::view(DType dtype) const {
  Shape shape(buffer_.shape, buffer_.shape + buffer_.ndim);
  Strides strides(buffer_.ndim);
  for (int axis = 0; axis < buffer_.ndim; ++axis) {
    strides[axis] = buffer_.strides[axis] / buffer_.itemsize;
  }
  if (buffer_.readonly != 0) {
    return {dtype, data(), std::move(shape), std::move(strides)};
  }
  return {dtype, buffer_.buf, std::move(shape), std::move(strides)};
}

Views::Views(const nb::list& tagged) {
  for (const nb::handle entry : tagged) {
    const auto fields = nb::cast<nb::tuple>(entry);
    const auto dtype = static_cast<DType>(nb::cast<int>(fields[1]));
    views_.add(to_name(fields[0]), view_of(dtype, fields[2]));
  }
}

TensorView Views::view_of(DType dtype, nb::handle value) {
  if (dtype == DType::undefined) {
    return {};
  }
  if (dtype != DType::sequence) {
    if (!is_on_device(value)) {
      return buffers_.emplace_front(value).view(dtype);
    }
    return nb::isinstance<CudaView>(value) ? nb::cast<const CudaView&>(value).get()
                                           : nb::cast<const Tensor&>(value);
  }
  std::vector<Tensor> items;
  for (const nb::handle item : value) {
    const auto fields = nb::cast<nb::tuple>(item);
    items.push_back(view_of(static_cast<DType>(nb::cast<int>(fields[1])), fields[2]).copy());
  }
  return Tensor::sequence(std::move(items));
}

nb::object to_array(const Tensor& tensor) {
  if (!tensor) {
    return nb::none();
  }
  if (tensor.dtype() == DType::sequence) {
    nb::list items;
    for (std::int64_t index = 0; index < tensor.size(); ++index) {
      items.append(to_array(tensor.data<Tensor>()[index]));
    }
    return items;
  }
  if (tensor.place() != Place::host) {
    return nb::module_::import_("lamina._arrays")
        .attr("on_device")(nb::cast(tensor, nb::rv_policy::copy), static_cast<int>(tensor.dtype()),
                           to_tuple(tensor.shape()));
  }
  const nb::capsule owner(std::make_unique<Tensor>(tensor).release(), [](void* share) noexcept {
    std::default_delete<Tensor>()(static_cast<Tensor*>(share));
  });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype dtype =
      to_dlpack(tensor.dtype() == DType::bfloat16 ? DType::uint16 : tensor.dtype());
  nb::object array = nb::cast(
      nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr, dtype));
  if (tensor.dtype() == DType::bfloat16) {
    const nb::object dtype_of = nb::module_::import_("lamina._arrays").attr("dtype_of");
    return array.attr("view")(dtype_of(static_cast<int>(DType::bfloat16)));
  }
  return array;
}

nb::dlpack::dtype to_dlpack(DType dtype) {
  return {static_cast<std::uint8_t>(kind_of(dtype)), static_cast<std::uint8_t>(size_of(dtype) * 8),
          1};
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list sizes;
  for (const std::int64_t size : shape) {
    sizes.append(size);
  }
  return nb::tuple(sizes);
}

nb::list to_list(const std::vector<ValueInfo>& values) {
  nb::list result;
  for (const ValueInfo& value : values) {
    nb::object shape = nb::none();
    if (value.shape) {
      nb::list axes;
      for (const Dimension& axis : *value.shape) {
        axes.append(to_axis(axis));
      }
      shape = nb::tuple(axes);
    }
    result.append(nb::make_tuple(to_text(value.name), static_cast<int>(value.dtype), shape,
                                 value.sequence, value.optional));
  }
  return result;
}

void translate_error(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const InvalidModel& caught) {
    raise("InvalidModel", caught);
  } catch (const Unsupported& caught) {
    raise("Unsupported", caught);
  } catch (const InvalidInput& caught) {
    raise("InvalidInput", caught);
  } catch (const DeviceError& caught) {
    raise("DeviceError", caught);
  } catch (const Cancelled& caught) {
    raise("Cancelled", caught);
  } catch (const Error& caught) {
    raise("Error", caught);
  }
}

}  // namespace lamina::python
