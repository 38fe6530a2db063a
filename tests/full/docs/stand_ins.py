"""Small models for the files that examples call model.onnx and style.onnx."""

import numpy as np
from onnx import helper

from python.tiny_models import build, value


def blur():
    shape = [1, 3, "height", "width"]
    conv = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    weight = np.full((3, 3, 3, 3), 1 / 27, "float32")
    return build([conv], [value("x", shape)], [value("y", shape)], {"w": weight})


def classifier():
    """Each of its scores is the sum of the channels' means."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["means"]),
        helper.make_node("Flatten", ["means"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["y"]),
    ]
    weight = np.ones((3, 1000), "float32")
    return build(nodes, [value("x", [1, 3, 224, 224])], [value("y", [1, 1000])], {"w": weight})


def linear(rows, inputs, outputs):
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    weight = np.random.default_rng(0).normal(size=(inputs, outputs)).astype("float32")
    x, y = value("x", [rows, inputs]), value("y", [rows, outputs])
    return build([product], [x], [y], {"w": weight})
