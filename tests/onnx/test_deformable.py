"""Deformable convolution as other exporters spell it, against ONNX Runtime on the standard one."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import lamina
from ops.graphs import Call, assert_same, normal

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": normal(RNG, 2, 12, 9, 8),
    "weight": normal(RNG, 4, 6, 3, 2),
    "offset": normal(RNG, 2, 36, 5, 10),
    "bias": normal(RNG, 4),
    "mask": normal(RNG, 2, 18, 5, 10),
}
MODULATED = ["x", "offset", "mask", "weight", "bias"]
PLAIN = ["x", "offset", "weight"]
STANDARD = {"strides": [2, 1], "pads": [1, 2, 1, 2], "dilations": [1, 2], "group": 2}
WINDOW = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}
MMCV = {**WINDOW, "groups": 2, "deform_groups": 3}
OPENVINO = {"strides": [2, 1], "pads": [1, 1, 2, 2], "dilations": [1, 2], "kernel_shape": [3, 2]}
TENSORRT = {**WINDOW, "group": 2, "deformable_group": 3, "plugin_version": "2"}


def load(nodes, domain="", **constants):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(v, k) for k, v in (ARRAYS | constants).items() if k != "x"],
    )
    imports = [helper.make_opsetid(name, 1 if name else 19) for name in {"", domain}]
    model = helper.make_model(graph, opset_imports=imports)
    return lamina.Session(model.SerializeToString(), fallback=False)


@pytest.mark.parametrize(
    ("domain", "op", "inputs", "attributes"),
    [
        ("mmcv", "MMCVModulatedDeformConv2d", MODULATED, MMCV),
        ("", "MMCVModulatedDeformConv2d", MODULATED[:4], MMCV),
        ("mmdeploy", "MMCVModulatedDeformConv2d", MODULATED, {**WINDOW, "groups": 2}),
        ("mmcv", "MMCVDeformConv2d", PLAIN, {**MMCV, "bias": 0, "im2col_step": 32}),
        ("mmdeploy", "MMCVDeformConv2d", PLAIN, {**MMCV, "padding": [1, 1, 2, 2]}),
        (
            "org.openvinotoolkit",
            "DeformableConv2D",
            PLAIN,
            {**OPENVINO, "groups": 2, "deformable_groups": 3},
        ),
        ("", "ModulatedDeformConv2d", MODULATED, TENSORRT),
        ("trt.plugins", "ModulatedDeformConv2d", MODULATED, TENSORRT),
        # Paddle2ONNX never writes offset_group.
        ("", "DeformConv", list(ARRAYS), STANDARD),
    ],
)
def test_each_spelling_is_the_standard_operator(domain, op, inputs, attributes):
    session = load([helper.make_node(op, inputs, ["y"], domain=domain, **attributes)], domain)
    given = [array if name in inputs else None for name, array in ARRAYS.items()]
    want = Call("DeformConv", *given, offset_group=3, **STANDARD).run_onnxruntime()
    assert_same([session.run({"x": ARRAYS["x"]})["y"]], want)


@pytest.mark.parametrize("extra", [{"bias": 1}, {"strides": [1, 1]}, {"twist": 1}])
def test_an_attribute_that_cannot_be_honoured_is_refused(extra):
    node = helper.make_node("MMCVDeformConv2d", PLAIN, ["y"], domain="mmcv", **MMCV, **extra)
    with pytest.raises(lamina.Unsupported, match=next(iter(extra))):
        load([node], "mmcv")


def test_normalization_and_activation_join_the_step():
    nodes = [
        helper.make_node("DeformConv", ["x", "weight", "offset", "", "mask"], ["c"], **STANDARD),
        helper.make_node("BatchNormalization", ["c", "bias", "bias", "bias", "variance"], ["n"]),
        helper.make_node("Sigmoid", ["n"], ["s"]),
        helper.make_node("Mul", ["n", "s"], ["y"]),
    ]
    session = load(nodes, variance=ARRAYS["bias"] ** 2 + 1)
    feeds = {"x": ARRAYS["x"]}
    steps = [(step["kernel"], step["ops"]) for step in session.explain(feeds)["steps"]]
    assert steps == [("deform_conv", [node.op_type for node in nodes])]
    assert session.verify(feeds)["ok"]
