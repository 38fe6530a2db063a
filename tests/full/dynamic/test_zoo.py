"""Architectures that no kernel was written for, each at three sizes in one session."""

import pytest

from full.dynamic.zoo import ZOO, zoo_file

# The exporters and the models' own packages warn of much, and Lamina is not among them.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ZOO)
def test_matches_onnx_runtime_at_each_size(name, check_outputs):
    check_outputs(zoo_file(name), [ZOO[name].feeds(shape) for shape in ZOO[name].shapes])


@pytest.mark.parametrize("name", ZOO)
def test_runs_on_tuned_kernels(name, check_tuned):
    check_tuned(zoo_file(name), ZOO[name].feeds(ZOO[name].shapes[1]))
