"""ONNX's backend suite, and the one list of the cases that Lamina does not pass."""

import re
import warnings
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

# A reason, a pattern for the names of the cases, and one for the message of `lamina.Unsupported`.
REFUSED = [
    ("Strings", r".*(string|strnorm|regex).*", "element type string"),
    (
        "Floats of 4 to 8 bits, and integers of 2 or 4",
        r"(?i:.*(float[468](?!\d)|e[45]m[23]|e8m0|int[24](?!\d)).*)",
        "element type",
    ),
    ("Training operators", r"adagrad.*|adam.*|.*momentum.*|gradient_of_.*", "preview.training"),
    ("Training mode", r"training_dropout.*|batchnorm_.*_training_mode", "training mode"),
    ("The domain of classical machine learning", r"ai_onnx_ml_.*", "ai.onnx.ml|string"),
    ("FlexAttention, a preview", r"flexattention(?!.*_expanded).*", "FlexAttention"),
    ("TfIdfVectorizer, which counts words", r"tfidfvectorizer_.*", "TfIdfVectorizer"),
    ("ImageDecoder: the library has no codecs", r"image_decoder_.*", "ImageDecoder"),
    ("MaxUnpool with four spatial axes", r"maxunpool_export_4d", "4 spatial axes"),
    (
        "An AveragePool on whose divisor ONNX's reference and ONNX Runtime disagree",
        r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "disagree",
    ),
]


def _is_a_draw(inputs, results, expected):
    assert (results[0].dtype, results[0].shape) == (expected[0].dtype, expected[0].shape)
    assert set(results[0].tolist()) <= {0, 1}


def _is_the_exact_inverse(inputs, results, expected):
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    np.testing.assert_allclose(results[0], np.stack([exact.real, exact.imag], -1), 1e-6, 1e-12)


# These run, but their stored values are not the operator's to give. A reason, a pattern for the
# names, and what is checked instead.
OTHERWISE_CHECKED = [
    ("The stored values are one draw of NumPy's generator", r"bernoulli.*", _is_a_draw),
    (
        "The stored values have a rounding error of 2e-7 where the exact result is zero",
        r"dft_inverse(_opset19)?",
        _is_the_exact_inverse,
    ),
]


def row_of(table, name):
    """The first row whose pattern fits the name of a case, or None."""
    return next((row for row in table if re.fullmatch(f"test_(?:{row[1]})", name)), None)


@cache
def cases(kind):
    """The "node" or the "simple" cases. The third kind, "real", would download its models."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind=kind)


def arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in values]


def single_nodes():
    """The cases of one node that run."""
    return [
        case
        for case in cases("node")
        if len(case.model.graph.node) == 1 and not row_of(REFUSED, case.name)
    ]
