"""From PyTorch's tensors to the engine, without copies."""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found"

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .. import _native
from .._arrays import Tagged
from .._cuda import view_of
from .._errors import InvalidInput, Unsupported

# ONNX's codes.
_CODES = {torch.float32: 1, torch.float16: 10, torch.float64: 11, torch.bfloat16: 16}


class Mismatch(InvalidInput, RuntimeError):
    """Also what torchvision raises, so that code written for it still catches this."""


# Layers with the same settings share plans and working memory.
@functools.lru_cache(maxsize=32)
def _engine(
    window: tuple[int, ...], groups: int, device: torch.device, precision: str, threads: int
) -> _native.DeformConvolution:
    if device.type not in ("cpu", "cuda"):
        raise Unsupported(f"lamina.torch takes tensors on the CPU or on CUDA, not on {device}")
    steps = (window[:2], window[2:4] * 2, window[4:])
    return _native.DeformConvolution(
        *steps, groups, device.type, device.index or 0, precision, threads
    )


def _allows_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # The older switch raises an error once the newer one has been used.
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


def _precision(input: Tensor) -> str:
    """Tensor cores round the factors exactly where PyTorch's own matrix products would."""
    if input.is_cuda and input.dtype == torch.float16:
        return "f16"
    return "tf32" if input.is_cuda and _allows_tf32() else "f32"


def _tag(name: str, tensor: Tensor, device: torch.device, writes: bool) -> Tagged:
    if tensor.device != device:
        raise Mismatch(f'"{name}" is on {tensor.device}, but "input" is on {device}')
    if tensor.dtype not in _CODES:
        raise Mismatch(f'"{name}" must hold floating-point numbers, not {tensor.dtype}')
    code = _CODES[tensor.dtype]
    tensor = tensor.detach()
    if tensor.is_cuda:
        return name, code, view_of(name, tensor, writes=writes)
    # numpy() forbids resizing a storage for good, so it gets an alias with a storage of its own.
    tensor = torch.from_dlpack(tensor)
    # NumPy has no bfloat16, and the code says what the bits mean.
    return name, code, (tensor.view(torch.int16) if tensor.itemsize == 2 else tensor).numpy()


def call(
    operation: str,
    window: Sequence[int],
    tensors: Mapping[str, Tensor | None],
    results: Mapping[str, Tensor],
) -> None:
    """Runs a method of `_native.DeformConvolution`, which writes those results that are its own."""
    input, weight = tensors["input"], tensors["weight"]
    assert input is not None and weight is not None
    groups = max(input.shape[1] // max(weight.shape[1], 1), 1)
    given = {name: tensor for name, tensor in {**tensors, **results}.items() if tensor is not None}
    try:
        engine = _engine(
            tuple(window), groups, input.device, _precision(input), torch.get_num_threads()
        )
        tagged = [_tag(name, given[name], input.device, name in results) for name in given]
        getattr(engine, operation)(tagged)
    except InvalidInput as error:
        raise Mismatch(str(error)) from None
