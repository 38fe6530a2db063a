"""Loop and Scan."""

import numpy as np
import pytest

import lamina

DOUBLING = """g (int64 most, bool go, float[N] x, float limit) => (float[N] last, float[?,N] all) {
    last, all = Loop(MOST, GO, x) <body = b (int64 i, bool c, float[?] s) => (bool more, float[?] t, float[?] u) {
        t = Add(s, s)
        step = Cast<to = 1>(i)
        u = Add(t, step)
        top = ReduceMax<keepdims = 0>(t)
        more = Less(top, limit)
    }>
}"""  # noqa: E501


def doubling(load, most, go):
    return load(
        DOUBLING.replace("MOST", '""' if most is None else "most").replace(
            "GO", '""' if go is None else "go"
        )
    )


@pytest.mark.parametrize(
    ("most", "go", "trips"),
    [
        (2, True, 2),
        (9, True, 3),
        (9, False, 0),
        (0, True, 0),
        (-1, True, 0),
        (None, True, 3),
        (5, None, 5),
    ],
)
def test_the_count_and_the_condition_end_a_loop(load, most, go, trips):
    x = np.float32([1, 2])
    got = doubling(load, most, go).run({"most": most or 0, "go": bool(go), "x": x, "limit": 10})
    np.testing.assert_array_equal(got["last"], x * 2**trips)
    assert not np.shares_memory(got["last"], x)
    assert got["all"].shape == (trips, 2)
    for trip in range(trips):
        np.testing.assert_array_equal(got["all"][trip], x * 2 ** (trip + 1) + trip)


def test_a_timeout_ends_an_endless_loop(load):
    runner = load("""g (float x) => (float y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float s) => (bool c, float s) {}>
    }""").prepare()
    with pytest.raises(lamina.Cancelled):
        runner.run({"x": 1}, timeout=0.01)


def test_a_profile_shows_each_step_of_a_body_once(load):
    feeds = {"most": 3, "go": True, "x": [1, 2], "limit": 100}
    session = doubling(load, 3, True)
    for report in (session.profile(feeds, runs=2), session.explain(feeds)):
        ops = [op for step in report["steps"] for op in step["ops"]]
        assert sorted(ops) == ["Add", "Add", "Cast", "Less", "Loop", "ReduceMax"]


def test_a_state_may_grow_and_a_body_sees_all_enclosing_graphs(load):
    session = load("""g (int64 n, float[1] x) => (float[?] y) <float[1] k = {3}> {
        w = Neg(k)
        y = Loop(n, "", x) <body = outer (int64 i, bool c, float[?] s) => (bool c, float[?] t) {
            t = Loop(i, "", s) <body = inner (int64 j, bool d, float[?] u) => (bool d, float[?] v) {
                p = Mul(x, w)
                v = Concat<axis = 0>(u, p)
            }>
        }>
    }""")
    assert session.run({"n": 4, "x": [2]})["y"].tolist() == [2] + 6 * [-6]


def test_collected_outputs_must_keep_their_shape(load):
    session = load("""g (int64 n) => (int64[?,?] y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, int64[?] r) {
            r = Range(zero, i, one)
        }>
    }""")
    with pytest.raises(lamina.InvalidInput, match=r"Loop.*cannot be joined"):
        session.run({"n": 2})


SCAN = """g (float[2] start, float[2,T] a, float[U,2] b) => (float[2] last, float[2,T] all) {
    last, all = Scan<num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                     scan_output_axes = [1], scan_output_directions = [1],
        body = step (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u) {
            product = Mul(p, q)
            t = Add(s, product)
            u = Neg(t)
        }>(start, a, b)
}"""


@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_scan_follows_its_axes_and_directions(load, length):
    a = np.arange(2 * length, dtype=np.float32).reshape(2, length)
    b = 1 + np.arange(2 * length, dtype=np.float32).reshape(length, 2)
    got = load(SCAN).run({"start": [1, 2], "a": a, "b": b})
    products = a * b[::-1].T
    np.testing.assert_array_equal(got["last"], products.sum(1) + np.float32([1, 2]))
    want = -(products.cumsum(1) + np.float32([[1], [2]]))[:, ::-1]
    np.testing.assert_array_equal(got["all"], want, strict=True)


def test_scanned_inputs_must_be_equally_long(load):
    feeds = {"start": [1, 2], "a": np.ones((2, 3), np.float32), "b": np.ones((4, 2), np.float32)}
    with pytest.raises(lamina.InvalidInput, match=r'"b" .* must have 3 steps'):
        load(SCAN).run(feeds)


def test_a_body_must_fit_its_node(load):
    with pytest.raises(lamina.InvalidModel, match="its body has 3 inputs, but is given 2"):
        load(SCAN.replace("(start, a, b)", "(a, b)"))
