"""Loops and branches whose bodies run on a GPU, and nodes that leave it."""

import subprocess

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose

import lamina
from gpu.targets import BACKENDS

RECURRENCE = """g (int64 count, float[4,4] x) => (float[4,4] last, float[?,4,4] all) {
    a = Neg(x)
    last, all = Loop(count, "", x) <body = b (int64 i, bool c, float[4,4] s)
        => (bool more, float[4,4] t, float[4,4] u) {
        more = Identity(c)
        product = MatMul(s, a)
        t = Tanh(product)
        u = Add(t, a)
    }>
}"""
X = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def parse(text):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    return model.SerializeToString()


def test_a_loop_keeps_its_floats_on_the_device_and_its_condition_off_it(backend):
    session = lamina.Session(parse(RECURRENCE), backend=backend)
    for count in 0, 1, 5:
        feeds = {"count": np.array(count), "x": X}
        for name, want in lamina.Session(parse(RECURRENCE)).run(feeds).items():
            assert_allclose(session.run(feeds)[name], want, atol=1e-5)
    assert session.verify(feeds)["ok"]
    steps = session.explain(feeds)["steps"]
    assert [step["backend"] for step in steps if step["nodes"] == ["more"]] == ["cpu"]


def test_a_node_that_leaves_the_gpu_is_told_and_is_a_regression(backend, tmp_path):
    def explain(dtype, *flags):
        text = f"g ({dtype}[4,4] x) => ({dtype}[4,4] y) {{ y = Abs(x) }}"
        (tmp_path / "model.onnx").write_bytes(parse(text))
        words = ["lamina", "explain", "model.onnx", "--backend", backend, *flags]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "before.json").write_text(explain("float", "--json").stdout)
    done = explain("int32", "--baseline", "before.json")
    assert done.returncode == 1
    assert "1 on the cpu" in done.stdout
    assert 'Abs "y" now runs on the cpu' in done.stdout + done.stderr
