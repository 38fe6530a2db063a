"""A LogSoftmax that is spelled out keeps its small results."""

import numpy as np
import pytest
from onnx.helper import make_node

import lamina

X = {"x": np.float32([[0, -18], [-1, 2]])}
EXACT = X["x"].astype(np.float64)


def session(make_model, minuend="x", keepdims=1, **options):
    nodes = [
        make_node("Neg", ["x"], ["other"]),
        make_node("Exp", ["x"], ["e"]),
        make_node("ReduceSum", ["e", "axes"], ["s"], keepdims=keepdims),
        make_node("Log", ["s"], ["l"]),
        make_node("Sub", [minuend, "l"], ["y"]),
    ]
    model = make_model(nodes, X, {"axes": np.int64([1])})
    return lamina.Session(model.SerializeToString(), **options)


def test_it_becomes_one_step_that_is_exact(make_model):
    (step,) = session(make_model, backend="reference").explain(X)["steps"]
    assert step["nodes"] == ["e", "s", "l", "y"]
    want = EXACT - np.log(np.exp(EXACT).sum(1, keepdims=True))
    np.testing.assert_allclose(session(make_model).run(X)["y"], want, rtol=1e-5)


def test_its_inner_values_can_still_be_asked_for(make_model):
    got = session(make_model, outputs=["e", "y"]).run(X)["e"]
    np.testing.assert_allclose(got, np.exp(EXACT), rtol=1e-5)


@pytest.mark.parametrize(("minuend", "keepdims"), [("other", 1), ("x", 0)])
def test_a_lookalike_is_left_alone(make_model, minuend, keepdims):
    logarithm = np.log(np.exp(EXACT).sum(1, keepdims=bool(keepdims)))
    want = (EXACT if minuend == "x" else -EXACT) - logarithm
    got = session(make_model, minuend, keepdims).run(X)["y"]
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
