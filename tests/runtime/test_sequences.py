"""Sequences and optionals, inside a model and at its ends."""

import numpy as np
import pytest

import lamina

X = np.arange(12, dtype=np.float32).reshape(2, 6)

EDIT = """g (seq(float[?]) s, float[?] x, int64 at) => (seq(float[?]) t, float[?] joined, int64 n) {
    same = Identity(s)
    t = SequenceInsert(same, x, at)
    joined = ConcatFromSequence<axis = 0>(t)
    n = SequenceLength(t)
}"""


def test_a_sequence_goes_in_and_out_as_a_list(load):
    session = load(EDIT)
    assert [(v.dtype, v.sequence) for v in session.inputs[:2]] == [("f4", True), ("f4", False)]
    x = np.float32([7])
    for run in (session.run, session.prepare({"x": (1,)}).run):
        got = run({"s": [np.float32([1, 2]), [3]], "x": x, "at": -1})
        assert [item.tolist() for item in got["t"]] == [[1, 2], [7], [3]]
        assert not np.shares_memory(got["t"][1], x)
        assert (got["joined"].tolist(), got["n"]) == ([1, 2, 7, 3], 3)
        assert run({"s": [], "x": x, "at": 0})["n"] == 1


@pytest.mark.parametrize(
    ("s", "at", "message"),
    [
        ([[1]], 2, "the position 2 is outside a sequence of 1"),
        (np.float32([[1]]), 0, "pass a list of arrays"),
        ([np.int32([1])], 0, "must be float32, not int32"),
        (None, 0, "missing; it takes a sequence of float32"),
    ],
)
def test_a_bad_sequence_is_named(load, s, at, message):
    with pytest.raises(lamina.InvalidInput, match=message):
        load(EDIT).run({"s": s, "x": [1], "at": at})


def test_a_sequence_is_no_tensor(load):
    with pytest.raises(lamina.InvalidInput, match=r'Neg.*"s" must be a tensor, not a sequence'):
        load("g (seq(float[?]) s) => (float[?] y) { y = Neg(s) }").run({"s": [[1]]})


def test_an_optional_may_be_left_out(load):
    session = load("""g (optional(float[2]) o) => (float[2] y, optional(float[2]) same) {
        same = Identity(o)
        has = OptionalHasElement(o)
        y = If(has) <
            then_branch = p () => (float[2] v) { x = OptionalGetElement(o) v = Neg(x) },
            else_branch = q () => (float[2] v) { v = Constant<value = float[2] {5, 6}>() }>
    }""")
    for feeds in ({}, {"o": None}):
        got = session.run(feeds)
        assert (got["y"].tolist(), got["same"]) == ([5, 6], None)
    got = session.run({"o": [1, 2]})
    assert (got["y"].tolist(), got["same"].tolist()) == ([-1, -2], [1, 2])


def test_a_loop_builds_a_sequence(load):
    session = load("""g (int64 n) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
        none = SequenceEmpty<dtype = 7>()
        s = Loop(n, "", none) <body = b (int64 i, bool c, seq(int64[?]) a) => (bool c, seq(int64[?]) z) {
            r = Range(zero, i, one)
            z = SequenceInsert(a, r)
        }>
        y = ConcatFromSequence<axis = 0>(s)
    }""")  # noqa: E501
    assert session.run({"n": 4})["y"].tolist() == [0, 0, 1, 0, 1, 2]


@pytest.mark.parametrize(
    ("split", "first", "last"),
    [
        ("<axis = 1, keepdims = 0>(x)", X[:, 0], X[:, 5]),
        ("<axis = -1>(x, three)", X[:, :3], X[:, 3:]),
        ("<axis = 1>(x, sizes)", X[:, :2], X[:, 4:]),
    ],
)
def test_a_sequence_that_the_graph_spells_out_is_dissolved(load, backend, split, first, last):
    session = load(
        """g (float[2,N] x) => (float y)
        <int64 zero = {0}, int64 end = {-1}, int64 three = {3}, int64[3] sizes = {2, 2, 2}> {
        parts = SplitToSequence SPLIT
        a = SequenceAt(parts, zero)
        b = SequenceAt(parts, end)
        one = SequenceConstruct(a)
        two = SequenceInsert(one, b, zero)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(two)
    }""".replace("SPLIT", split)
    )
    np.testing.assert_array_equal(session.run({"x": X})["y"], np.stack([last, first], -1))
    kernels = [step["kernel"] for step in session.explain({"x": X})["steps"]]
    assert any("Sequence" in kernel for kernel in kernels) == (backend == "reference")
