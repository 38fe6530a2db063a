"""Every way in which a file can hold a tensor."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

import lamina

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]


def expect(model, want):
    got = lamina.Session(model.SerializeToString()).run({})["y"]
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, "bool"])
def test_the_extremes_of_each_type(make_model, dtype, raw):
    if dtype == "bool":
        want = np.array([[True, False, True]])
    else:
        limits = np.finfo(dtype) if dtype in FLOATS else np.iinfo(dtype)
        want = np.array([[limits.min, 1, limits.max]], dtype)
    code = helper.np_dtype_to_tensor_dtype(want.dtype)
    model = make_model([])
    model.graph.initializer.append(helper.make_tensor("y", code, want.shape, want, raw=raw))
    expect(model, want)


@pytest.mark.parametrize(
    ("form", "want"),
    [
        ({"value": numpy_helper.from_array(np.int32([[1, 2]]))}, np.int32([[1, 2]])),
        ({"value": numpy_helper.from_array(np.zeros((0, 3)))}, np.zeros((0, 3))),
        ({"value_float": 1.5}, np.float32(1.5)),
        ({"value_floats": [1.5, -2.0]}, np.float32([1.5, -2])),
        ({"value_int": -3}, np.int64(-3)),
        ({"value_ints": [1 << 40, 0]}, np.int64([1 << 40, 0])),
    ],
)
def test_each_form_of_constant_node(make_model, form, want):
    expect(make_model([make_node("Constant", [], ["y"], **form)]), want)


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, 7]), "y")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_become_dense(make_model, indices):
    want = np.float32([[0, 5, 0], [0, 0, 7]])
    expect(make_model([make_node("Constant", [], ["y"], sparse_value=sparse(indices))]), want)
    model = make_model([])
    model.graph.sparse_initializer.append(sparse(indices))
    expect(model, want)


@pytest.mark.parametrize(
    ("tensor", "error", "message"),
    [
        (sparse([1, 6]), lamina.InvalidModel, "index 6 is outside"),
        (sparse([[0, 3], [1, 0]]), lamina.InvalidModel, "index 3 is outside"),
        (sparse([-1, 0]), lamina.InvalidModel, "index -1 is outside"),
        (sparse([1]), lamina.InvalidModel, "do not fit"),
        (sparse([1, 2], [1 << 36]), lamina.Unsupported, "past 2 GiB"),
    ],
)
def test_a_bad_sparse_tensor(make_model, tensor, error, message):
    model = make_model([make_node("Constant", [], ["y"], sparse_value=tensor)])
    with pytest.raises(error, match=message):
        lamina.Session(model.SerializeToString())
