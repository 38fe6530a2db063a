"""These tests use the benchmark's models, and its environment."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

sys.path.append(str(Path(__file__).parents[3]))


@pytest.fixture(scope="session")
def check_against_ort():
    """Asserts that a session gives ONNX Runtime's answer, and runs no reference kernel for it."""

    def check(session, path, feeds):
        (got,) = session.run(feeds).values()
        (want,) = onnxruntime.InferenceSession(path).run(None, feeds)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert np.linalg.norm(got - want) / np.linalg.norm(want) <= 5e-4

        steps = session.explain(feeds)["steps"]
        assert steps
        assert [step for step in steps if step["backend"] == "reference"] == []

    return check
