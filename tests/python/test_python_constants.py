"""The options that change what a session must be fed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import lamina
from python import tiny_models

X = np.arange(6, dtype="float32")


@pytest.mark.parametrize("count", [2, 2.0, [2], np.array([2])])
def test_a_constant_leaves_the_inputs_and_is_folded(count):
    session = lamina.Session(tiny_models.first_elements(), constants={"count": count})
    assert [value.name for value in session.inputs] == ["x"]
    assert session.prepare().outputs[0].shape == (2,)
    assert_array_equal(session.run({"x": X})["y"], X[:2])


def test_a_constant_is_copied():
    b = np.ones((1, 3), "float32")
    session = lamina.Session(tiny_models.sum_and_difference(), constants={"b": b})
    b[:] = 5
    assert_array_equal(session.run({"a": [[1, 2, 3]]})["difference"], [[0, 1, 2]])


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"count": 2.5}, "cannot hold 2.5"),
        ({"count": np.array([2], "int32")}, "must be int64, not int32"),
        ({"count": [1, 2]}, r"must have the shape \[1\]"),
        ({"size": 2}, 'no input "size"'),
        ({"count": "two"}, "not a type"),
        ([2], "must be a dict"),
    ],
)
def test_a_constant_must_suit_its_input(constants, message):
    with pytest.raises(lamina.InvalidInput, match=message):
        lamina.Session(tiny_models.first_elements(), constants=constants)


def test_a_constant_cannot_be_fed():
    session = lamina.Session(tiny_models.first_elements(), constants={"count": 2})
    for run in session.run, session.explain, session.stream().run:
        with pytest.raises(lamina.InvalidInput, match='"count" is one of this session'):
            run({"x": X, "count": [2]})


def test_an_input_that_the_outputs_do_not_need_may_be_left_out():
    model = tiny_models.identity([1], names=[("a", "y"), ("b", "z")])
    session = lamina.Session(model, outputs=["y"])
    assert [value.optional for value in session.inputs] == [False, True]
    for run in session.run, session.prepare().run, session.stream().run:
        for feeds in {"a": [1]}, {"a": [1], "b": [2]}:
            assert_array_equal(run(feeds)["y"], [1])


def test_the_seed_decides_what_is_drawn():
    model = tiny_models.build(
        [helper.make_node("RandomNormalLike", ["x"], ["y"])],
        [tiny_models.value("x", [6])],
        [tiny_models.value("y", [6])],
    )
    draws = [lamina.Session(model, seed=seed).run({"x": X})["y"] for seed in (1, 1, 2**64 - 1)]
    assert_array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])
