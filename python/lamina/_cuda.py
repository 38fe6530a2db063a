"""The caller's DLPack tensors on a CUDA device, and the stream that it works on."""

import sys
from contextlib import AbstractContextManager, nullcontext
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
    try:
        device, stream = _place_of(value)
        with device:
            try:
                capsule = value.__dlpack__(stream=stream or DEFAULT_STREAM, max_version=(1, 0))
            except TypeError:
                capsule = value.__dlpack__(stream=stream or DEFAULT_STREAM)
        return _native.CudaView(capsule, stream, writes)
    except (BufferError, InvalidInput, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInput(f'"{name}" cannot be taken as a CUDA tensor: {error}') from error


def _place_of(value: Any) -> tuple[AbstractContextManager[Any], int | None]:
    """What makes the tensor's device current, and the current stream there.

    DLPack has no way to ask. With no stream the run waits, since the memory may go after it.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        stream = torch.cuda.current_stream(value.device).cuda_stream
        return torch.cuda.device(value.device), stream or DEFAULT_STREAM
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        with value.device:
            return value.device, cupy.cuda.get_current_stream().ptr or DEFAULT_STREAM
    return nullcontext(), None
