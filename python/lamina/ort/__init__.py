"""ONNX Runtime's Python API, over Lamina.

`python -m lamina.ort app.py` runs a client unedited. In a program of your own:

import lamina.ort as onnxruntime
"""

from ._binding import IOBinding, OrtValue
from ._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from ._metadata import ModelMetadata, NodeArg
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from ._session import InferenceSession, set_seed

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "ModelMetadata",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# The release whose API this follows, since clients compare it with the oldest that they accept.
__version__ = "1.32.0"


def get_version_string() -> str:
    return __version__


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Does nothing: Lamina keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing: Lamina keeps no log."""


def disable_telemetry_events() -> None:
    """Does nothing: Lamina has no telemetry."""


# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
