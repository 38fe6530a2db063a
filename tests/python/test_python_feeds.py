import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import lamina
from python import tiny_models

DTYPES = ["bool", "float16", "float32", "float64"] + [
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
]
BLOCK = np.arange(24, dtype="float32").reshape(2, 3, 4)


def echo(value, dtype="float32"):
    return lamina.Session(tiny_models.identity(None, dtype)).run({"x": value})["y"]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", "uint8")])
    records["value"] = array
    return records["value"]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@given(st.data(), st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0, max_dims=4))
def test_any_view_of_any_type_is_read_as_it_is(data, dtype, shape):
    array = data.draw(arrays.arrays(dtype, shape))
    view = np.asarray(array[data.draw(arrays.basic_indices(shape, allow_newaxis=True))])
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    assert_array_equal(echo(view, dtype), view, strict=True)


@pytest.mark.parametrize(
    "feed",
    [
        np.asfortranarray(BLOCK),
        BLOCK[::-1, :, ::-2],
        np.broadcast_to(BLOCK[0, :, :1], (5, 3, 4)),
        np.frombuffer(BLOCK.tobytes(), "float32"),
        unaligned(BLOCK),
        field_of_records(BLOCK),
        BLOCK.astype(">f4"),
        BLOCK.view(np.recarray),
        memoryview(BLOCK),
        np.float32(2.5),
        BLOCK.tolist(),
        (1, 2.5),
        [BLOCK, BLOCK],
        [range(3)],
        [],
        3,
        float("nan"),
    ],
)
def test_unusual_feeds(feed):
    assert_array_equal(echo(feed), np.asarray(feed, "float32"), strict=True)


def test_a_dlpack_tensor():
    assert_array_equal(echo(OnlyDLPack(BLOCK.T)), BLOCK.T, strict=True)


def test_a_dlpack_tensor_that_cannot_be_read():
    class OnDevice:
        def __dlpack__(self, **_):
            raise BufferError("it is on a GPU")

    with pytest.raises(lamina.InvalidInput, match="host memory: it is on a GPU"):
        echo(OnDevice())


def test_bfloat16():
    array = BLOCK.astype(ml_dtypes.bfloat16)[:, ::-1]
    result = echo(array, ml_dtypes.bfloat16)
    assert result.dtype == ml_dtypes.bfloat16
    assert_array_equal(result.astype("float32"), BLOCK[:, ::-1])


@pytest.mark.parametrize(
    ("feed", "dtype"), [([0, 255], "uint8"), ([2.0], "int64"), (True, "bool"), (2**63, "uint64")]
)
def test_python_numbers_take_the_models_type(feed, dtype):
    assert_array_equal(echo(feed, dtype), np.array(feed, dtype), strict=True)


@pytest.mark.parametrize(
    ("feed", "dtype", "words"),
    [
        (BLOCK.astype("float64"), "float32", "float64"),
        (BLOCK.astype(">f8"), "float32", "float64"),
        (OnlyDLPack(BLOCK.astype("int32")), "float32", "int32"),
        (np.float64(1), "float32", "float64"),
        (np.zeros(2, "int32"), "int64", "int32"),
        (np.zeros(2, "complex64"), "float32", "complex64"),
        ([0.5], "int64", "cannot hold"),
        ([256], "uint8", "cannot hold"),
        (-1, "uint64", "cannot hold"),
        (2, "bool", "cannot hold"),
        (1e39, "float32", "cannot hold"),
        (["1"], "float32", "not a type"),
        ([BLOCK.astype("uint8")], "float32", "uint8"),
        ([[np.float64(1)]], "float32", "float64"),
        (([1, 2], np.zeros(2, "int64")), "float32", "int64"),
        ([[1], [2, 3]], "float32", "not an array"),
        (None, "float32", "object"),
    ],
)
def test_nothing_is_cast_silently(feed, dtype, words):
    with pytest.raises(lamina.InvalidInput, match=f'"x".*{words}'):
        echo(feed, dtype)


def test_a_strided_feed_is_not_copied_in_python():
    session = lamina.Session(tiny_models.identity())
    feed = np.ones((1000, 1000), "float32").T[::-1]
    tracemalloc.start()
    try:
        session.run({"x": feed})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < feed.nbytes / 100


def test_results_are_the_callers_own():
    session = lamina.Session(tiny_models.identity(names=[("x", "y"), ("x", "z")]))
    feed = BLOCK.copy()
    first = session.run({"x": feed})
    feed += 1
    session.run({"x": feed})
    first["z"][...] = 0
    del session
    gc.collect()
    assert_array_equal(first["y"], BLOCK)


def test_changing_a_constant_result_does_not_change_the_model():
    model = tiny_models.build([], [], [tiny_models.value("y", BLOCK.shape)], {"y": BLOCK})
    session = lamina.Session(model)
    session.run({})["y"][...] = 0
    assert_array_equal(session.run({})["y"], BLOCK)
