"""The caller's DLPack tensors on a CUDA device, and the stream that it works on."""

import sys
from typing import Any

from . import _native
from ._errors import InvalidInput

DLPACK_CUDA = 2
# DLPack's number for CUDA's default stream, which is also a handle that CUDA knows.
DEFAULT_STREAM = 1


def is_on_cuda(value: Any) -> bool:
    try:
        return bool(value.__dlpack_device__()[0] == DLPACK_CUDA)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return False


def view_of(name: str, value: Any, *, writes: bool) -> _native.CudaView:
    stream = _current_stream(value)
    try:
        try:
            capsule = value.__dlpack__(stream=stream or DEFAULT_STREAM, max_version=(1, 0))
        except TypeError:
            capsule = value.__dlpack__(stream=stream or DEFAULT_STREAM)
        return _native.CudaView(capsule, stream, writes)
    except (BufferError, InvalidInput, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInput(f'"{name}" cannot be taken as a CUDA tensor: {error}') from error


def _current_stream(value: Any) -> int | None:
    """DLPack has no way to ask. With None the run waits, since the memory may go after it."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return int(torch.cuda.current_stream(value.device).cuda_stream) or DEFAULT_STREAM
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        with value.device:
            return int(cupy.cuda.get_current_stream().ptr) or DEFAULT_STREAM
    return None
