"""Convolution, pooling, Resize and Pad with seeded random attributes, against other engines."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from ops.graphs import BACKENDS, Call, assert_same, floats, ints

CASES = 150


def draw(rng, low, high, count):
    return rng.integers(low, np.add(high, 1), count).tolist()


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def window(rng):
    """Attributes, and spatial sizes that hold the window."""
    rank = rng.integers(1, 4)
    kernel = draw(rng, 1, 4, rank)
    attributes = {"kernel_shape": kernel, "strides": draw(rng, 1, 3, rank)}
    dilations = [1] * rank
    if rng.random() < 0.3:
        # ONNX Runtime refuses SAME padding with dilation, and crops where a stride skips cells.
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        attributes["strides"] = draw(rng, 1, kernel, rank)
    else:
        attributes["dilations"] = dilations = draw(rng, 1, 2, rank)
        attributes["pads"] = draw(rng, 0, np.subtract(kernel * 2, 1), 2 * rank)
    extents = np.subtract(kernel, 1) * dilations + 1
    return attributes, draw(rng, extents, extents + 6, rank)


def conv(rng):
    attributes, sizes = window(rng)
    batch, groups = draw(rng, 1, 3, 2)
    inputs, outputs = draw(rng, 1, 6, 2)
    x = normal(rng, batch, groups * inputs, *sizes)
    weight = normal(rng, groups * outputs, inputs, *attributes["kernel_shape"]) / 4
    bias = normal(rng, groups * outputs) if rng.random() < 0.5 else None
    return Call("Conv", x, weight, bias, group=groups, **attributes)


def conv_transpose(rng):
    attributes, sizes = window(rng)
    if "pads" in attributes:
        attributes["output_padding"] = draw(
            rng, 0, np.subtract(attributes["strides"], 1), len(sizes)
        )
    batch, groups = draw(rng, 1, 2, 2)
    inputs, outputs = draw(rng, 1, 5, 2)
    x = normal(rng, batch, groups * inputs, *sizes)
    weight = normal(rng, groups * inputs, outputs, *attributes["kernel_shape"]) / 4
    bias = normal(rng, groups * outputs) if rng.random() < 0.5 else None
    return Call("ConvTranspose", x, weight, bias, group=groups, **attributes)


def pool(rng, op, **more):
    attributes, sizes = window(rng)
    if "pads" in attributes:
        attributes["ceil_mode"] = int(rng.integers(2))
    return Call(op, normal(rng, *draw(rng, 1, [2, 9], 2), *sizes), **attributes, **more)


def max_pool(rng):
    return pool(rng, "MaxPool", outputs=rng.integers(1, 3), storage_order=int(rng.integers(2)))


def average_pool(rng):
    return pool(rng, "AveragePool", count_include_pad=int(rng.integers(2)))


def resize(rng):
    mode = str(rng.choice(["nearest", "linear", "cubic"]))
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": str(rng.choice(transformations)),
        "nearest_mode": str(rng.choice(roundings)),
        "antialias": int(mode != "nearest" and rng.random() < 0.3),
        "exclude_outside": int(mode == "cubic" and rng.random() < 0.5),
    }
    x = normal(rng, *draw(rng, [1, 1, 4, 4], [2, 5, 11, 11], 4))
    # The oracle divides by a rounded scale, so it misses some of nearest's exact ties with sizes.
    if mode == "nearest" or rng.random() < 0.5:
        scales = floats([1, 1, *rng.choice([0.25, 0.5, 0.75, 1, 1.5, 2, 3], 2)])
        return Call("Resize", x, None, scales, **attributes)
    return Call("Resize", x, None, None, ints(*x.shape[:2], *draw(rng, 1, 20, 2)), **attributes)


def pad(rng):
    rank = rng.integers(1, 5)
    x = (normal(rng, *draw(rng, 1, 5, rank)) * 20).astype(rng.choice(["f4", "f4", "i1", "i8"]))
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)] - rank * rng.integers(2)
    pads = ints(*draw(rng, 0, 7, 2 * len(axes)))
    mode = str(rng.choice(["constant", "reflect", "edge", "wrap"]))
    if mode == "reflect":
        # The oracle reflects only once.
        pads %= np.tile(np.take(x.shape, axes), 2)
    return Call("Pad", x, pads, np.array(7, x.dtype), axes, mode=mode)


def onnx_reference(call):
    return ReferenceEvaluator(call.model).run(None, call.feeds)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("make", "oracle"),
    [
        (conv, Call.run_onnxruntime),
        (conv_transpose, Call.run_onnxruntime),
        (max_pool, Call.run_onnxruntime),
        (average_pool, Call.run_onnxruntime),
        (resize, onnx_reference),
        (pad, onnx_reference),
    ],
)
def test_agrees_with_another_engine(make, oracle, backend):
    for seed in range(CASES):
        call = make(np.random.default_rng(seed))
        assert_same(call.run(backend), oracle(call), atol=2e-5, note=f"seed {seed}: {call}")
