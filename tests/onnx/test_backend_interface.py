"""`lamina.onnx_backend` as its callers use it. ONNX's suite runs through it in `tests/ops`."""

import subprocess
import sys

import numpy as np
import pytest
from onnx.helper import make_node

import lamina
from lamina import onnx_backend

X = {"x": np.float32([1, -2])}


def test_inputs_come_in_order_by_name_or_alone(make_model):
    model = make_model([make_node("Add", ["x", "b"], ["y"])], X, {"b": np.float32([1, 1])})
    prepared = onnx_backend.prepare(model, backend="reference", rtol=0.1)
    for inputs in ([X["x"]], X, X["x"]):
        results = prepared.run(inputs)
        assert results[0].tolist() == results["y"].tolist() == [2, -1]
    assert onnx_backend.run_model(model, X).y.tolist() == [2, -1]
    with pytest.raises(lamina.InvalidInput, match="2 inputs were given for the 1 of"):
        prepared.run([X["x"], X["x"]])


def test_one_node_runs_under_the_opset_that_is_asked_for():
    node = make_node("Clip", ["x", "", "max"], ["y"])
    assert onnx_backend.run_node(node, [X["x"], np.float32(0)])[0].tolist() == [0, -2]
    node = make_node("Clip", ["x"], ["y"], min=0.0)
    assert onnx_backend.run_node(node, [X["x"]], opset_version=10)[0].tolist() == [1, 0]


def test_it_says_what_it_can_run(make_model):
    known, unknown = (make_model([make_node(op, ["x"], ["y"])], X) for op in ("Neg", "Whirl"))
    assert onnx_backend.is_compatible(known)
    assert not onnx_backend.is_compatible(unknown)
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(lamina.DeviceError, match="TPU"):
        onnx_backend.prepare(known, "TPU")


def test_lamina_itself_does_not_import_onnx():
    code = "import sys, lamina; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
