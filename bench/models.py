"""The benchmark's models as ONNX files, exported once into a cache outside the repository."""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped"

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[np.float32]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lamina" / "models"

# Each model has one input, "x", of this shape.
SHAPES = {
    "resnet18": (1, 3, 224, 224),
    "resnet50": (1, 3, 224, 224),
    "mobilenet_v2": (1, 3, 224, 224),
    "efficientnet_b0": (1, 3, 224, 224),
    "style": (1, 3, 256, 256),
    "unet": (1, 3, 256, 256),
    "detector": (1, 3, 640, 640),
}


def noise(shape: tuple[int, ...]) -> Feeds:
    """Seeded normal values: zeros would hide errors, and some processors are faster on them."""
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """Makes `path` if it is missing, along with any files that `write` puts beside it.

    `path` appears last, so an interrupted run leaves nothing that a later one would trust.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name).absolute()
            write(draft)
            for companion in set(draft.parent.iterdir()) - {draft}:
                companion.replace(path.with_name(companion.name))
            draft.replace(path)
    return path


def model_file(name: str) -> Path:
    def export(path: Path) -> None:
        # Slow to import, and not needed once the cache is full.
        import torch

        from bench.architectures import build

        example = torch.from_numpy(noise(SHAPES[name])["x"])
        network = build(name, SHAPES[name])
        torch.onnx.export(
            network, (example,), path, input_names=["x"], opset_version=17, dynamo=False
        )

    return cached(CACHE / f"{name}.onnx", export)
