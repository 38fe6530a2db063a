// The exceptions that Lamina throws. A session stays usable after any of them.
#pragma once

#include <stdexcept>

namespace lamina {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The file cannot be read, is not ONNX, or breaks ONNX's rules.
class InvalidModel : public Error {
 public:
  using Error::Error;
};

/// The model or the request is valid, but Lamina cannot run it.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// An input, an output buffer or an option does not suit the model.
class InvalidInput : public Error {
 public:
  using Error::Error;
};

/// The device is missing or has run out of memory.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A run was stopped by its timeout or by `Runner::cancel`.
class Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace lamina
