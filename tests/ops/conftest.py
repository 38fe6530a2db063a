"""These tests are about values, whichever kernel gives them."""

import warnings

import pytest


@pytest.fixture(autouse=True)
def allow_reference_kernels():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the cpu backend has no kernel", RuntimeWarning)
        yield
