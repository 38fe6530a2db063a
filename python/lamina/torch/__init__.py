"""Drop-ins for `torchvision.ops.deform_conv2d` and `DeformConv2d`, with repeatable gradients.

PyTorch is needed only by this package, and Lamina does not link against it.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from . import _export, _operators

__all__ = ["DeformConv2d", "deform_conv2d"]

Pair = int | Sequence[int]


def _pair(name: str, value: Pair) -> tuple[int, int]:
    values = tuple(map(int, value)) if isinstance(value, Iterable) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be one number or two, not {value}")
    return values[0], values[1]


def _widen(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype == torch.float64 else tensor.float()


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Deformable convolution, modulated if it has a mask.

    Args:
        input: [N, C, H, W].
        offset: [N, offset groups * KH * KW * 2, OH, OW], in pixels, the vertical one first.
        weight: [OC, C / groups, KH, KW].
        bias: [OC].
        stride: Vertical and horizontal, or one number for both. So are `padding` and `dilation`.
        mask: [N, offset groups * KH * KW, OH, OW]. Each sample is multiplied by it.

    Returns:
        [N, OC, OH, OW]. Under autocast it is computed in float32 and has the type of `input`.
    """
    window = [*_pair("stride", stride), *_pair("padding", padding), *_pair("dilation", dilation)]
    tensors = (input, offset, weight, bias, mask)
    device = input.device.type
    # Sixteen bits would leave an offset of a few hundred pixels no fraction.
    is_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    # The GPU's kernels do not read bfloat16.
    if is_autocast or (input.is_cuda and input.dtype == torch.bfloat16):
        tensors = (_widen(input), _widen(offset), _widen(weight), _widen(bias), _widen(mask))
    run = _export.deform_conv2d if torch.onnx.is_in_onnx_export() else _operators.deform_conv2d
    output = run(*tensors, window)
    return output if output.dtype == input.dtype else output.to(input.dtype)


class DeformConv2d(torch.nn.Module):
    """`deform_conv2d` with its own weight and bias, which start as `torch.nn.Conv2d`'s do."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if in_channels % groups != 0:
            raise ValueError("in_channels must be divisible by groups")
        if out_channels % groups != 0:
            raise ValueError("out_channels must be divisible by groups")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = _pair("kernel_size", kernel_size)
        self.stride = _pair("stride", stride)
        self.padding = _pair("padding", padding)
        self.dilation = _pair("dilation", dilation)
        self.groups = groups
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = torch.nn.Parameter(torch.empty(shape))
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )

    def extra_repr(self) -> str:
        text = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        text += f", stride={self.stride}"
        for name, default in (("padding", (0, 0)), ("dilation", (1, 1)), ("groups", 1)):
            if getattr(self, name) != default:
                text += f", {name}={getattr(self, name)}"
        return text if self.bias is not None else f"{text}, bias=False"
