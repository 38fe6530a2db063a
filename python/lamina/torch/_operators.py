"""The three operations as PyTorch operators, which autograd and `torch.compile` can trace.

A `window` is the stride, the padding and the dilation, each vertical and then horizontal.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found", allow-untyped-decorators

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._calls import Mismatch, call

# A call is a CUDA graph of its own, so `torch.compile` must leave it out of those it captures.
# PyTorch has the tag from 2.8 on.
_TAGS = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


def output_shape(input: Tensor, weight: Tensor, window: Sequence[int]) -> list[int]:
    if input.dim() != 4 or weight.dim() != 4:
        raise Mismatch(
            f"input and weight must have 4 axes, not {list(input.shape)} and {list(weight.shape)}"
        )
    shape = [input.shape[0], weight.shape[0]]
    for axis in (0, 1):
        stride, padding, dilation = window[axis::2]
        if stride < 1:
            raise Mismatch(f"a stride must be at least 1, not {stride}")
        room = input.shape[2 + axis] + 2 * padding - dilation * (weight.shape[2 + axis] - 1) - 1
        # The engine says why nothing fits.
        shape.append(torch.sym_max(room // stride + 1, 0))
    return shape


def _new_output(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: Sequence[int],
) -> Tensor:
    return input.new_empty(output_shape(input, weight, window))


def _new_gradients(
    output_gradient: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    window: Sequence[int],
    needed: Sequence[bool],
) -> list[Tensor]:
    shapes = [input.shape, offset.shape, weight.shape, weight.shape[:1]]
    shapes.append(() if mask is None else mask.shape)
    return [input.new_empty(shape) for shape, wanted in zip(shapes, needed, strict=True) if wanted]


@torch.library.custom_op("lamina::deform_conv2d", mutates_args=(), **_TAGS)
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: Sequence[int],
) -> Tensor:
    output = _new_output(input, offset, weight, bias, mask, window)
    tensors = {"input": input, "offset": offset, "weight": weight, "bias": bias, "mask": mask}
    call("forward", window, tensors, {"output": output})
    return output


@torch.library.custom_op("lamina::deform_conv2d_backward", mutates_args=(), **_TAGS)
def _gradients(
    output_gradient: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    window: Sequence[int],
    needed: Sequence[bool],
) -> list[Tensor]:
    """Those that are `needed` of the forward operator's five tensors."""
    gradients = _new_gradients(output_gradient, input, offset, weight, mask, window, needed)
    names = ("input", "offset", "weight", "bias", "mask")
    chosen = (f"{name}_gradient" for name, wanted in zip(names, needed, strict=True) if wanted)
    results = dict(zip(chosen, gradients, strict=True))
    tensors = {"input": input, "offset": offset, "weight": weight, "mask": mask}
    # The gradient of a sum is one number at strides of zero, which each call would spread out.
    is_spread = 0 in output_gradient.stride()
    tensors["output_gradient"] = output_gradient.contiguous() if is_spread else output_gradient
    call("filter_gradient", window, tensors, results)
    call("data_gradients", window, tensors, results)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, offset, weight, _, mask, ctx.window = inputs
    ctx.save_for_backward(input, offset, weight, mask)


def _backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
    needed = list(ctx.needs_input_grad[:5])
    gradients = iter(_gradients(output_gradient, *ctx.saved_tensors, ctx.window, needed))
    return *(next(gradients) if wanted else None for wanted in needed), None


deform_conv2d.register_fake(_new_output)
deform_conv2d.register_autograd(_backward, setup_context=_save)
_gradients.register_fake(_new_gradients)
