"""ONNX's own backend suite: each case passes with its own tolerances, or is listed in suite.py."""

import copy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from onnx.backend.test import BackendTest

import lamina
from lamina import onnx_backend
from ops.graphs import BACKENDS
from ops.suite import OTHERWISE_CHECKED, REFUSED, arrays, cases, row_of, single_nodes

LEAST_PASSES = 1950
DAMAGES = 5


class Suite(BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, rtol, atol, model_dir=None):
        """ONNX's comparison ignores a sequence's length, and raises if it holds a scalar."""
        for want, got in zip(ref_outputs, outputs, strict=True):
            if isinstance(want, list):
                assert isinstance(got, list)
                cls.assert_similar_outputs(want, got, rtol, atol)
            else:
                super().assert_similar_outputs([want], [got], rtol, atol)


def all_cases():
    return [*cases("node"), *cases("simple")]


def check(case, test, backend):
    if refusal := row_of(REFUSED, case.name):
        with pytest.raises(lamina.Unsupported, match=refusal[2]):
            test()
    elif exception := row_of(OTHERWISE_CHECKED, case.name):
        inputs, expected = map(arrays, case.data_sets[0])
        exception[2](inputs, onnx_backend.run_model(case.model, inputs, backend=backend), expected)
    else:
        test()


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_case_passes_or_is_listed(backend):
    listed = all_cases()
    # Without `is_compatible` the runner skips nothing, so that each refusal is seen.
    interface = SimpleNamespace(
        prepare=partial(onnx_backend.prepare, backend=backend),
        supports_device=onnx_backend.supports_device,
    )
    tests = Suite(interface).tests
    faults = []
    for case in listed:
        try:
            check(case, partial(getattr(tests, f"{case.name}_cpu"), None), backend)
        except (Exception, pytest.fail.Exception) as error:
            faults.append(f"{case.name}: {' '.join(repr(error).split())[:300]}")
    assert not faults, "\n".join(faults)


def test_the_list_is_short_and_has_no_idle_row():
    table = REFUSED + OTHERWISE_CHECKED
    rows = [row_of(table, case.name) for case in all_cases()]
    assert rows.count(None) >= LEAST_PASSES
    assert set(rows) == {None, *table}


def run(case, inputs, backend, **options):
    return onnx_backend.run_model(case.model, inputs, backend=backend, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_of_several_outputs_can_be_asked_for_alone(backend):
    for case in single_nodes():
        inputs, outputs = map(arrays, case.data_sets[0])
        if len(outputs) > 1:
            for value, want in zip(case.model.graph.output, outputs, strict=True):
                got = run(case, inputs, backend, outputs=[value.name])
                Suite.assert_similar_outputs([want], got, case.rtol, case.atol)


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
    inputs = list(map(np.asarray, arrays(case.data_sets[0][0])))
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
        return [(array.dtype, array.shape) for array in run(case, inputs, backend, seed=0)]
    except (lamina.InvalidModel, lamina.InvalidInput, lamina.Unsupported):
        return "refused"


def can_be_damaged(graph):
    """A Loop would rightly take as many trips as it is told to."""
    tensors = all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])
    return graph.input and tensors and graph.node[0].op_type != "Loop"


def test_a_damaged_case_runs_or_is_refused_on_all_backends_alike():
    rng = np.random.default_rng(0)
    outcomes = []
    for case in single_nodes():
        if can_be_damaged(case.model.graph):
            for _ in range(DAMAGES):
                variant, inputs = damaged(case, rng)
                reference, cpu = (outcome(variant, inputs, backend) for backend in BACKENDS)
                assert reference == cpu, (variant.model.graph.node[0], inputs)
                outcomes.append(reference)
    assert 0.2 < outcomes.count("refused") / len(outcomes) < 0.8
