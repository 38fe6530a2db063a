"""The exceptions that ONNX Runtime's clients catch. Each is also a `lamina.Error`."""

from .. import _errors as lamina


class Fail(lamina.Error):
    """A run was stopped, or failed for a reason that has no class of its own."""


class InvalidArgument(lamina.InvalidInput):
    """An input, an output's name or an option does not suit the model."""


class NoSuchFile(lamina.InvalidModel):
    """The model's file is missing."""


class InvalidProtobuf(lamina.InvalidModel):
    """The file is not ONNX, or is cut short."""


class InvalidGraph(lamina.InvalidModel):
    """The model breaks ONNX's rules."""


class NotImplemented(lamina.Unsupported):
    """The model or the request is valid, but Lamina cannot run it."""


class EPFail(lamina.DeviceError):
    """The device is missing or has run out of memory."""


class EngineError(lamina.Error):
    """Never raised, but clients import it."""


class ModelLoaded(lamina.Error):
    """Never raised, but clients import it."""


class NoModel(lamina.Error):
    """Never raised, but clients import it."""


class RuntimeException(lamina.Error):
    """Never raised, but clients import it."""


_COUNTERPARTS: dict[type[lamina.Error], type[lamina.Error]] = {
    lamina.InvalidInput: InvalidArgument,
    lamina.InvalidModel: InvalidGraph,
    lamina.Unsupported: NotImplemented,
    lamina.DeviceError: EPFail,
}


def translate(error: lamina.Error) -> lamina.Error:
    return _COUNTERPARTS.get(type(error), Fail)(*error.args)
