"""ONNX's own node tests: each gives the right values, or is refused for a known reason."""

import copy
import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import lamina
from ops.graphs import BACKENDS, assert_same, documented_operators

TYPES = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}
OPERATORS = documented_operators()
DAMAGES = 5

# Cases whose values Lamina does not give, by a pattern for their names.
DISPUTED = [
    # Its divisor counts what ceil_mode adds beyond the padding. Lamina's and ONNX Runtime's do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # These spell an operator out in nodes, but expect the values of the operator itself. Rounding
    # after each node loses those: the logarithm of 1 + 3e-8 is zero in float32.
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?",
    "test_attention_4d_causal_fp16_expanded",
]
# The reader turns these into their successors.
DEPRECATED = {"Scatter", "Upsample"}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def reason_to_refuse(case):
    """A pattern for the message, if the case goes beyond what docs/operators.md promises."""
    graph = case.model.graph
    if any(v.type.tensor_type.elem_type not in TYPES for v in [*graph.input, *graph.output]):
        return "type|operator|sequence|optional"
    if any(node.domain or node.op_type not in OPERATORS | DEPRECATED for node in graph.node):
        return "that Lamina does not have|Lamina reads that operator from opset"
    if case.name == "test_maxunpool_export_4d":
        return "4 spatial axes"
    if "training" in case.name:
        return "training mode"
    if graph.node[0].op_type == "Gemm" and len(graph.input[0].type.tensor_type.shape.dim) != 2:
        return "not a matrix"
    return None


def run(case, inputs, backend, **options):
    session = lamina.Session(case.model.SerializeToString(), backend=backend, **options)
    names = [value.name for value in case.model.graph.input]
    return list(session.run(dict(zip(names, map(as_array, inputs), strict=True))).values())


def check(case, backend):
    for inputs, outputs in case.data_sets:
        if reason := reason_to_refuse(case):
            with pytest.raises(lamina.Unsupported, match=reason):
                run(case, inputs, backend)
            continue
        for got, output in zip(run(case, inputs, backend), outputs, strict=True):
            want = as_array(output)
            # ONNX's runner allows bfloat16 two units in the last place.
            coarse = helper.np_dtype_to_tensor_dtype(want.dtype) == TensorProto.BFLOAT16
            assert_same([got], [want], max(case.rtol, 2**-6 if coarse else 0), case.atol)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_case_is_right_or_refused(cases, backend):
    faults = []
    for case in cases:
        try:
            if re.fullmatch("|".join(DISPUTED), case.name):
                with pytest.raises(AssertionError, match="Not equal to tolerance"):
                    check(case, backend)
            else:
                check(case, backend)
        except (AssertionError, lamina.Error, pytest.fail.Exception) as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_of_several_outputs_can_be_asked_for_alone(cases, backend):
    for case in cases:
        graph = case.model.graph
        if len(graph.node) == 1 and len(graph.output) > 1 and not reason_to_refuse(case):
            inputs, outputs = case.data_sets[0]
            for value, want in zip(graph.output, outputs, strict=True):
                got = run(case, inputs, backend, outputs=[value.name])
                assert_same(got, [as_array(want)], case.rtol, case.atol, note=case.name)


def test_every_operator_has_a_case_that_runs(cases):
    runnable = [case for case in cases if not reason_to_refuse(case)]
    used = {node.op_type for case in runnable for node in case.model.graph.node}
    assert used == OPERATORS | DEPRECATED


def hostile_integer(rng):
    """Small, or past every limit: the sizes in between are valid and would fill the memory."""
    return int(rng.choice([-(2**63), -(2**62), -5, -2, -1, 0, 0, 1, 2, 3, 7, 2**62, 2**63 - 1]))


def damage_attribute(attribute, rng):
    if attribute.type == attribute.INT:
        attribute.i = hostile_integer(rng)
    elif attribute.ints and rng.random() < 0.8:
        attribute.ints[rng.integers(len(attribute.ints))] = hostile_integer(rng)
    elif attribute.ints:
        attribute.ints.pop()


def damage_array(array, rng):
    if array.size and array.dtype in (np.int64, np.float32) and rng.random() < 0.5:
        array = array.copy()
        odd = rng.choice([np.nan, np.inf, -np.inf, 0, -1, 1e-30, 1e30])
        array.flat[rng.integers(array.size)] = (
            odd if array.dtype.kind == "f" else hostile_integer(rng)
        )
        return array
    shape = list(array.shape)
    place = rng.integers(len(shape) + 1)
    shape[place : place + rng.integers(2)] = rng.integers(4, size=rng.integers(2))
    return np.resize(array, shape)


def damaged(case, rng):
    """The case with one attribute, value or shape changed, and its inputs."""
    case = copy.copy(case)
    case.model = copy.deepcopy(case.model)
    inputs = list(map(as_array, case.data_sets[0][0]))
    for value in [*case.model.graph.input, *case.model.graph.output]:
        value.type.tensor_type.ClearField("shape")
    attributes = case.model.graph.node[0].attribute
    target = rng.integers(len(inputs) + len(attributes))
    if target < len(inputs):
        inputs[target] = damage_array(inputs[target], rng)
    else:
        damage_attribute(attributes[target - len(inputs)], rng)
    return case, inputs


def outcome(case, inputs, backend):
    try:
        return [(array.dtype, array.shape) for array in run(case, inputs, backend)]
    except (lamina.InvalidModel, lamina.InvalidInput, lamina.Unsupported):
        return "refused"


def test_a_damaged_case_runs_or_is_refused_on_all_backends_alike(cases):
    rng = np.random.default_rng(0)
    outcomes = []
    for case in cases:
        if len(case.model.graph.node) == 1 and not reason_to_refuse(case):
            for _ in range(DAMAGES):
                variant, inputs = damaged(case, rng)
                reference, cpu = (outcome(variant, inputs, backend) for backend in BACKENDS)
                assert reference == cpu, (variant.model.graph.node[0], inputs)
                outcomes.append(reference)
    assert 0.2 < outcomes.count("refused") / len(outcomes) < 0.8
