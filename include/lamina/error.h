// The exceptions that Lamina throws. A session stays usable after any of them.
#pragma once

#include <stdexcept>

#include "lamina/export.h"

namespace lamina {

class LAMINA_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The file cannot be read, is not ONNX, or breaks ONNX's rules.
class LAMINA_API InvalidModel : public Error {
 public:
  using Error::Error;
};

/// The model or the request is valid, but Lamina cannot run it.
class LAMINA_API Unsupported : public Error {
 public:
  using Error::Error;
};

/// An input, an output buffer or an option does not suit the model.
class LAMINA_API InvalidInput : public Error {
 public:
  using Error::Error;
};

/// The device is missing or has run out of memory, or a limit on memory was reached.
class LAMINA_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// A call was stopped by its timeout, `Runner::cancel` or `Options::interrupt`.
class LAMINA_API Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace lamina
