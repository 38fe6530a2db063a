"""What `import onnxruntime` finds under `python -m lamina.ort`."""

import sys
from types import ModuleType
from typing import NoReturn

import lamina.ort


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"onnxruntime is lamina.ort here, which has no {name!r}")


def _fill(name: str) -> None:
    """Clients import from the package's private modules too. Here each has every name."""
    module = sys.modules.setdefault(name, ModuleType(name))
    vars(module).update({key: getattr(lamina.ort, key) for key in lamina.ort.__all__}, __path__=[])
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


__version__ = lamina.ort.__version__

_fill("onnxruntime")
_fill("onnxruntime.capi")
_fill("onnxruntime.capi._pybind_state")
_fill("onnxruntime.capi.onnxruntime_inference_collection")
_fill("onnxruntime.capi.onnxruntime_pybind11_state")
