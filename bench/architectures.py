"""The benchmark's networks in PyTorch.

The ResNets, DINOv2 and Whisper are pretrained. The others have seeded weights and settled batch
statistics, so that their activations have a realistic range. Changing one makes earlier timings
incomparable.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped", allow-subclassing-any

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


def unit(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: int = 1,
    activation: Callable[[], nn.Module] = nn.SiLU,
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        y = x
        for layer in self:
            y = layer(y)
        return x + y


def style() -> nn.Module:
    """A feed-forward style network: reflection padding, instance normalisation, PReLU."""

    def norm(channels: int) -> nn.Module:
        return nn.InstanceNorm2d(channels, affine=True)

    def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(
            nn.ReflectionPad2d(kernel // 2), nn.Conv2d(inputs, outputs, kernel, stride)
        )

    def down(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
        return [conv(inputs, outputs, kernel, stride), norm(outputs), nn.PReLU(outputs)]

    def up(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), norm(outputs), nn.PReLU(outputs)]

    blocks = [Residual(*down(128, 128, 3, 1), conv(128, 128, 3), norm(128)) for _ in range(5)]
    return nn.Sequential(
        *down(3, 32, 9, 1),
        *down(32, 64, 3, 2),
        *down(64, 128, 3, 2),
        *blocks,
        *up(128, 64),
        *up(64, 32),
        conv(32, 3, 9),
        nn.Tanh(),
    )


class UNet(nn.Module):
    """A segmentation network: pooling, transposed convolution, concatenated skips."""

    def __init__(self) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                unit(inputs, outputs, activation=nn.ReLU),
                unit(outputs, outputs, activation=nn.ReLU),
            )

        rising = (128, 64, 32)
        self.down = nn.ModuleList(pair(a, b) for a, b in pairwise((3, 32, 64, 128, 256)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in rising)
        self.up = nn.ModuleList(pair(2 * width, width) for width in rising)
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        scores: Tensor = self.head(x)
        return scores


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = unit(inputs, outputs, 1)
        self.leave = unit((2 + depth) * half, outputs, 1)
        self.blocks = nn.ModuleList(
            Residual(unit(half, half), unit(half, half)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        merged: Tensor = self.leave(torch.cat(parts, 1))
        return merged


class Detector(nn.Module):
    """A small one-stage detector: SiLU, split and concat, pyramid pooling, three heads."""

    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, depth: int) -> nn.Module:
            return nn.Sequential(unit(inputs, outputs, 3, 2), CrossStage(outputs, outputs, depth))

        # Stages and necks are named after their stride.
        self.s8 = nn.Sequential(unit(3, 16, 3, 2), stage(16, 32, 1), stage(32, 64, 2))
        self.s16 = stage(64, 128, 2)
        self.s32 = nn.Sequential(stage(128, 256, 1), unit(256, 128, 1))
        self.pyramid = unit(512, 256, 1)
        self.n16 = CrossStage(384, 128, 1)
        self.n8 = CrossStage(192, 64, 1)
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, 80), unit(80, 80), nn.Conv2d(80, 84, 1))
            for width in (64, 128, 256)
        )

    def forward(self, x: Tensor) -> Tensor:
        fine = self.s8(x)
        middle = self.s16(fine)
        pools = [self.s32(middle)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pools, 1))
        middle = self.n16(torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.n8(torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        levels = zip(self.heads, (fine, middle, coarse), strict=True)
        return torch.cat([head(level).flatten(2) for head, level in levels], 2)


def conv1d() -> nn.Module:
    """A classifier of raw waveforms: convolution and pooling in one dimension."""

    def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
        linear = nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2)
        return [linear, nn.BatchNorm1d(outputs), nn.ReLU()]

    layers = []
    for inputs, outputs, *window in [(1, 64, 80, 4), (64, 64), (64, 128), (128, 256)]:
        layers += [*conv(inputs, outputs, *window), *conv(outputs, outputs), nn.MaxPool1d(4)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(256, 35))


class HiddenState(nn.Module):
    """A pretrained encoder from the transformers package, or a part of one, with one output."""

    def __init__(self, name: str, part: str = "") -> None:
        from transformers import AutoModel

        super().__init__()
        whole = AutoModel.from_pretrained(name, attn_implementation="eager")
        self.model = whole.get_submodule(part)

    def forward(self, x: Tensor) -> Tensor:
        state: Tensor = self.model(x).last_hidden_state
        return state


PRETRAINED: dict[str, Callable[[], nn.Module]] = {
    "resnet18": partial(timm.create_model, "resnet18.a1_in1k", pretrained=True),
    "resnet50": partial(timm.create_model, "resnet50.a1_in1k", pretrained=True),
    "dinov2": partial(HiddenState, "facebook/dinov2-small"),
    "whisper_encoder": partial(HiddenState, "openai/whisper-tiny", "encoder"),
}
SEEDED: dict[str, Callable[[], nn.Module]] = {
    "mobilenet_v2": partial(torchvision.models.get_model, "mobilenet_v2"),
    "efficientnet_b0": partial(torchvision.models.get_model, "efficientnet_b0"),
    "style": style,
    "unet": UNet,
    "detector": Detector,
    "conv1d": conv1d,
}


def build(name: str, shape: tuple[int, ...]) -> nn.Module:
    """The network, ready for inference on inputs like noise of that shape."""
    if name in PRETRAINED:
        return PRETRAINED[name]().eval()

    torch.manual_seed(0)
    return settled(SEEDED[name](), shape)


def settled(network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """The network in inference mode, with the batch statistics of noise."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.normal_(layer.bias, 0.0, 0.3)
    with torch.no_grad():
        network.train()(torch.randn(4, *shape[1:]))
    return network.eval()
