"""ONNX's node tests on the cuda backend, as the other GPU backends have them."""

import os

import pytest

from gpu.test_gpu_onnx_suite import check, gpu_cases

PRECISIONS = ["f32", "f16", "tf32"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_case_passes(precision):
    cases = gpu_cases()
    if precision == "tf32":
        products = ("Conv", "ConvTranspose", "MatMul", "Gemm")
        cases = [case for case in cases if case.model.graph.node[0].op_type in products]
    if os.environ.get("LAMINA_TEST_GPU") != "whole":
        cases = cases[PRECISIONS.index(precision) :: 61]
    faults = []
    for case in cases:
        try:
            check(case, "cuda", precision)
        except Exception as error:
            faults.append(f"{case.name}: {' '.join(repr(error).split())[:300]}")
    assert cases
    assert not faults, "\n".join(faults)
