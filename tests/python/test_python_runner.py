import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lamina
from python import tiny_models

A = np.array([[1, -5, 3], [4, 5, -9]], "float32")
B = np.ones((2, 3), "float32")
FEEDS = {"a": A, "b": B}


@pytest.fixture
def runner():
    session = lamina.Session(tiny_models.sum_and_difference())
    return session.prepare({"a": A.shape, "b": np.array(B.shape)})


def test_outputs_have_real_shapes(runner):
    assert [(value.name, value.shape) for value in runner.outputs] == [
        ("total", (2, 3)),
        ("difference", (2, 3)),
    ]


def test_a_later_run_leaves_results_alone(runner):
    gc.collect()
    first = runner.run(FEEDS)
    runner.run({"a": B, "b": A})
    assert_array_equal(first["difference"], A - B, strict=True)


@pytest.mark.parametrize("view", [lambda b: b[:2], lambda b: b[::-2], lambda b: b.T[:2]])
def test_writes_into_the_callers_buffer(runner, view):
    memory = np.zeros((3, 3), "float32")
    results = runner.run(FEEDS, out={"difference": view(memory)})
    assert list(results) == ["total", "difference"]
    assert_array_equal(view(memory), A - B)
    assert_array_equal(results["difference"], A - B)
    assert np.shares_memory(results["difference"], memory)
    assert_array_equal(results["total"], np.maximum(A + B, 0))


def test_a_feed_may_be_the_buffer(runner):
    a = A.copy()
    results = runner.run({"a": a, "b": B}, out={"total": a})
    assert_array_equal(a, np.maximum(A + B, 0))
    assert_array_equal(results["difference"], A - B)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ({"total": np.zeros((2, 3))}, "float64"),
        ({"total": np.zeros((3, 2), "float32")}, r"\[3,2\]"),
        ({"total": np.zeros((2, 3), ">f4")}, "byte order"),
        ({"total": np.broadcast_to(B, (2, 3))}, "writable"),
        ({"total": B.tolist()}, "NumPy array"),
        ({"sum": B.copy()}, '"sum"'),
        (B.copy(), "must be a dict"),
    ],
)
def test_refuses_a_bad_buffer_and_stays_usable(runner, out, words):
    with pytest.raises(lamina.InvalidInput, match=words):
        runner.run(FEEDS, out=out)
    assert_array_equal(runner.run(FEEDS)["difference"], A - B)


def test_refuses_another_shape(runner):
    with pytest.raises(lamina.InvalidInput, match="prepared"):
        runner.run({"a": A[:1], "b": B[:1]})


@pytest.mark.parametrize("shapes", [None, {"x": (1.5,)}, {"x": 3}, {"x": (-1,)}, {"x": (2**70,)}])
def test_prepare_refuses_a_bad_shape(shapes):
    with pytest.raises(lamina.InvalidInput, match="shape"):
        lamina.Session(tiny_models.identity(["n"])).prepare(shapes)


def test_a_scalar_output():
    result = lamina.Session(tiny_models.identity([])).prepare().run({"x": 2})["y"]
    assert_array_equal(result, np.array(2, "float32"), strict=True)


def test_a_shape_that_depends_on_data():
    runner = lamina.Session(tiny_models.first_elements()).prepare()
    assert runner.outputs[0].shape == (None,)
    first = runner.run({"x": A.ravel(), "count": [4]})["y"]
    buffer = np.zeros((2, 5), "float32")
    second = runner.run({"x": B.ravel(), "count": [2]}, out={"y": buffer})["y"]
    assert_array_equal(first, A.ravel()[:4])
    assert_array_equal(second, [1, 1])
    assert second.ctypes.data == buffer.ctypes.data


def test_timeout():
    feeds = {"x": np.ones((1, 4, 64, 64), "float32")}
    runner = lamina.Session(tiny_models.convolutions(8)).prepare({"x": feeds["x"].shape})
    with pytest.raises(lamina.Cancelled):
        runner.run(feeds, timeout=0)
    assert runner.run(feeds, timeout=3600)["y"].shape == (1, 4, 64, 64)
