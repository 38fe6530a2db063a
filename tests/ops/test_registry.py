"""Which operators exist, and what a model that needs others is told."""

import onnx
import pytest
from onnx import helper

import lamina
from ops.operators_page import PAGE, write_page


def load(nodes):
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    imports = [
        helper.make_opsetid("", onnx.defs.onnx_opset_version()),
        helper.make_opsetid("my", 1),
    ]
    model = helper.make_model(helper.make_graph(nodes, "test", [x], outputs), opset_imports=imports)
    return lamina.Session(model.SerializeToString())


def test_the_page_of_operators_is_current():
    assert PAGE.read_text() == write_page(), "run scripts/list-operators"


def test_all_missing_operators_are_named_at_once():
    inner = helper.make_node("Whirl", ["x"], ["t"], name="inner", domain="my")
    body = helper.make_graph([inner], "body", [], [helper.make_empty_tensor_value_info("t")])
    nodes = [
        helper.make_node("Conv", ["x"], ["a"], name="invalid too"),
        helper.make_node("Blur", ["x"], ["b"], name="first", domain="my"),
        helper.make_node("Blur", ["x"], ["c"], name="second", domain="my"),
        helper.make_node("Repeat", ["x"], ["d"], domain="my", body=body),
    ]
    with pytest.raises(lamina.Unsupported) as caught:
        load(nodes)
    assert str(caught.value).endswith(
        'my.Blur (2 nodes, such as "first"), my.Repeat (1 node, "d"), my.Whirl (1 node, "inner")'
    )
