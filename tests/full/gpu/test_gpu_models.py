"""The benchmark's models on each GPU backend, step by step and with fallback forbidden."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).parents[3]))

from bench.models import FEEDS, model_file, noise

import lamina
from gpu.targets import on_each_target

# The exporters warn of much.
pytestmark = pytest.mark.filterwarnings("ignore")


def of_any_size(name):
    model = onnx.load(model_file(name))
    del model.graph.value_info[:]
    for value in (model.graph.input[0], model.graph.output[0]):
        height, width = value.type.tensor_type.shape.dim[2:]
        height.dim_param, width.dim_param = "height", "width"
    return model


def style():
    model = of_any_size("style")
    pixels = {"format": "bgra", "mean": 127.5, "scale": 1 / 127.5}
    images = {"x": {**pixels, "noise_std": 0.05}, model.graph.output[0].name: pixels}
    return model.SerializeToString(), {"images": images}


def unet_behind_yuv():
    model = of_any_size("unet")
    graph = model.graph
    graph.input[0].name = "yuv"
    graph.initializer.extend(
        numpy_helper.from_array(np.float32(values), name)
        for name, values in {"yuv_mean": [110, 128, 127], "yuv_std": [60, 25, 30]}.items()
    )
    inputs = ["yuv", "yuv_mean", "yuv_std"]
    graph.node.insert(0, helper.make_node("NormalizePlanarYUV", inputs, ["x"], domain="ai.lamina"))
    model.opset_import.append(helper.make_opsetid("ai.lamina", 1))
    return model.SerializeToString()


def frame(height, width):
    return np.random.default_rng(0).integers(256, size=(1, height, width, 4), dtype=np.uint8)


def check(model, feeds, backend, precision, **options):
    session = lamina.Session(model, backend=backend, precision=precision, fallback=False, **options)
    report = session.verify(feeds)
    assert report["ok"], [step for step in report["steps"] + report["outputs"] if not step["ok"]][
        :3
    ]
    assert {step["backend"] for step in report["steps"]} == {backend}
    assert all(step["checked"] for step in report["steps"] if step["flops"] > 1e6)


@on_each_target
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "detector", "conv1d"])
def test_a_model_of_the_benchmark(name, backend, precision):
    check(model_file(name), FEEDS[name](), backend, precision)


@on_each_target
def test_style_from_pixels_with_noise_to_pixels(backend, precision):
    model, options = style()
    check(model, {"x": frame(36, 64)}, backend, precision, **options)


@on_each_target
def test_unet_behind_a_yuv_normalisation(backend, precision):
    feeds = {"yuv": noise((1, 3, 48, 64))["x"] * 40 + 128}
    check(unet_behind_yuv(), feeds, backend, precision)


@on_each_target
def test_style_on_a_whole_frame_within_a_phones_limits(backend, precision, monkeypatch):
    monkeypatch.setenv("LAMINA_GPU_LIMITS", "least")
    model, options = style()
    feeds = {"x": frame(720, 1280)}
    session = lamina.Session(model, backend=backend, precision=precision, fallback=False, **options)
    (got,) = session.run(feeds).values()
    (want,) = lamina.Session(model, **options).run(feeds).values()
    assert got.shape == (1, 720, 1280, 4)
    assert np.abs(got.astype(int) - want).max() <= 2
