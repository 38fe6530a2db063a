"""Running out of memory is an error like any other. Each case runs under a cap, in a child."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
import numpy as np
from onnx import helper, numpy_helper
import lamina

size, operator = int(sys.argv[1]), sys.argv[2]
graph = helper.make_graph(
    [helper.make_node("Expand", ["x", "size"], ["wide"]),
     helper.make_node(operator, ["wide"], ["y"])],
    "grow",
    [helper.make_tensor_value_info("x", 1, [1])],
    [helper.make_tensor_value_info("y", 1, [size])],
    [numpy_helper.from_array(np.array([size]), "size")],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
session = lamina.Session(model.SerializeToString(), threads=1)
with open("/proc/self/statm") as status:
    cap = int(status.read().split()[0]) * resource.getpagesize() + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    session.run({"x": np.ones(1, np.float32)})
except lamina.DeviceError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("size", "operator"),
    [(1 << 36, "Relu"), (1 << 24, "Atanh")],
    ids=["for an output", "inside a reference kernel"],
)
def test_running_out_of_memory_is_a_device_error(size, operator):
    command = [sys.executable, "-c", SCRIPT, str(size), operator]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "out of memory" in result.stdout
