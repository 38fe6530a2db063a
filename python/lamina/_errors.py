"""The exceptions that Lamina raises. A session stays usable after any of them."""


class Error(Exception):
    """The base of all of Lamina's errors."""


class InvalidModel(Error):
    """The file cannot be read, is not ONNX, or breaks ONNX's rules."""


class Unsupported(Error):
    """The model or the request is valid, but Lamina cannot run it."""


class InvalidInput(Error):
    """An input, an output buffer or an option does not suit the model."""


class DeviceError(Error):
    """The device is missing or has run out of memory, or a limit on memory was reached."""


class Cancelled(Error):
    """A run was stopped by its timeout or by `Runner.cancel`."""
