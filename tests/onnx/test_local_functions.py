"""Functions that a model defines for itself."""

import numpy as np
import pytest
from onnx import AttributeProto, helper
from onnx.helper import make_node

import lamina

X = {"x": np.float32([[-8, 4]])}


def function(name, nodes, inputs=("a",), outputs=("b",), opset=18, **rest):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, imports, **rest)


def call(callee, inputs, outputs, **attributes):
    return make_node(callee, inputs, outputs, domain="local", **attributes)


def refer(node, name, outer):
    node.attribute.add(name=name, ref_attr_name=outer, type=AttributeProto.FLOAT)
    return node


@pytest.fixture
def run(make_model):
    def run(nodes, functions, **options):
        model = make_model(nodes, X, functions=functions, **options)
        results = lamina.Session(model.SerializeToString()).run(X)
        return [array.ravel().tolist() for array in results.values()]

    return run


def test_references_defaults_and_nested_calls(run):
    leaky = function(
        "Leaky",
        [refer(make_node("LeakyRelu", ["a"], ["b"]), "alpha", "slope")],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    outer = function("Outer", [refer(call("Leaky", ["a"], ["b"]), "slope", "s")], attributes=["s"])
    nodes = [call("Outer", ["x"], ["given"], s=0.25), call("Outer", ["x"], ["default"])]
    assert run(nodes, [outer, leaky], outputs=["given", "default"]) == [[-2, 4], [-4, 4]]


def test_each_call_has_its_own_values(run):
    body = [
        refer(make_node("Constant", [], ["x"]), "value_float", "by"),
        make_node("Mul", ["a", "x"], ["b"]),
    ]
    nodes = [
        call("Scale", ["x"], ["t"], by=2.0, name="n"),
        call("Scale", ["t"], ["y"], by=3.0, name="n"),
    ]
    assert run(nodes, [function("Scale", body, attributes=["by"])]) == [[-48, 24]]


def test_absent_inputs_and_outputs(run):
    body = [make_node("Neg", ["a"], ["first"]), make_node("Clip", ["first", "low"], ["b"])]
    functions = [function("F", body, ["a", "low"], ["first", "b"])]
    assert run([call("F", ["x"], ["", "y"])], functions) == [[8, -4]]


def test_a_function_that_returns_its_input(run):
    assert run([call("Same", ["x"], ["y"])], [function("Same", [], outputs=["a"])]) == [[-8, 4]]


def test_overloads(run):
    functions = [function("F", [make_node(op, ["a"], ["b"])], overload=op) for op in ("Neg", "Abs")]
    nodes = [call("F", ["x"], [op], overload=op) for op in ("Neg", "Abs")]
    assert run(nodes, functions, outputs=["Neg", "Abs"]) == [[8, -4], [8, 4]]


def test_a_body_is_of_its_own_opset(run):
    old = function("Old", [make_node("Clip", ["a"], ["b"], min=-1.0)], opset=10)
    assert run([call("Old", ["x"], ["y"])], [old]) == [[-1, 4]]


def test_recursion(run):
    functions = [function(f, [call(g, ["a"], ["b"])]) for f, g in ("FG", "GF")]
    with pytest.raises(lamina.InvalidModel, match='"F" calls itself'):
        run([call("F", ["x"], ["y"])], functions)


def test_too_many_arguments(run):
    with pytest.raises(lamina.InvalidModel, match="more inputs or outputs"):
        run([call("F", ["x", "x"], ["y"])], [function("F", [make_node("Neg", ["a"], ["b"])])])


def test_calls_that_double_at_each_level(run):
    functions = [function("F0", [make_node("Neg", ["a"], ["b"])])] + [
        function(f"F{n + 1}", [call(f"F{n}", ["a"], ["t"]), call(f"F{n}", ["t"], ["b"])])
        for n in range(50)
    ]
    with pytest.raises(lamina.Unsupported, match='"F50" expands to more nodes'):
        run([call("F50", ["x"], ["y"])], functions)
