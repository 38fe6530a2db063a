#!/usr/bin/env python3
"""Train a small network that doubles the size of a photo, and export it to ONNX.

Needs torch, onnx, pillow and scikit-image, whose bundled photos are the training set.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped", allow-subclassing-any

import argparse
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

# All are CC0 or free of known copyright; README.md beside this file credits each.
PHOTOS = (
    "astronaut",
    "brick",
    "camera",
    "coins",
    "grass",
    "gravel",
    "hubble_deep_field",
    "immunohistochemistry",
    "text",
)
# Shrunken copies show the same subjects with sharper edges and less noise.
SCALES = (1.0, 0.8, 0.6, 0.45)
PATCH = 24
BATCH = 16


class Upscaler(nn.Module):
    """Bilinear enlargement plus a correction that is computed at the small size."""

    def __init__(self, width: int = 32, depth: int = 5) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for channels in (3, *[width] * (depth - 1)):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.PReLU(width)]
        self.correction = nn.Sequential(
            *layers, nn.Conv2d(width, 3 * 2 * 2, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, image: Tensor) -> Tensor:
        smooth: Tensor = functional.interpolate(image, scale_factor=2, mode="bilinear")
        sharp: Tensor = smooth + self.correction(image - 0.5)
        # Clamping in training would stop the gradient of the pixels that are most wrong.
        return sharp if self.training else sharp.clamp(0, 1)


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def training_pairs() -> list[tuple[Tensor, Tensor]]:
    """Each photo at each scale, as (halved, whole)."""
    pairs = []
    for name in PHOTOS:
        photo = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
        for scale in SCALES:
            width, height = (int(side * scale / 2) for side in photo.size)
            whole = photo.resize((2 * width, 2 * height), Image.Resampling.LANCZOS)
            halved = whole.resize((width, height), Image.Resampling.BICUBIC)
            pairs += [(to_tensor(halved), to_tensor(whole))]
    return pairs


def random_patch(pair: tuple[Tensor, Tensor], random: np.random.Generator) -> list[Tensor]:
    """The same place in both images, turned, mirrored and recoloured alike."""
    top, left = (int(random.integers(side - PATCH + 1)) for side in pair[0].shape[1:])
    turns, mirror, invert = int(random.integers(4)), random.random() < 0.5, random.random() < 0.5
    # Most of the photos are grey, so the network has to meet colour here.
    channels = torch.from_numpy(random.permutation(3))
    gains = torch.from_numpy(random.uniform(0.5, 1, (3, 1, 1))).float()

    patches = []
    for factor, image in enumerate(pair, start=1):
        patch = image.narrow(1, factor * top, factor * PATCH)
        patch = patch.narrow(2, factor * left, factor * PATCH).rot90(turns, (1, 2))
        patch = (patch.flip(2) if mirror else patch)[channels] * gains
        patches.append(1 - patch if invert else patch)
    return patches


def train(steps: int) -> Upscaler:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    pairs = training_pairs()
    model = Upscaler()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=2e-3, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    for step in range(1, steps + 1):
        patches = [random_patch(pairs[i], random) for i in random.integers(len(pairs), size=BATCH)]
        halved, whole = (
            torch.stack(batch).contiguous(memory_format=torch.channels_last)
            for batch in zip(*patches, strict=True)
        )
        loss = functional.l1_loss(model(halved), whole)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step} of {steps}: mean error {255 * loss.item():.2f} of 255", flush=True)
    return model


def export(model: Upscaler, path: Path) -> None:
    # The TorchScript exporter, because the other one records source paths in the file.
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, PATCH, PATCH),),
        path,
        input_names=["image"],
        output_names=["enlarged"],
        dynamic_axes={
            "image": {0: "batch", 2: "height", 3: "width"},
            "enlarged": {0: "batch", 2: "twice_height", 3: "twice_width"},
        },
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("upscale.onnx"))
    arguments = parser.parse_args()
    # The order of sums, and so the result, would otherwise depend on the number of cores.
    torch.set_num_threads(1)
    export(train(arguments.steps), arguments.output)


if __name__ == "__main__":
    main()
