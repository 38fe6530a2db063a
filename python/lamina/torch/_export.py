"""Writes ONNX's standard DeformConv, for both of PyTorch's exporters."""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _operators

_FIRST_OPSET = 19


class _Traced(torch.autograd.Function):
    """For the TorchScript exporter."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        input, offset, weight, bias, mask, window, _ = arguments
        return _operators.deform_conv2d(input, offset, weight, bias, mask, window)

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> Any:
        input, offset, weight, bias, mask, _, attributes = arguments
        if graph.opset < _FIRST_OPSET:
            raise RuntimeError(f"DeformConv needs opset_version={_FIRST_OPSET} or later")
        inputs = [input, weight, offset]
        for optional in (bias, mask):
            absent = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
            inputs.append(absent if optional is None else optional)
        typed = {f"{name}_i": value for name, value in attributes.items()}
        return graph.op("DeformConv", *inputs, **typed)


def _attributes(
    input: Tensor, offset: Tensor, weight: Tensor, window: Sequence[int]
) -> dict[str, Any]:
    kernel = [int(size) for size in weight.shape[2:]]
    return {
        "kernel_shape": kernel,
        "strides": list(window[:2]),
        "pads": list(window[2:4]) * 2,
        "dilations": list(window[4:]),
        "group": int(input.shape[1]) // int(weight.shape[1]),
        "offset_group": int(offset.shape[1]) // (2 * kernel[0] * kernel[1]),
    }


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: Sequence[int],
) -> Tensor:
    if torch.jit.is_tracing():
        # The tracer warns of each size that becomes a constant, as these are meant to.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            attributes = _attributes(input, offset, weight, window)
        return _Traced.apply(input, offset, weight, bias, mask, window, attributes)
    return torch.onnx.ops.symbolic(
        "DeformConv",
        [input, weight, offset, bias, mask],
        _attributes(input, offset, weight, window),
        dtype=input.dtype,
        shape=[input.shape[0], weight.shape[0], *offset.shape[2:]],
        version=_FIRST_OPSET,
    )
