"""Lamina runs ONNX models.

session = lamina.Session("model.onnx")
results = session.run({"image": array})
"""

import importlib
from typing import Any

from . import _native
from ._calibration import calibrate
from ._device import DeviceTensor
from ._devices import devices
from ._errors import Cancelled, DeviceError, Error, InvalidInput, InvalidModel, Unsupported
from ._session import Runner, Session, Stream, ValueInfo

__all__ = [
    "Cancelled",
    "DeviceError",
    "DeviceTensor",
    "Error",
    "InvalidInput",
    "InvalidModel",
    "Runner",
    "Session",
    "Stream",
    "Unsupported",
    "ValueInfo",
    "calibrate",
    "devices",
]

__version__: str = _native.version()

# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> Any:
    # Importing PyTorch takes seconds, and most users need none of these.
    if name in ("onnx_backend", "ort", "ray", "torch"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
