"""Operators without a window, on seeded random shapes and attributes, against other engines."""

import numpy as np
import pytest
from onnx import TensorProto

from ops.graphs import BACKENDS, Call, assert_same, draw, floats, ints, normal

CASES = 60
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def few_values(rng, *shape):
    """Of any type, with zeros and repeats."""
    return rng.integers(-2, 3, shape).astype(rng.choice([*INTEGERS, "?", "f2", "f4", "f8"]))


def any_axis(rng, rank):
    return draw(rng, -rank, rank - 1)


def maybe(rng, value):
    return value if rng.random() < 0.5 else None


def non_zero(rng):
    return Call("NonZero", few_values(rng, *draw(rng, 0, 6, draw(rng, 1, 4))))


def compress(rng):
    x = few_values(rng, *draw(rng, 1, 5, draw(rng, 1, 4)))
    axis = maybe(rng, any_axis(rng, x.ndim))
    length = draw(rng, 0, x.size if axis is None else x.shape[axis])
    return Call("Compress", x, rng.random(length) < 0.6, axis=axis)


def unique(rng):
    x = few_values(rng, *draw(rng, 1, [20, 2, 2][: draw(rng, 1, 3)]))
    axis = maybe(rng, any_axis(rng, x.ndim))
    return Call("Unique", x, outputs=4, axis=axis, sorted=draw(rng, 0, 1))


def suppression(rng):
    batch, classes, count = draw(rng, 1, [2, 3, 300])
    # Coarse values bring ties of score and of overlap, and boxes of no area.
    corners = rng.integers(0, 40, (batch, count, 2))
    sizes = rng.integers(-2, 14, (batch, count, 2))
    centred = draw(rng, 0, 1)
    return Call(
        "NonMaxSuppression",
        floats(np.concatenate([corners, sizes if centred else corners + sizes], 2)),
        floats(rng.integers(-20, 80, (batch, classes, count)) / 80),
        ints(rng.choice([0, 5, 17, 2**63 - 1])),
        floats([rng.choice([0, 0.25, 0.5, 1])]),
        maybe(rng, floats([0.25])),
        center_point_box=centred,
    )


def boxes(rng, count, size):
    """Some reach past the image."""
    first = rng.uniform(-3, size, (count, 2))
    return floats(np.concatenate([first, first + rng.uniform(0, size, (count, 2))], 1))


def roi_align(rng):
    x = normal(rng, *draw(rng, 1, [3, 40, 14, 14]))
    count = draw(rng, 1, 12)
    return Call(
        "RoiAlign",
        x,
        boxes(rng, count, 24),
        rng.integers(0, len(x), count),
        opset=21,
        spatial_scale=0.5,
        output_height=draw(rng, 1, 4),
        output_width=draw(rng, 1, 4),
        sampling_ratio=draw(rng, 0, 3),
        mode=str(rng.choice(["avg", "avg", "max"])),
        coordinate_transformation_mode=str(rng.choice(["half_pixel", "output_half_pixel"])),
    )


def max_roi_pool(rng):
    x = normal(rng, *draw(rng, 1, [3, 4, 14, 14]))
    regions = np.insert(boxes(rng, 6, 24), 0, rng.integers(0, len(x), 6), axis=1)
    bins = draw(rng, 1, 7, 2)
    return Call("MaxRoiPool", x, regions, opset=21, spatial_scale=0.5, pooled_shape=bins)


def center_crop_pad(rng):
    x = few_values(rng, *draw(rng, 1, 6, 3))
    axes = maybe(rng, rng.permutation(3)[:2].tolist())
    return Call("CenterCropPad", x, ints(*draw(rng, 1, 7, 2 if axes else 3)), axes=axes)


def one_hot(rng):
    indices = rng.integers(-6, 6, draw(rng, 0, 3, draw(rng, 0, 3))).astype(rng.choice(["i4", "f4"]))
    depth = np.array(draw(rng, 1, 5))
    return Call("OneHot", indices, depth, few_values(rng, 2), axis=any_axis(rng, indices.ndim + 1))


def eye_like(rng):
    x = few_values(rng, *draw(rng, 0, 5, 2))
    return Call("EyeLike", x, k=draw(rng, -6, 6), dtype=maybe(rng, TensorProto.FLOAT16))


def trilu(rng):
    x = few_values(rng, *draw(rng, 0, 5, draw(rng, 2, 3)))
    return Call("Trilu", x, np.array(draw(rng, -7, 7)), upper=draw(rng, 0, 1))


def det(rng):
    size = draw(rng, 1, 7)
    return Call("Det", rng.standard_normal([*draw(rng, 1, 3, draw(rng, 0, 2)), size, size]))


def reverse_sequence(rng):
    x = normal(rng, *draw(rng, 1, 5, draw(rng, 2, 4)))
    time = draw(rng, 0, 1)
    lengths = ints(*draw(rng, 0, x.shape[time], x.shape[1 - time]))
    return Call("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def tensor_scatter(rng):
    shape = draw(rng, 1, 5, draw(rng, 2, 4))
    cache = normal(rng, *shape)
    axis = draw(rng, 1, len(shape) - 1)
    shape[axis] = draw(rng, 0, shape[axis])
    mode = str(rng.choice(["linear", "circular"]))
    last = 20 if mode == "circular" else cache.shape[axis] - shape[axis]
    starts = maybe(rng, ints(*draw(rng, 0, last, shape[0])))
    return Call("TensorScatter", cache, normal(rng, *shape), starts, opset=24, axis=axis, mode=mode)


def bit_shift(rng):
    dtype = np.dtype(rng.choice(INTEGERS))
    x = np.frombuffer(rng.bytes(6 * dtype.itemsize), dtype).reshape(2, 1, 3)
    amounts = rng.integers(-2, 8 * dtype.itemsize + 3, (9, 1)).astype(dtype)
    return Call("BitShift", x, amounts, opset=28, direction=str(rng.choice(["LEFT", "RIGHT"])))


def pack(rng):
    radix, group = [(3, 5), (5, 3), (256, 7), (2, 62), (7, 1)][draw(rng, 0, 4)]
    bits = maybe(rng, draw(rng, 1, 8))
    codes = {"bits": bits} if bits else {"radix": radix, "group_size": group}
    x = rng.integers(0, 2**bits if bits else radix, draw(rng, 0, [3, 70])).astype("u1")
    storage = int(rng.choice([TensorProto.UINT8, TensorProto.UINT32]))
    return Call("Pack", x, opset=29, axis=any_axis(rng, 2), output_type=storage, **codes)


def cumulative_product(rng):
    x = rng.integers(-3, 4, draw(rng, 1, 5, 3)).astype(rng.choice(["i4", "i8", "f4"]))
    axis = np.array(any_axis(rng, 3))
    return Call("CumProd", x, axis, opset=26, exclusive=draw(rng, 0, 1), reverse=draw(rng, 0, 1))


def log_cumulative_sum(rng):
    return Call("LogCumSumExp", 90 * normal(rng, 3, 4, 5), opset=29, axis=any_axis(rng, 3))


def grouped_product(rng):
    rows, depth, columns, groups, selections = draw(rng, 1, 5, 5)
    transposed = draw(rng, 0, 1)
    return Call(
        "GroupedMatMul",
        normal(rng, rows, depth),
        normal(rng, groups, *((columns, depth) if transposed else (depth, columns))),
        rng.integers(0, groups, (rows, selections)),
        maybe(rng, normal(rng, groups, columns)),
        opset=29,
        transB=transposed,
    )


def loss(rng):
    shape = draw(rng, 3, 5, draw(rng, 2, 4))
    softmax = draw(rng, 0, 1)
    return Call(
        "SoftmaxCrossEntropyLoss" if softmax else "NegativeLogLikelihoodLoss",
        normal(rng, *shape),
        np.resize(np.arange(shape[1]), shape[:1] + shape[2:]),
        maybe(rng, 1 + np.abs(normal(rng, shape[1]))),
        outputs=1 + softmax,
        reduction=str(rng.choice(["none", "sum", "mean"])),
        ignore_index=maybe(rng, 1),
    )


def causal_conv(rng):
    batch, channels, length, taps, dilation = draw(rng, 1, 4, 5)
    return Call(
        "CausalConvWithState",
        normal(rng, batch, channels, length),
        normal(rng, channels, 1, taps),
        maybe(rng, normal(rng, channels)),
        maybe(rng, normal(rng, batch, channels, (taps - 1) * dilation)),
        outputs=2,
        opset=29,
        dilation=dilation,
        activation=str(rng.choice(["none", "silu"])),
    )


def linear_attention(rng):
    batch, tokens, heads, sharing, key_width, value_width = draw(rng, 1, 3, 6)
    more_values = draw(rng, 0, 1)
    queries, values = (heads, heads * sharing) if more_values else (heads * sharing, heads)
    rule = str(rng.choice(["linear", "gated", "delta", "gated_delta"]))
    decay = -np.abs(normal(rng, batch, tokens, values * rng.choice([1, key_width])))
    beta = normal(rng, batch, tokens, rng.choice([1, values])) / 2
    return Call(
        "LinearAttention",
        normal(rng, batch, tokens, queries * key_width),
        normal(rng, batch, tokens, heads * key_width) / 2,
        normal(rng, batch, tokens, values * value_width),
        maybe(rng, normal(rng, batch, values, key_width, value_width)),
        decay if "gated" in rule else None,
        beta if "delta" in rule else None,
        outputs=3,
        opset=29,
        update_rule=rule,
        q_num_heads=queries,
        kv_num_heads=heads,
        v_num_heads=values * more_values,
        scale=maybe(rng, 0.3),
    )


BY_ONNX_RUNTIME = [suppression, roi_align, max_roi_pool, reverse_sequence]
BY_ONNX_REFERENCE = [
    non_zero,
    compress,
    unique,
    center_crop_pad,
    one_hot,
    eye_like,
    trilu,
    det,
    tensor_scatter,
    bit_shift,
    pack,
    cumulative_product,
    log_cumulative_sum,
    grouped_product,
    loss,
    causal_conv,
    linear_attention,
]


@pytest.mark.parametrize("make", BY_ONNX_RUNTIME + BY_ONNX_REFERENCE)
def test_agrees_with_another_engine(make):
    for seed in range(CASES):
        call = make(np.random.default_rng(seed))
        want = call.run_onnxruntime() if make in BY_ONNX_RUNTIME else call.run_onnx_reference()
        for backend in BACKENDS:
            assert_same(call.run(backend), want, note=f"seed {seed}, {backend}: {call}")


# The elements and the bytes in a block.
GGUF_FORMATS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_any_bytes_decode_exactly_as_gguf_blocks(name):
    elements, size = GGUF_FORMATS[name]
    packed = np.random.default_rng(0).integers(0, 256, 300 * size).astype("u1")
    shape = [100, 3 * elements]
    call = Call("DequantizePacked", packed, opset=29, format=f"gguf:{name}", shape=shape)
    with np.errstate(all="ignore"):
        want = call.run_onnx_reference()
    assert_same(call.run("reference"), want, 0, 0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_unpack_undoes_pack(backend):
    for seed in range(CASES):
        packing = pack(np.random.default_rng(seed))
        codes = packing.feeds["a"]
        attributes = {a.name: a.i for a in packing.model.graph.node[0].attribute}
        del attributes["output_type"]
        count = np.array(codes.shape[attributes["axis"]])
        unpacking = Call("Unpack", *packing.run(backend), count, opset=29, **attributes)
        assert_same(unpacking.run(backend), [codes], note=f"seed {seed}")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-5), ("f2", 2e-3)])
def test_roi_align_in_other_precisions(dtype, tolerance, backend):
    rng = np.random.default_rng(0)
    x, regions = normal(rng, 1, 20, 9, 9).astype(dtype), boxes(rng, 9, 9).astype(dtype)
    rest = {"opset": 21, "output_height": 3, "output_width": 2, "sampling_ratio": 2}
    images = np.zeros(9, np.int64)
    [want] = Call("RoiAlign", floats(x), floats(regions), images, **rest).run_onnxruntime()
    got = Call("RoiAlign", x, regions, images, **rest).run(backend)
    assert_same(got, [want.astype(dtype)], tolerance, tolerance)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deforming_every_tap_alike_is_convolving_a_shifted_input(rank, backend):
    rng = np.random.default_rng(rank)
    x, weight = normal(rng, 2, 4, *[7] * rank), normal(rng, 3, 4, *[2] * rank)
    shifts = [0.25, 0.5, 0.875][:rank]
    shifted = x
    for axis, shift in enumerate(shifts, 2):
        following = np.delete(np.insert(shifted, 7, 0, axis), 0, axis)
        shifted = (1 - shift) * shifted + shift * following
    # Two groups of offsets, which no attribute declares.
    offsets = floats(shifts * 2 * 2**rank, 1, -1, *[1] * rank) * np.ones((2, 1, *[6] * rank), "f4")
    want = Call("Conv", shifted, weight).run_onnxruntime()
    assert_same(Call("DeformConv", x, weight, offsets).run(backend), want)
