"""Small models for the operators' tests, and ways to run them."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import lamina

BACKENDS = ["reference", "cpu"]


def floats(values, *shape):
    array = np.array(values, np.float32)
    return array.reshape(shape) if shape else array


def ints(*values):
    return np.array(values, np.int64)


def typed(dtype, *values):
    return np.array(values, dtype)


def ones(*shape):
    return np.ones(shape, np.float32)


def counting(*shape):
    """1, 2, 3 and so on."""
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def draw(rng, low, high, count=None):
    """Integers from `low` to `high`, both included."""
    return rng.integers(low, np.add(high, 1), count).tolist()


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def load_text(text, opset=22, **options):
    """A session for a graph in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>' + text)
    return lamina.Session(model.SerializeToString(), **options)


class Call:
    """A model of one node, named "n". Its inputs are a, b, c and so on; None leaves one out.

    The first is fed and the rest are constants, as in an exported model.
    """

    def __init__(self, op, *inputs, outputs=1, opset=23, **attributes):
        names = ["" if array is None else "abcdefgh"[i] for i, array in enumerate(inputs)]
        results = [f"y{i}" for i in range(outputs)]
        first = inputs[0]
        code = helper.np_dtype_to_tensor_dtype(first.dtype)
        graph = helper.make_graph(
            [helper.make_node(op, names, results, name="n", **attributes)],
            "test",
            [helper.make_tensor_value_info("a", code, first.shape)],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [
                numpy_helper.from_array(x, n)
                for n, x in zip(names[1:], inputs[1:], strict=True)
                if n
            ],
        )
        self.op = op
        self.feeds = {"a": first}
        self.model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
        )
        self._text = f"{op} {[None if x is None else x.shape for x in inputs]} {attributes}"

    def __repr__(self):
        return self._text

    def run(self, backend):
        session = lamina.Session(self.model.SerializeToString(), backend=backend)
        return list(session.run(self.feeds).values())

    def run_onnxruntime(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return session.run(None, self.feeds)

    def run_onnx_reference(self):
        return ReferenceEvaluator(self.model).run(None, self.feeds)


def assert_same(got, want, rtol=1e-5, atol=1e-5, note=""):
    """Lists of arrays agree in type and shape, in integers exactly, and in floats closely."""
    for actual, expected in zip(got, want, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected, err_msg=note)
        else:
            np.testing.assert_allclose(
                actual.astype(np.float64), expected.astype(np.float64), rtol, atol, err_msg=note
            )
