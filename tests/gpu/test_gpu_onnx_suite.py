"""ONNX's node tests in floats, for the operators that a GPU has, with fallback forbidden."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpu.targets import on_each_target, sampled
from lamina import onnx_backend
from ops.suite import arrays, single_nodes

OPERATORS = {
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "Resize", "Upsample", "Softmax", "LogSoftmax"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "MaxUnpool"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization"),
    *("LayerNormalization", "RMSNormalization"),
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean"),
    *("ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
    *("Concat", "Slice", "Split", "Transpose", "Gather", "GatherElements", "Pad", "Expand", "Tile"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "DepthToSpace", "SpaceToDepth"),
    *("Abs", "Add", "Ceil", "Celu", "Clip", "Div", "Elu", "Erf", "Exp", "Floor", "Gelu"),
    *("HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Max", "Mean", "Min", "Mish", "Mul", "Neg"),
    *("PRelu", "Pow", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Softplus", "Softsign"),
    *("Sqrt", "Sub", "Sum", "Swish", "Tanh", "ThresholdedRelu"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN", "Where"),
}
# What a step may be off by in f16, as a relative L2 error.
HALF_TOLERANCE = 5e-3


def is_in_floats(case):
    """Where's first input is its condition."""
    node = case.model.graph.node[0]
    data = np.asarray(arrays(case.data_sets[0][0])[node.op_type == "Where"])
    return data.dtype in (np.float32, np.float16)


def gpu_cases():
    cases = [case for case in single_nodes() if case.model.graph.node[0].op_type in OPERATORS]
    return [case for case in cases if is_in_floats(case)]


def check(case, backend, precision):
    inputs, expected = map(arrays, case.data_sets[0])
    results = onnx_backend.run_model(
        case.model, inputs, backend=backend, precision=precision, fallback=False
    )
    for got, want in zip(results, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if precision == "f32" or want.dtype.kind != "f":
            assert_allclose(got, want, case.rtol, case.atol)
        else:
            finite = np.isfinite(want)
            assert_array_equal(got[~finite], want[~finite])
            got, want = got[finite].astype(float), want[finite].astype(float)
            assert np.linalg.norm(got - want) <= HALF_TOLERANCE * np.linalg.norm(want)


def test_nearly_every_operator_has_cases():
    assert len(OPERATORS - {case.model.graph.node[0].op_type for case in gpu_cases()}) <= 1
    assert len(gpu_cases()) > 450


@on_each_target
def test_each_case_passes(backend, precision):
    faults = []
    for case in sampled(gpu_cases(), backend, precision, 61):
        try:
            check(case, backend, precision)
        except Exception as error:
            faults.append(f"{case.name}: {' '.join(repr(error).split())[:300]}")
    assert not faults, "\n".join(faults)
