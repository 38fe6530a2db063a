"""Scalars, empty tensors and values that are not finite. Each answer is worked out by hand."""

import numpy as np
import pytest
from onnx import TensorProto

from ops.graphs import BACKENDS, Call, assert_same, counting, floats, ints, ones, typed

INF, NAN = np.inf, np.nan
NONE = ints()
MAP = counting(1, 1, 2, 2)
TWINS = floats([[[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
HEADS = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "opset": 29}


def no_indices(*shape):
    return np.zeros(shape, np.int64)


def align(box, **attributes):
    return Call("RoiAlign", MAP, floats([box]), ints(0), **attributes)


SCALARS = {
    "NonZero": (Call("NonZero", floats(3)), no_indices(0, 1)),
    "NonZero of zero": (Call("NonZero", floats(0)), no_indices(0, 0)),
    "Compress": (Call("Compress", floats(3), typed("?", True)), floats([3])),
    "Unique": (Call("Unique", floats(3), outputs=4), floats([3]), ints(0), ints(0), ints(1)),
    "BitShift": (Call("BitShift", np.uint8(3), np.uint8(7), direction="LEFT"), np.uint8(128)),
    "CenterCropPad": (Call("CenterCropPad", floats(3), NONE), floats(3)),
    "Pad": (Call("Pad", floats(3), NONE), floats(3)),
    "Tile": (Call("Tile", floats(3), NONE), floats(3)),
    "ConstantOfShape": (Call("ConstantOfShape", NONE), floats(0)),
    "Shape": (Call("Shape", floats(3)), NONE),
    "Size": (Call("Size", floats(3)), np.array(1)),
}

EMPTY = {
    "NonZero": (Call("NonZero", ones(2, 0, 3)), no_indices(3, 0)),
    "Compress": (Call("Compress", ones(2, 0), typed("?", True, False), axis=0), ones(1, 0)),
    "Unique": (Call("Unique", ones(0, 2), outputs=4), ones(0), NONE, NONE, NONE),
    "Unique slices": (
        Call("Unique", ones(2, 0), outputs=4, axis=0),
        *[ones(1, 0), ints(0), ints(0, 0), ints(2)],
    ),
    "NonMaxSuppression": (
        Call("NonMaxSuppression", ones(1, 0, 4), ones(1, 2, 0), ints(5)),
        no_indices(0, 3),
    ),
    "RoiAlign": (Call("RoiAlign", MAP, ones(0, 4), NONE), ones(0, 1, 1, 1)),
    "MaxRoiPool": (Call("MaxRoiPool", MAP, ones(0, 5), pooled_shape=[2, 3]), ones(0, 1, 2, 3)),
    "AffineGrid": (Call("AffineGrid", ones(1, 2, 3), ints(1, 1, 0, 2)), ones(1, 0, 2, 2)),
    "GridSample": (Call("GridSample", MAP, ones(1, 0, 3, 2)), ones(1, 1, 0, 3)),
    "Col2Im": (Call("Col2Im", ones(0, 4, 1), ints(2, 2), ints(2, 2)), ones(0, 1, 2, 2)),
    "CenterCropPad": (Call("CenterCropPad", ones(0, 3), ints(1, 2)), 0 * ones(1, 2)),
    "OneHot": (Call("OneHot", ints(0, 1), np.array(0), ones(2)), ones(2, 0)),
    "Det": (Call("Det", ones(2, 0, 0)), ones(2)),
    "ReverseSequence": (Call("ReverseSequence", ones(0, 2), ints(0, 0)), ones(0, 2)),
    "CumProd": (Call("CumProd", ones(2, 0), np.array(1), opset=26), ones(2, 0)),
    "LpPool": (Call("LpPool", ones(1, 1, 0), kernel_shape=[1], pads=[1, 0]), floats([[[0]]])),
    "GlobalLpPool": (Call("GlobalLpPool", ones(1, 2, 0, 3)), 0 * ones(1, 2, 1, 1)),
    "GroupedMatMul": (
        Call("GroupedMatMul", ones(1, 0), ones(2, 0, 1), ints([1]), counting(2, 1), opset=29),
        floats([[[2]]]),
    ),
    "DeformConv": (
        Call("DeformConv", ones(1, 0, 1, 1), ones(1, 0, 1, 1), ones(1, 2, 1, 1), floats([3])),
        floats([[[[3]]]]),
    ),
    "a sum of losses": (
        Call("SoftmaxCrossEntropyLoss", ones(0, 3), NONE, reduction="sum"),
        floats(0),
    ),
    "a mean of losses": (Call("NegativeLogLikelihoodLoss", ones(0, 3), NONE), floats(NAN)),
    "CausalConvWithState": (
        Call("CausalConvWithState", ones(1, 1, 0), ones(1, 1, 2), outputs=2, opset=29),
        *[ones(1, 1, 0), floats([[[0]]])],
    ),
    "LinearAttention": (
        Call("LinearAttention", *[ones(1, 0, 2)] * 3, MAP, outputs=2, **HEADS),
        *[ones(1, 0, 2), MAP],
    ),
    "DFT of no signals": (Call("DFT", ones(0, 4, 1)), ones(0, 4, 2)),
    "DFT of padding alone": (Call("DFT", ones(1, 0, 1), np.array(2)), 0 * ones(1, 2, 2)),
    "STFT": (Call("STFT", ones(0, 8, 1), np.array(2), ones(4)), ones(0, 3, 3, 2)),
    "Multinomial": (Call("Multinomial", ones(0, 3)), np.zeros((0, 1), np.int32)),
    "Resize by scales": (
        Call("Resize", ones(0, 2), None, floats([1, 2]), mode="cubic"),
        ones(0, 4),
    ),
    "Resize to nothing": (
        Call("Resize", ones(2, 2), None, None, ints(2, 0), mode="linear", antialias=1),
        ones(2, 0),
    ),
    "Pad": (Call("Pad", ones(0, 1), ints(1, 0, 0, 1), floats(7)), 7 * ones(1, 2)),
    "Pad by reflection": (Call("Pad", ones(0, 2), ints(0, 1, 0, 1), mode="reflect"), ones(0, 4)),
    "Tile": (Call("Tile", ones(2, 3), ints(0, 2)), ones(0, 6)),
    "Concat": (Call("Concat", ones(2, 0), ones(2, 1), ones(2, 0), axis=1), ones(2, 1)),
    "DepthToSpace": (Call("DepthToSpace", ones(1, 4, 0, 1), blocksize=2), ones(1, 1, 0, 2)),
    "Range": (Call("Range", np.array(3), np.array(3), np.array(1)), NONE),
}

EXTREMES = {
    "minus zero is zero, and NaN is not": (
        Call("NonZero", floats([-0.0, NAN, 0, 1e-45])),
        ints([1, 3]),
    ),
    "all NaNs are one value, the largest, and so are both zeros": (
        Call("Unique", floats([NAN, 0, -INF, -NAN, -0.0, INF]), outputs=2),
        *[floats([-INF, 0, INF, NAN]), ints(2, 1, 5, 0)],
    ),
    "large integers stay apart": (
        Call("Unique", typed("u8", 2**64 - 1, 2**53 + 1, 2**53)),
        typed("u8", 2**53, 2**53 + 1, 2**64 - 1),
    ),
    "a score that is not a number is never chosen": (
        Call("NonMaxSuppression", TWINS, floats([[[NAN, 1, -INF]]]), ints(5)),
        ints([0, 0, 1], [0, 0, 2]),
    ),
    "a score must exceed its limit": (
        Call("NonMaxSuppression", TWINS, floats([[[1, 3, 2]]]), ints(5), floats(1), floats(2)),
        ints([0, 0, 1]),
    ),
    "both zeros are one score, above the negative ones": (
        Call(
            "NonMaxSuppression",
            floats([[[0, 2 * i, 1, 2 * i + 1] for i in range(5)]]),
            floats([[[-2, -0.0, -1, 0, 1e-30]]]),
            ints(5),
        ),
        ints([0, 0, 4], [0, 0, 1], [0, 0, 3], [0, 0, 2], [0, 0, 0]),
    ),
    "a wide box suppresses one that is far from its centre": (
        Call(
            "NonMaxSuppression",
            floats([[[0, 0, 1, 100], [0, 99, 1, 100], [0, 100, 1, 101]]]),
            floats([[[3, 2, 1]]]),
            ints(5),
        ),
        ints([0, 0, 0], [0, 0, 2]),
    ),
    "an endless box, or one that is not a number, does not disturb the others": (
        Call(
            "NonMaxSuppression",
            floats([[[0, -INF, 1, INF], [0, NAN, 1, NAN], [0, 0, 1, 1], [0, 0, 1, 1]]]),
            floats([[[4, 3, 2, 1]]]),
            ints(5),
        ),
        ints([0, 0, 0], [0, 0, 1], [0, 0, 2]),
    ),
    "boxes in half precision": (
        Call("NonMaxSuppression", TWINS.astype("f2"), np.ones((1, 1, 3), "f2"), ints(5)),
        ints([0, 0, 0], [0, 0, 2]),
    ),
    "a box that is not a number samples nothing": (align([NAN, 0, 1, 1]), 0 * ones(1, 1, 1, 1)),
    "an endless box samples nothing": (align([0, 0, INF, 1]), 0 * ones(1, 1, 1, 1)),
    "a vast box is nearly all outside": (align([-1e30, -1e9, 1e30, 1e9]), 0 * ones(1, 1, 1, 1)),
    # Of 100 samples in a row, 4 are inside: at -1, 0, 1 and 2.
    "a wide box keeps its samples inside": (align([-50, 0, 50, 1]), 0.06 * ones(1, 1, 1, 1)),
    "a box to pool that is not a number": (
        Call("MaxRoiPool", MAP, floats([[0, NAN, 0, NAN, 1]]), pooled_shape=[1, 1]),
        0 * ones(1, 1, 1, 1),
    ),
    "wild offsets read zero": (
        Call("DeformConv", ones(1, 1, 5), ones(1, 1, 1), floats([[[NAN, INF, -1e30, 4e18, 0]]])),
        floats([[[0, 0, 0, 0, 1]]]),
    ),
    "a grid of one cell is its middle": (
        Call("AffineGrid", counting(1, 2, 3), ints(1, 1, 1, 1), align_corners=1),
        floats([3, 6], 1, 1, 1, 2),
    ),
    "sampled integers lose their fraction": (
        Call("GridSample", np.array([[[10, 13]]], "u1"), floats([[[0]]])),
        np.array([[[11]]], "u1"),
    ),
    "an index that is not a number is off": (
        Call("OneHot", floats([NAN, 1.9, 1e30]), floats(2), ints(0, 1)),
        ints([0, 0], [0, 1], [0, 0]),
    ),
    "a diagonal far outside": (Call("EyeLike", ones(2, 2), k=-(2**63)), 0 * ones(2, 2)),
    "a triangle far outside": (Call("Trilu", ones(2, 2), np.array(-(2**63))), ones(2, 2)),
    "a singular matrix": (Call("Det", floats([[1, 2], [2, 4]])), floats(0)),
    "pivots whose product overflows on the way": (
        Call("Det", np.diag([1e200, 1e200, 1e-200, 1e-200])),
        np.array(1.0),
    ),
    "a determinant keeps NaN": (Call("Det", floats([[0, NAN], [0, 1]])), floats(NAN)),
    "a high norm does not overflow": (
        Call("GlobalLpPool", floats([[[1e30, -3]]]), p=100),
        floats([[[1e30]]]),
    ),
    "infinities in a running sum of exponentials": (
        Call("LogCumSumExp", floats([-INF, -INF, 2, INF, INF, NAN, 1]), opset=29),
        floats([-INF, -INF, 2, INF, INF, NAN, NAN]),
    ),
    "any bits make a proper bool": (
        Call("BitCast", typed("u1", 0, 2), opset=26, to=TensorProto.BOOL),
        typed("?", False, True),
    ),
    "a circular cache takes any index": (
        Call("TensorScatter", ones(1, 3, 1), 5 * counting(1, 2, 1), ints(-1), mode="circular"),
        floats([10, 1, 5], 1, 3, 1),
    ),
    "a loss far out": (
        Call("SoftmaxCrossEntropyLoss", floats([[1e4, 0, -INF]]), ints(1)),
        floats(1e4),
    ),
}

CASES = (
    {f"a scalar: {name}": case for name, case in SCALARS.items()}
    | {f"empty: {name}": case for name, case in EMPTY.items()}
    | EXTREMES
)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_corner(name, backend):
    call, *expected = CASES[name]
    assert_same(call.run(backend), expected)
