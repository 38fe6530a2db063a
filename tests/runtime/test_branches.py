"""If: decided by data, by shapes or by constants."""

import numpy as np
import pytest

import lamina

X = np.float32([[-1, 2, -3], [4, 0, 6]])

NESTED = """g (float[N,M] x, bool a, bool b) => (float[?,?] y) {
    t = Neg(x)
    r = If(a) <
        then_branch = yes () => (float[?,?] u) {
            u = If(b) <then_branch = p () => (float[?,?] v) { v = Add(t, x) },
                       else_branch = q () => (float[?,?] v) { v = Transpose(t) }>
        },
        else_branch = no () => (float[?,?] u) { u = Identity(x) }>
    y = Relu(r)
}"""


def kernels(session, feeds):
    return ["+".join(step["ops"]) for step in session.explain(feeds)["steps"] if step["ops"]]


def test_one_session_takes_every_way_through_nested_branches(load):
    session = load(NESTED)
    for a, b, want in 2 * [(True, True, 0 * X), (False, True, X), (True, False, -X.T)]:
        got = session.run({"x": X, "a": a, "b": b})["y"]
        np.testing.assert_array_equal(got, np.maximum(want, 0))


def test_constants_leave_one_branch(load):
    session = load(NESTED, constants={"a": True, "b": False})
    np.testing.assert_array_equal(session.run({"x": X})["y"], np.maximum(-X.T, 0))
    assert session.prepare({"x": (2, 3)}).outputs[0].shape == (3, 2)


def test_fusion_reaches_through_a_branch(load, backend):
    steps = kernels(load(NESTED), {"x": X, "a": True, "b": True})
    assert steps == (["Neg+Add+Relu"] if backend == "cpu" else ["Neg", "Add", "Relu"])


def test_a_branch_that_shapes_decide_costs_nothing(load):
    session = load("""g (float[N,M] x) => (float[?,?] y) <int64[1] three = {3}> {
        width = Shape<start = 1>(x)
        narrow = Less(width, three)
        y = If(narrow) <then_branch = p () => (float[?,?] v) { v = Neg(x) },
                        else_branch = q () => (float[?,?] v) { v = Abs(x) }>
    }""")
    for width in (2, 5, 2, 3):
        x = -np.ones((2, width), np.float32) * np.float32([[1], [-1]])
        np.testing.assert_array_equal(session.run({"x": x})["y"], -x if width < 3 else abs(x))
        assert kernels(session, {"x": x}) == ["Neg" if width < 3 else "Abs"]


@pytest.mark.parametrize("constants", [{}, {"c": False}])
def test_a_fault_in_a_branch_matters_only_if_it_is_taken(load, constants):
    text = """g (float[2,3] x, bool c) => (float[?,?] y) <float[2] k = {1, 2}, int64[1] s = {7}> {
        y = If(c) <then_branch = p () => (float[?] v) { v = Reshape(k, s) },
                   else_branch = q () => (float[?,?] v) { v = Abs(x) }>
    }"""
    session = load(text, constants=constants)
    feeds = {"x": X} if constants else {"x": X, "c": False}
    np.testing.assert_array_equal(session.run(feeds)["y"], abs(X))
    with pytest.raises(lamina.InvalidInput, match="cannot be reshaped"):
        load(text).run({"x": X, "c": True})


def test_planning_may_stop_inside_a_branch(load):
    session = load("""g (float[N] x) => (float[?] y) <float zero = {0}, int64[1] first = {0}> {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = p () => (float[?] v) {
                doubled = Add(x, x)
                top = ReduceMax(x)
                end = Cast<to = 7>(top)
                v = Slice(doubled, first, end)
            },
            else_branch = q () => (float[?] v) { v = Neg(x) }>
    }""")
    for x, want in 2 * [([1, 2, 0], [2, 4]), ([-1, -2, 1], [1, 2, -1]), ([1, 1], [2])]:
        assert session.run({"x": x})["y"].tolist() == want


def test_a_condition_must_be_one_bool(load):
    with pytest.raises(lamina.InvalidInput, match='"a" must be one bool, not bool \\[2\\]'):
        load(NESTED.replace("bool a", "bool[2] a")).run({"x": X, "a": [True, True], "b": True})


def test_branches_must_give_as_many_outputs_as_the_node(load):
    with pytest.raises(lamina.InvalidModel, match="has 2 outputs, but its then_branch has 1"):
        load(NESTED.replace("r = If", "r, s = If"))
