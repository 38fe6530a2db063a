"""Graphs of any number of nodes, each of a form that could make loading slower than linear."""

from collections.abc import Callable

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

SHAPE = (1, 4, 3, 3)
Nodes = list[NodeProto]
node = helper.make_node


def _chain(i: int, x: str, y: str) -> Nodes:
    return [node(("Relu", "Neg", "Tanh")[i % 3], [x], [y])]


def _weights(i: int, x: str, y: str) -> Nodes:
    bias = numpy_helper.from_array(np.full(1, i % 7, np.float32))
    return [node("Constant", [], [f"b{i}"], value=bias), node("Add", [x, f"b{i}"], [y])]


def _layers(i: int, x: str, y: str) -> Nodes:
    return [
        node("Conv", [x, "w"], [f"c{i}"]),
        node("Relu", [f"c{i}"], [f"r{i}"]),
        node("Add", [f"r{i}", x], [f"a{i}"]),
        node("Softmax", [f"a{i}"], [y], axis=1),
    ]


def _views(i: int, x: str, y: str) -> Nodes:
    return [
        node("Shape", [x], [f"s{i}"]),
        node("Transpose", [x], [f"t{i}"], perm=[0, 1, 3, 2]),
        node("Identity", [f"t{i}"], [f"i{i}"]),
        node("Reshape", [f"i{i}", f"s{i}"], [y]),
    ]


def _stops(i: int, x: str, y: str) -> Nodes:
    def branch(kind: str) -> GraphProto:
        result = helper.make_empty_tensor_value_info(f"{kind}{i}")
        return helper.make_graph([node(kind, [x], [result.name])], kind, [], [result])

    return [
        node("ReduceMax", [x], [f"m{i}"], keepdims=0),
        node("Cast", [f"m{i}"], [f"c{i}"], to=TensorProto.BOOL),
        node("If", [f"c{i}"], [y], then_branch=branch("Abs"), else_branch=branch("Neg")),
    ]


def _in_a_row(link: Callable[[int, str, str], Nodes], count: int) -> Nodes:
    nodes: Nodes = []
    links = 0
    while len(nodes) < count:
        nodes += link(links, f"v{links}" if links else "x", f"v{links + 1}")
        links += 1
    return [*nodes, node("Abs", [f"v{links}"], ["y"])]


def _wide(count: int) -> Nodes:
    names = [f"v{i}" for i in range(count)]
    nodes = [node("Softmax", ["x"], [name], axis=i % 4) for i, name in enumerate(names)]
    return [*nodes, node("Concat", names, ["y"], axis=3)]


def _all_alive(count: int) -> Nodes:
    nodes = [node("Softmax", ["x"], [f"v{i}"]) for i in range(count // 2)]
    nodes += [
        node("Add", [f"s{i}" if i else "x", f"v{i}"], [f"s{i + 1}"]) for i in range(count // 2)
    ]
    return [*nodes, node("Abs", [f"s{count // 2}"], ["y"])]


FORMS: dict[str, Callable[[int], Nodes]] = {
    "elementwise": lambda count: _in_a_row(_chain, count),
    "constants": lambda count: _in_a_row(_weights, count),
    "layers": lambda count: _in_a_row(_layers, count),
    "views": lambda count: _in_a_row(_views, count),
    "branches": lambda count: _in_a_row(_stops, count),
    "one wide Concat": _wide,
    "all values alive": _all_alive,
}


def large_model(form: str, count: int) -> bytes:
    """About `count` nodes from "x", of `SHAPE`, to "y"."""
    graph = helper.make_graph(
        FORMS[form](count),
        form,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
