"""The GPU backends in each precision, and the sample of a long list that each of them takes."""

import os

import pytest

BACKENDS = ["gles", "opencl", "vulkan"]
TARGETS = [(backend, precision) for backend in BACKENDS for precision in ("f32", "f16")]

on_each_target = pytest.mark.parametrize(("backend", "precision"), TARGETS)


def sampled(items, backend, precision, stride):
    """One in `stride`, and others for the next target. `LAMINA_TEST_GPU=whole` takes all."""
    if os.environ.get("LAMINA_TEST_GPU") == "whole":
        return items
    return items[TARGETS.index((backend, precision)) :: stride]
