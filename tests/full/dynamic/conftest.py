"""These tests use the benchmark's models, and its environment."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[3]))

from bench.engines import ort_session, reference_share

import lamina


@pytest.fixture(autouse=True)
def allow_fallback():
    """A reference kernel may run; `check_tuned` judges whether its time matters."""
    warnings.filterwarnings("ignore", "the cpu backend has no kernel", RuntimeWarning)


@pytest.fixture(scope="session")
def check_outputs():
    """Asserts that one session gives all of ONNX Runtime's outputs, for each of the feeds."""

    def check(path, series, tolerance=5e-4):
        session, peer = lamina.Session(path), ort_session(path, threads=1)
        # Back to the first, which the later ones must have left intact.
        for feeds in (*series, series[0]):
            results = session.run(feeds).items()
            for (name, got), want in zip(results, peer.run(None, feeds), strict=True):
                where = f"{name} for {[array.shape for array in feeds.values()]}"
                assert (got.shape, got.dtype) == (want.shape, want.dtype), where
                assert want.any(), f"{where} shows nothing"
                if want.dtype.kind == "f":
                    assert np.linalg.norm(got - want) / np.linalg.norm(want) <= tolerance, where
                else:
                    assert np.array_equal(got, want), where

    return check


@pytest.fixture(scope="session")
def check_tuned():
    """Asserts that under 2% of the time goes to reference kernels."""

    def check(path, feeds):
        profile = lamina.Session(path, threads=1).profile(feeds, warmup=1, runs=5)
        slow = [step for step in profile["steps"] if step["backend"] == "reference"]
        slow.sort(key=lambda step: -step["ms"])
        assert reference_share(profile) < 0.02, [(s["ops"], s["nodes"], s["ms"]) for s in slow[:5]]

    return check
