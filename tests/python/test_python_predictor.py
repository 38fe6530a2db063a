"""`lamina.ray.Predictor` on batches such as Ray gives it. tests/full/ray has a real cluster."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import lamina
from python.tiny_models import build, convolutions, identity, sum_and_difference, value

IMAGES = np.random.default_rng(0).normal(size=(5, 4, 6, 6)).astype("float32")


@pytest.mark.parametrize("kind", ["bytes", "session", "path"])
def test_adds_a_column_for_each_output(kind, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(convolutions())
    session = lamina.Session(path)
    model = {"bytes": convolutions(), "session": session, "path": path}[kind]
    predict = lamina.ray.Predictor(model, columns={"x": "image"}, threads=1)
    got = predict({"id": np.arange(5), "image": IMAGES})
    assert list(got) == ["id", "y"]
    assert_allclose(got["y"], session.run({"x": IMAGES})["y"], atol=1e-5)


def test_a_model_for_one_row_takes_a_batch():
    predict = lamina.ray.Predictor(sum_and_difference((1, 3)), keep_inputs=True)
    got = predict({"a": np.ones((4, 3)), "b": np.arange(12).reshape(4, 3)})
    assert list(got) == ["a", "b", "total", "difference"]
    assert_array_equal(got["difference"], 1 - got["b"])


def test_a_row_never_sees_its_neighbours():
    softmax = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    model = build([softmax], [value("x", ["batch", 2])], [value("y")])
    assert_array_equal(
        lamina.ray.Predictor(model)({"x": IMAGES[:, 0, 0, :2]})["y"], np.ones((5, 2))
    )


def test_rows_of_different_sizes():
    rows = np.empty(2, object)
    rows[:] = IMAGES[0, 0, 0], IMAGES[1, 0, 0, :3]
    got = lamina.ray.Predictor(identity(["batch", "length"]))({"x": rows})["y"]
    assert [row.tolist() for row in got] == [row.tolist() for row in rows]


def test_a_row_with_its_own_first_axis_keeps_it():
    predict = lamina.ray.Predictor(identity(["count", 3]))
    assert predict({"x": np.ones((4, 1, 3), "f")})["y"].shape == (4, 1, 3)
    assert predict({"x": np.ones((0, 3), "f")})["y"].size == 0


def test_a_list_of_one_stays_a_list():
    nodes = [
        helper.make_node("NonZero", ["x"], ["places"]),
        helper.make_node("Transpose", ["places"], ["y"]),
    ]
    model = build(nodes, [value("x", ["batch", 2])], [value("y", ["found", 2], "int64")])
    assert lamina.ray.Predictor(model)({"x": np.float32([[0, 1], [1, 0]])})["y"].shape == (2, 1, 2)


@pytest.mark.parametrize(
    ("columns", "batch", "words"),
    [
        ({}, {"image": IMAGES}, 'no column "x"'),
        ({"z": "image"}, {}, "no input"),
        ({}, {"x": IMAGES, "y": IMAGES}, "replace a column"),
        ({}, {"x": IMAGES.astype("uint8")}, "row 0 of the batch.*uint8"),
    ],
)
def test_refuses_columns_that_do_not_fit(columns, batch, words):
    with pytest.raises(lamina.InvalidInput, match=words):
        lamina.ray.Predictor(convolutions(), columns=columns)(batch)
