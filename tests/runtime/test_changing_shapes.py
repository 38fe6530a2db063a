"""Sizes that change from run to run, or that depend on data."""

import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import lamina


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = NonZero(x)", (2, None)),
        ("y = Compress<axis = 1>(x, keep)", (5, None)),
        ("y = Compress(x, keep)", (None,)),
        ("y = Unique<axis = 0>(x)", (None, 4)),
        ("values, firsts, y = Unique<axis = 0>(x)", (5,)),
        ("found = NonZero(keep)\n y = Gather<axis = 1>(x, found)", (5, 1, None)),
        ("y, places = TopK(x, count)", (5, None)),
        (
            """axes = Constant<value_ints = [0]>()
            boxes = Unsqueeze(x, axes)
            last = Constant<value_ints = [1]>()
            column = ReduceMax(x, last)
            row = Constant<value_ints = [1, 1, 5]>()
            scores = Reshape(column, row)
            y = NonMaxSuppression(boxes, scores, count)""",
            (None, 3),
        ),
    ],
)
def test_a_runner_knows_the_axes_that_do_not_depend_on_data(load, body, shape):
    session = load(f"g (float[N,4] x, bool[4] keep, int64[1] count) => (y) {{ {body} }}")
    runner = session.prepare({"x": (5, 4)})
    assert runner.outputs[0].shape == shape
    x = np.arange(20, dtype=np.float32).reshape(5, 4)
    feeds = {"x": x, "keep": [True, False, True, True], "count": [1]}
    want = session.run(feeds)["y"]
    assert all(size in (None, real) for size, real in zip(shape, want.shape, strict=True))

    buffer = np.zeros(100, want.dtype)
    got = runner.run(feeds, out={"y": buffer})["y"]
    np.testing.assert_array_equal(got, want, strict=True)
    assert np.shares_memory(got, buffer)
    with pytest.raises(lamina.InvalidInput, match="that large"):
        runner.run(feeds, out={"y": buffer[:2]})


# A causal mask and a flattening that follow from the length, and a part whose size depends on data.
TEXT_MODEL = """g (float[N,8] x, float[M,8] other) => (float[?] y, float[M,8] z) {
    length = Shape<end = 1>(x)
    square = Concat<axis = 0>(length, length)
    ones = ConstantOfShape<value = float[1] {1}>(square)
    mask = Trilu<upper = 0>(ones)
    mixed = MatMul(mask, x)
    all = Constant<value_ints = [-1]>()
    flat = Reshape(mixed, all)
    zero = Constant<value_float = 0.0>()
    keep = Greater(flat, zero)
    kept = Compress(flat, keep)
    y = Neg(kept)
    z = Relu(other)
}"""


def test_any_order_of_sizes_gives_the_same_results(load):
    session = load(TEXT_MODEL)
    rng = np.random.default_rng(0)
    sizes = [3, 3]
    for _ in range(300):
        sizes[rng.integers(2)] = rng.integers(0, 12)
        x, other = (rng.integers(-9, 9, (size, 8)).astype(np.float32) for size in sizes)
        got = session.run({"x": x, "other": other})
        sums = x.cumsum(0)
        np.testing.assert_array_equal(got["y"], -sums[sums > 0])
        np.testing.assert_array_equal(got["z"], np.maximum(other, 0))


MEASURE_GROWTH = """
import resource, sys
import numpy as np
import lamina

session = lamina.Session(sys.stdin.buffer.read(), threads=1)
rng = np.random.default_rng(0)
for runs in (500, 5000):
    for _ in range(runs):
        x, other = (rng.standard_normal((rng.integers(1, 200), 8), np.float32) for _ in range(2))
        session.run({"x": x, "other": other})
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_memory_stays_bounded_over_thousands_of_sizes():
    """Keeping every plan would take 250 MB for the masks alone."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + TEXT_MODEL)
    printed = subprocess.check_output(
        [sys.executable, "-c", MEASURE_GROWTH], input=model.SerializeToString()
    )
    early, late = map(int, printed.split())
    assert late - early < 8 * 1024
