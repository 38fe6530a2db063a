"""The benchmark's networks, as each of PyTorch's two exporters writes them."""

from functools import partial

import pytest
import torch
from bench.architectures import build
from bench.models import CACHE, SHAPES, cached, noise

import lamina

# The exporters warn of their own deprecations and of what they leave unfolded.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::torch", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

DYNAMIC_AXES = {0: "batch", 2: "height", 3: "width"}
# Sides are multiples of 32, which the detector's skip connections need.
OTHER_SHAPES = [(2, 3, 96, 160), (1, 3, 192, 128), (3, 3, 64, 64)]


def export(name, exporter, dynamic, path):
    # torch.export takes an axis of size 1 to be fixed.
    example = torch.zeros(2 if dynamic else 1, *SHAPES[name][1:])
    if exporter == "dynamo":
        options = {"dynamo": True, "external_data": True, "verbose": False}
        options["dynamic_shapes"] = (DYNAMIC_AXES,) if dynamic else None
    else:
        options = {"dynamo": False, "dynamic_axes": {"x": DYNAMIC_AXES} if dynamic else None}
    torch.onnx.export(build(name, SHAPES[name]), (example,), path, input_names=["x"], **options)


def exported(name, exporter, dynamic):
    file = f"{name}-{exporter}-{'dynamic' if dynamic else 'static'}.onnx"
    path = cached(
        CACHE / f"torch-{torch.__version__}" / file, partial(export, name, exporter, dynamic)
    )
    assert path.with_suffix(".onnx.data").exists() == (exporter == "dynamo")
    return path


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", SHAPES)
def test_static_export(name, exporter, check_against_ort):
    path = exported(name, exporter, dynamic=False)
    check_against_ort(lamina.Session(path, fallback=False), path, noise(SHAPES[name]))


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", SHAPES)
def test_dynamic_export_runs_at_any_size_in_one_session(name, exporter, check_against_ort):
    path = exported(name, exporter, dynamic=True)
    session = lamina.Session(path, fallback=False)
    for shape in (SHAPES[name], *OTHER_SHAPES):
        check_against_ort(session, path, noise(shape))
