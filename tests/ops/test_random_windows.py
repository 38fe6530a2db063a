"""Windows, resampling and Pad with seeded random attributes, against other engines."""

import numpy as np
import pytest

from ops.graphs import BACKENDS, Call, assert_same, draw, floats, ints, normal

CASES = 150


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


def lp_pool(rng):
    return pool(rng, "LpPool", p=draw(rng, 1, 4))


def global_lp_pool(rng):
    x = normal(rng, *draw(rng, 1, 5, draw(rng, 3, 5)))
    return Call("GlobalLpPool", x, opset=21, p=draw(rng, 1, 4))


def col2im(rng):
    rank = draw(rng, 2, 3)
    kernel, strides, dilations = np.array(draw(rng, 1, 3, (3, rank)))
    pads = np.array(draw(rng, 0, 2, 2 * rank))
    extents = (kernel - 1) * dilations + 1
    image = extents + draw(rng, 0, 4, rank)
    positions = (image + pads[:rank] + pads[rank:] - extents) // strides + 1
    x = normal(rng, draw(rng, 1, 2), draw(rng, 1, 3) * kernel.prod(), positions.prod())
    return Call("Col2Im", x, image, kernel, strides=strides, dilations=dilations, pads=pads)


def deform_conv(rng):
    kernel, strides, dilations = np.array(draw(rng, 1, 3, (3, 2)))
    pads = np.array(draw(rng, 0, 2, 4))
    extents = (kernel - 1) * dilations + 1
    image = extents + draw(rng, 0, 5, 2)
    output = (image + pads[:2] + pads[2:] - extents) // strides + 1
    batch, groups, parts, outputs = draw(rng, 1, 3, 4)
    inputs = parts * draw(rng, 1, 2)
    taps = parts * kernel.prod()
    return Call(
        "DeformConv",
        normal(rng, batch, groups * inputs, *image),
        normal(rng, groups * outputs, inputs, *kernel) / 4,
        # Some offsets are whole, and some lie far outside.
        np.round(normal(rng, batch, 2 * taps, *output) * 12) / 4,
        normal(rng, groups * outputs) if rng.random() < 0.5 else None,
        normal(rng, batch, taps, *output) if rng.random() < 0.5 else None,
        strides=strides,
        dilations=dilations,
        pads=pads,
        group=groups,
        offset_group=parts,
    )


def grid_sample(rng):
    rank = draw(rng, 2, 3)
    x = normal(rng, 2, draw(rng, 1, 3), *draw(rng, 2, 6, rank))
    return Call(
        "GridSample",
        x,
        normal(rng, 2, *draw(rng, 1, 45 if rank == 2 else 4, rank), rank),
        mode=str(rng.choice(["nearest", "linear", "cubic"][: 5 - rank])),
        padding_mode=str(rng.choice(["zeros", "border", "reflection"])),
        align_corners=draw(rng, 0, 1),
    )


def affine_grid(rng):
    rank, batch = draw(rng, 2, 3, 2)
    shape = ints(batch, 1, *draw(rng, 2, 6, rank))
    matrices = normal(rng, batch, rank, rank + 1)
    return Call("AffineGrid", matrices, shape, align_corners=draw(rng, 0, 1))


def resize_to_fit(rng):
    x = normal(rng, *draw(rng, 4, 9, 3))
    # The oracle's cubic takes the wrong cells where a symmetric position rounds to a whole number.
    mode, coordinates = [("linear", "half_pixel_symmetric"), ("cubic", "half_pixel")][
        draw(rng, 0, 1)
    ]
    return Call(
        "Resize",
        x,
        None,
        None,
        ints(*draw(rng, 3, 14, 2)),
        axes=rng.permutation(3)[:2],
        mode=mode,
        antialias=draw(rng, 0, 1),
        keep_aspect_ratio_policy=str(rng.choice(["not_larger", "not_smaller"])),
        coordinate_transformation_mode=coordinates,
    )


def crop_and_resize(rng):
    return Call(
        "Resize",
        normal(rng, *draw(rng, 2, 7, 3)),
        rng.uniform(-0.2, 1.2, 4).astype(np.float32),
        None,
        ints(*draw(rng, 1, 9, 2)),
        axes=rng.permutation(3)[:2],
        mode=str(rng.choice(["nearest", "linear", "cubic"])),
        extrapolation_value=9.0,
        coordinate_transformation_mode="tf_crop_and_resize",
    )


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


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("make", "oracle"),
    [
        (conv, Call.run_onnxruntime),
        (conv_transpose, Call.run_onnxruntime),
        (max_pool, Call.run_onnxruntime),
        (average_pool, Call.run_onnxruntime),
        (lp_pool, Call.run_onnxruntime),
        (global_lp_pool, Call.run_onnxruntime),
        # ONNX Runtime misplaces some windows of a volume.
        (col2im, Call.run_onnx_reference),
        (deform_conv, Call.run_onnxruntime),
        (grid_sample, Call.run_onnxruntime),
        (affine_grid, Call.run_onnxruntime),
        (resize_to_fit, Call.run_onnx_reference),
        (crop_and_resize, Call.run_onnx_reference),
        (resize, Call.run_onnx_reference),
        (pad, Call.run_onnx_reference),
    ],
)
def test_agrees_with_another_engine(make, oracle, backend):
    for seed in range(CASES):
        call = make(np.random.default_rng(seed))
        assert_same(call.run(backend), oracle(call), atol=2e-5, note=f"seed {seed}: {call}")
