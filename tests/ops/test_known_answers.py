"""Corners in which engines go wrong. Each answer is worked out from the specification."""

import numpy as np
import pytest

from ops.graphs import BACKENDS, Call, assert_same, counting, floats, ints, ones, typed

INF, NAN = np.inf, np.nan
LOWEST, HIGHEST = -(2**63), 2**63 - 1
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


WINDOWS = {
    "Conv along one axis": (
        Call("Conv", counting(1, 1, 4), floats([[[2, 0, 1]]]), pads=[1, 1]),
        floats([[[2, 5, 8, 6]]]),
    ),
    "SAME padding allows for dilation": (
        Call("Conv", counting(1, 1, 6), ones(1, 1, 3), dilations=[2], auto_pad="SAME_UPPER"),
        floats([[[4, 6, 9, 12, 8, 10]]]),
    ),
    "Conv over no channels is its bias": (
        Call("Conv", ones(1, 0, 1, 2), ones(1, 0, 1, 1), floats([3])),
        3 * ones(1, 1, 1, 2),
    ),
    "Conv with no output channels": (
        Call("Conv", ones(1, 2, 3, 3), ones(0, 2, 3, 3)),
        ones(1, 0, 1, 1),
    ),
    "output_padding uncovers data": (
        Call(
            "ConvTranspose",
            floats([[[1, 3]]]),
            floats([[[1, 10, 100]]]),
            strides=[2],
            pads=[1, 1],
            output_padding=[1],
        ),
        floats([[[10, 103, 30, 300]]]),
    ),
    "MaxPool along one axis": (
        Call("MaxPool", counting(1, 2, 6), kernel_shape=[3], strides=[3]),
        floats([[[3, 6], [9, 12]]]),
    ),
    "padding is no value for a maximum": (
        Call("MaxPool", -counting(1, 1, 2), kernel_shape=[2], pads=[2, 1]),
        floats([[[-INF, -1, -1, -2]]]),
    ),
    "a window of padding alone gives the lowest integer": (
        Call("MaxPool", np.full((1, 1, 1), -5, np.int8), kernel_shape=[1], pads=[1, 0]),
        np.array([[[-128, -5]]], np.int8),
    ),
    "NaN wins a window": (
        Call("MaxPool", floats([[[1, NAN, 3, 4]]]), kernel_shape=[2]),
        floats([[[NAN, NAN, 4]]]),
    ),
    "the divisor stops where the padding does": (
        Call(
            "AveragePool",
            6 * ones(1, 1, 4),
            kernel_shape=[3],
            strides=[2],
            pads=[1, 1],
            ceil_mode=1,
            count_include_pad=1,
        ),
        floats([[[4, 6, 3]]]),
    ),
    "ceil_mode starts no window in the padding": (
        Call("MaxPool", counting(1, 1, 2), kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1),
        floats([[[2]]]),
    ),
    "indices count across channels": (
        Call("MaxPool", floats([9, 1, 1, 1, 1, 1, 1, 8], 1, 2, 2, 2), outputs=2, **HALVING),
        floats([9, 8], 1, 2, 1, 1),
        ints(0, 7).reshape(1, 2, 1, 1),
    ),
    "indices address the shape that MaxUnpool is given": (
        Call("MaxUnpool", ones(1, 1, 1, 1), ints([[[4]]]), ints(1, 1, 3, 3), **HALVING),
        floats([0, 0, 0, 0, 1, 0, 0, 0, 0], 1, 1, 3, 3),
    ),
    "a position half-way between cells is a tie": (
        Call("Resize", counting(20), None, None, ints(6), nearest_mode="round_prefer_ceil"),
        floats([2, 6, 9, 12, 16, 19]),
    ),
    "a scale stands for the number that was rounded to it": (
        Call("Resize", counting(2, 10), floats([]), floats([1, 0.7]), **FLOOR),
        floats([[1, 2, 3, 5, 6, 8, 9], [11, 12, 13, 15, 16, 18, 19]]),
    ),
    "a scale of a third takes every third cell": (
        Call("Resize", counting(9), None, floats([1 / 3]), **FLOOR),
        floats([1, 4, 7]),
    ),
    "a crop may reach into the other side's padding": (
        Call("Pad", counting(2, 3), ints(0, -4, 0, 3), floats(7)),
        7 * ones(2, 2),
    ),
    "Pad crops before it reflects": (
        Call("Pad", counting(4), ints(-2, 3), mode="reflect"),
        floats([3, 4, 3, 4, 3]),
    ),
}

FLOATS = {
    "a slope of one axis runs along the width": (
        Call("PRelu", -ones(1, 2, 1, 2), floats([2, 3])),
        floats([-2, -3, -2, -3], 1, 2, 1, 2),
    ),
    "a variance that float16 cannot hold": (
        Call(
            "InstanceNormalization",
            np.array([[[-400, 400]]], np.float16),
            typed("f2", 1),
            typed("f2", 0),
        ),
        np.array([[[-1, 1]]], np.float16),
    ),
    "Softplus far out": (Call("Softplus", floats([-1e4, 1e4, INF])), floats([0, 1e4, INF])),
    "Mish far out": (Call("Mish", floats([-1e30, 1e30])), floats([0, 1e30])),
    "Softmax far out": (Call("Softmax", floats([1e4, 1e4, -INF])), floats([0.5, 0.5, 0])),
    "an old Softmax sums to the last axis": (
        Call("Softmax", ones(1, 2, 2), opset=11),
        ones(1, 2, 2) / 4,
    ),
    "Relu keeps NaN": (Call("Relu", floats([NAN, -1])), floats([NAN, 0])),
    "Clip with one bound": (
        Call("Clip", floats([-INF, 5, NAN]), None, floats(2)),
        floats([-INF, 2, NAN]),
    ),
    "NaN wins a reduction": (Call("ReduceMin", floats([1, NAN, 0])), floats([NAN])),
    "NaN sorts as the largest": (
        Call("TopK", floats([-0.0, NAN, 0, -INF, 2]), ints(4), outputs=2),
        floats([NAN, 2, 0, 0]),
        ints(1, 4, 0, 2),
    ),
    "a reduction of no rows": (Call("ReduceMax", ones(0, 4), ints(1), keepdims=0), ones(0)),
    "a reduction of empty rows": (Call("ReduceMax", ones(1, 0), ints(1)), floats([[-INF]])),
    "a product over no depth": (Call("MatMul", ones(2, 0), ones(0, 3)), 0 * ones(2, 3)),
}

INTEGERS = {
    "sums are exact, and wrap": (
        Call("Add", ints(2**53, HIGHEST), ints(1)),
        ints(2**53 + 1, LOWEST),
    ),
    "division drops the fraction": (
        Call("Div", ints(-7, 7, LOWEST), ints(2, -2, -1)),
        ints(-3, -3, LOWEST),
    ),
    "a remainder has the divisor's sign": (
        Call("Mod", ints(-7, 7, LOWEST), ints(3, -3, -1)),
        ints(2, -2, 0),
    ),
    "powers are exact": (
        Call("Pow", ints(3, 2, -1, 0), ints(39, -1, -3, 0)),
        ints(3**39, 0, -1, 1),
    ),
    "uint64 has no sign in a maximum": (
        Call("Max", typed("u8", 2**64 - 1, 1), typed("u8", 2)),
        typed("u8", 2**64 - 1, 2),
    ),
    "uint64 has no sign in a ranking": (
        Call("ArgMax", typed("u8", 1, 2**63, 2), keepdims=0),
        np.array(1),
    ),
    "uint64 has no sign in a cast": (Call("Cast", typed("u8", 2**63), to=1), floats([2.0**63])),
    "an absent bound is the type's limit": (
        Call("Clip", ints(LOWEST, HIGHEST), np.array(0)),
        ints(0, HIGHEST),
    ),
    "comparison is exact": (Call("Equal", ints(2**53 + 1), ints(2**53)), typed("?", False)),
    "a range across all of int64": (
        Call("Range", np.array(LOWEST), np.array(HIGHEST), np.array(HIGHEST)),
        ints(LOWEST, -1, HIGHEST - 1),
    ),
    "a slice with the largest step": (
        Call("Slice", counting(3), ints(HIGHEST), ints(LOWEST), ints(0), ints(LOWEST)),
        floats([3]),
    ),
    "the last parts of a split are smaller": (
        Call("Split", counting(4), outputs=3, num_outputs=3),
        floats([1, 2]),
        floats([3, 4]),
        floats([]),
    ),
}

CASES = WINDOWS | FLOATS | INTEGERS


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_known_answer(name, backend):
    call, *expected = CASES[name]
    assert_same(call.run(backend), expected)
