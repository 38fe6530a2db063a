"""Models of a few nodes, for the tests of both front ends. Each function gives a file's bytes."""

import numpy as np
from onnx import helper, numpy_helper


def value(name, shape=None, dtype="float32"):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def build(nodes, inputs, outputs, weights=None, metadata=None, opset=17):
    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, initializers)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8, producer_name="tests"
    )
    helper.set_model_props(model, metadata or {})
    return model.SerializeToString()


def identity(shape=None, dtype="float32", names=(("x", "y"),)):
    """Gives back each input; `names` pairs it with its output."""
    return build(
        [helper.make_node("Identity", [source], [target]) for source, target in names],
        [value(name, shape, dtype) for name in dict(names)],
        [value(name, shape, dtype) for _, name in names],
    )


def sum_and_difference(shape=("batch", 3)):
    """`total` is relu(a + b) by way of `raw`, and `difference` is a - b."""
    return build(
        [
            helper.make_node("Add", ["a", "b"], ["raw"], "add"),
            helper.make_node("Relu", ["raw"], ["total"], "relu"),
            helper.make_node("Sub", ["a", "b"], ["difference"], "subtract"),
        ],
        [value("a", shape), value("b", shape)],
        [value("total", shape), value("difference", shape)],
        metadata={"author": "Zoë"},
    )


def convolutions(layers=1, channels=4):
    """A chain of 3x3 Conv and Relu from `x` to `y`, for any batch and size."""
    weight = np.random.default_rng(0).normal(size=(channels, channels, 3, 3)) / (3 * channels**0.5)
    names = ["x", *(f"layer{index}" for index in range(1, layers)), "y"]
    nodes = []
    for index in range(layers):
        linear = f"linear{index}"
        nodes += [
            helper.make_node("Conv", [names[index], "w"], [linear], f"conv{index}", pads=[1] * 4),
            helper.make_node("Relu", [linear], [names[index + 1]], f"relu{index}"),
        ]
    shape = ["batch", channels, "height", "width"]
    return build(nodes, [value("x", shape)], [value("y", shape)], {"w": weight.astype("float32")})


def first_elements():
    """`y` is x[:count], so its shape depends on data."""
    return build(
        [helper.make_node("Slice", ["x", "start", "count"], ["y"])],
        [value("x", [6]), value("count", [1], "int64")],
        [value("y", [None])],
        {"start": np.zeros(1, "int64")},
    )


def needs_fallback():
    """A float64 product, which has only a reference kernel and is large enough for a warning."""
    return build(
        [helper.make_node("MatMul", ["x", "x"], ["y"], "square")],
        [value("x", [64, 64], "float64")],
        [value("y", [64, 64], "float64")],
    )


def unknown_operator():
    return build([helper.make_node("Frobnicate", ["x"], ["y"])], [value("x", [1])], [value("y")])


def running_sum(x=("batch", 3), total=("batch", 3)):
    """`next` is `total` + `x`, and `y` is twice that."""
    return build(
        [
            helper.make_node("Add", ["total", "x"], ["next"]),
            helper.make_node("Add", ["next", "next"], ["y"]),
        ],
        [value("x", x), value("total", total)],
        [value("y"), value("next", total)],
    )


def detector():
    """Like a voice detector: samples [?,?], a state [2,?,4] and a rate give a score [?,1]."""
    random = np.random.default_rng(0)
    node = helper.make_node
    return build(
        [
            node("Unsqueeze", ["input", "one"], ["wave"]),
            node("Conv", ["wave", "filters"], ["bands"]),
            node("ReduceMean", ["bands"], ["features"], axes=[2], keepdims=0),
            node("Cast", ["sr"], ["rate"], to=1),
            node("Div", ["hertz", "rate"], ["gain"]),
            node("Mul", ["features", "gain"], ["scaled"]),
            node("Gather", ["state", "first"], ["h"]),
            node("Gather", ["state", "second"], ["c"]),
            node("Gemm", ["h", "recurrence", "scaled"], ["sum"]),
            node("Add", ["sum", "c"], ["mixed"]),
            node("Tanh", ["mixed"], ["h1"]),
            node("Unsqueeze", ["h1", "zero"], ["h2"]),
            node("Unsqueeze", ["h", "zero"], ["c2"]),
            node("Concat", ["h2", "c2"], ["stateN"], axis=0),
            node("MatMul", ["h1", "head"], ["output"]),
        ],
        [value("input", [None, None]), value("state", [2, None, 4]), value("sr", [], "int64")],
        [value("output", [None, 1]), value("stateN", [2, None, 4])],
        {
            "filters": random.normal(size=(4, 1, 5)).astype("float32"),
            "recurrence": random.normal(size=(4, 4)).astype("float32") / 4,
            "head": random.normal(size=(4, 1)).astype("float32"),
            "hertz": np.array(16000, "float32"),
            "first": np.array(0),
            "second": np.array(1),
            "zero": np.array([0]),
            "one": np.array([1]),
        },
    )


def decoder(batch="batch", length="length", past="past_length"):
    """One head of attention from the last of the `tokens` to all so far, which `past` caches."""
    random = np.random.default_rng(0)
    node = helper.make_node
    return build(
        [
            node("Gather", ["table", "tokens"], ["new"]),
            node("Concat", ["past", "new"], ["present"], axis=1),
            node("Slice", ["new", "last", "end", "one"], ["query"]),
            node("Transpose", ["present"], ["keys"], perm=[0, 2, 1]),
            node("MatMul", ["query", "keys"], ["scores"]),
            node("Softmax", ["scores"], ["weights"]),
            node("MatMul", ["weights", "present"], ["attended"]),
            node("MatMul", ["attended", "head"], ["logits"]),
        ],
        [value("tokens", [batch, length], "int64"), value("past", [batch, past, 8])],
        [value("logits", [batch, 1, 11]), value("present", [batch, None, 8])],
        {
            "table": random.normal(size=(11, 8)).astype("float32") / 2,
            "head": random.normal(size=(8, 11)).astype("float32"),
            "last": np.array([-1]),
            "end": np.array([2**62]),
            "one": np.array([1]),
        },
    )
