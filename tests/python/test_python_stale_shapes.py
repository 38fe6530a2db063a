"""The sizes that a file declares for an output are those of the run it was exported with."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import lamina


def test_a_runner_does_not_trust_the_declared_size_of_a_data_dependent_output():
    graph = helper.make_graph(
        [helper.make_node("Slice", ["x", "start", "end"], ["y"])],
        "cut",
        [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, [8]),
            helper.make_tensor_value_info("end", TensorProto.INT64, [1]),
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [4])],
        [numpy_helper.from_array(np.array([0]), "start")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    runner = lamina.Session(model.SerializeToString()).prepare()

    assert runner.outputs[0].shape == (None,)
    results = runner.run({"x": np.arange(8, dtype=np.float32), "end": np.array([6])})
    assert results["y"].tolist() == [0, 1, 2, 3, 4, 5]
