"""The shipped super-resolution network, on photos that it was not trained on."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lamina

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = EXAMPLES / "upscale" / "upscale.onnx"


def psnr(image, original):
    difference = np.asarray(image, np.float64) - np.asarray(original, np.float64)
    return 10 * np.log10(255**2 / np.mean(difference**2))


@pytest.mark.parametrize("name", ["cat.png", "coffee.png", "rocket.jpg"])
def test_beats_bicubic_by_a_decibel(name):
    with Image.open(EXAMPLES / "photos" / name) as photo:
        width, height = photo.width // 2, photo.height // 2
        original = photo.crop((0, 0, 2 * width, 2 * height))
    halved = original.resize((width, height), Image.Resampling.BICUBIC)

    image = np.asarray(halved, np.float32).transpose(2, 0, 1)[np.newaxis] / 255
    enlarged = lamina.Session(MODEL).run({"image": image})["enlarged"]
    network = psnr(np.round(255 * enlarged[0].transpose(1, 2, 0)), original)
    bicubic = psnr(halved.resize(original.size, Image.Resampling.BICUBIC), original)

    print(f"{name}: bicubic {bicubic:.2f} dB, network {network:.2f} dB")
    assert network > bicubic + 1


@pytest.mark.parametrize(("batch", "height", "width"), [(1, 1, 1), (2, 5, 13), (3, 33, 17)])
def test_any_size_doubles_and_matches_the_reference_with_tuned_kernels_alone(batch, height, width):
    feeds = {"image": np.random.default_rng(0).random((batch, 3, height, width), np.float32)}
    got = lamina.Session(MODEL, fallback=False).run(feeds)["enlarged"]
    want = lamina.Session(MODEL, backend="reference").run(feeds)["enlarged"]

    assert got.shape == (batch, 3, 2 * height, 2 * width)
    assert got.min() >= 0 and got.max() <= 1
    assert np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)


def test_is_under_a_megabyte():
    assert MODEL.stat().st_size < 1_000_000
