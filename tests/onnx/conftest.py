"""Making small ONNX models for the reader's tests."""

import pytest
from onnx import helper, numpy_helper


def _make_model(nodes, feeds=None, constants=None, *, outputs=("y",), opset=18, functions=()):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in (feeds or {}).items()
    ]
    graph = helper.make_graph(
        nodes,
        "test",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=functions)


@pytest.fixture
def make_model():
    """Gives a model whose inputs have the types and shapes of `feeds`."""
    return _make_model
