"""The forms that operators had in older opsets give what ONNX Runtime gives."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_empty_tensor_value_info, make_graph, make_node, make_tensor_value_info

import lamina

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def positive(*shape):
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype(np.float32)


X = {"x": positive(2, 6, 1, 5)}
IMAGE = {"x": positive(1, 2, 7, 10)}


def compare(model, feeds):
    content = model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    wanted = onnxruntime.InferenceSession(content, options).run(None, feeds)
    for backend in ("reference", "cpu"):
        results = lamina.Session(content, backend=backend).run(feeds)
        for got, want in zip(results.values(), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "opset", "attributes"),
    [
        ("Clip", 7, {"min": 0.8, "max": 1.5}),
        ("Clip", 10, {"max": 1.5}),
        ("Clip", 10, {}),
        ("Dropout", 7, {"ratio": 0.3}),
        ("Dropout", 11, {}),
        ("Pad", 7, {"pads": [0, 1, 2, 0, 0, 0, 1, 3], "value": 1.5}),
        ("Pad", 10, {"pads": [0, 0, 0, 2, 0, 0, 0, 1], "mode": "reflect"}),
        ("Slice", 9, {"starts": [1, -4], "ends": [2**63 - 1, -1], "axes": [1, 3]}),
        ("Slice", 9, {"starts": [1, 2], "ends": [2, 4]}),
        ("Squeeze", 12, {"axes": [-2]}),
        ("Squeeze", 7, {}),
        ("Unsqueeze", 12, {"axes": [0, -1]}),
        ("ReduceMean", 17, {}),
        *[(op, 12, form) for op in ("Softmax", "LogSoftmax") for form in ({}, {"axis": 2})],
        *[("Softmax", 13, form) for form in ({}, {"axis": 1})],
        *[
            (f"Reduce{kind}", 12 if kind == "Sum" else 17, {"axes": [1, -1], "keepdims": 0})
            for kind in REDUCTIONS
        ],
    ],
)
def test_attributes_that_moved_or_changed(make_model, op, opset, attributes):
    compare(make_model([make_node(op, ["x"], ["y"], **attributes)], X, opset=opset), X)


@pytest.mark.parametrize(("opset", "form"), [(7, {"split": [1, 5]}), (12, {}), (13, {})])
def test_split(make_model, opset, form):
    nodes = [make_node("Split", ["x"], ["y", "z"], axis=1, **form)]
    compare(make_model(nodes, X, outputs=["y", "z"], opset=opset), X)


def test_a_dropout_mask_that_nothing_reads(make_model):
    compare(make_model([make_node("Dropout", ["x"], ["y", "mask"])], X, opset=7), X)


def test_the_dropout_mask_had_the_type_of_the_data(make_model):
    model = make_model([make_node("Dropout", ["x"], ["y", "mask"])], X, outputs=["mask"], opset=9)
    mask = lamina.Session(model.SerializeToString()).run(X)["mask"]
    np.testing.assert_array_equal(mask, np.ones_like(X["x"]), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_bound_takes_the_type_of_the_data(make_model, dtype):
    feeds = {"x": np.array([0.25, 1, 3], dtype)}
    nodes = [
        make_node("Clip", ["x"], ["a"], min=0.5),
        make_node("Clip", ["a"], ["y"], max=2.0),
        make_node("Cast", ["a"], ["b"], to=TensorProto.FLOAT),
        make_node("Pad", ["b"], ["z"], pads=[1, 0], value=7.0),
    ]
    model = make_model(nodes, feeds, outputs=["y", "z"], opset=10)
    results = lamina.Session(model.SerializeToString()).run(feeds)
    np.testing.assert_array_equal(results["y"], np.array([0.5, 1, 2], dtype), strict=True)
    np.testing.assert_array_equal(results["z"], np.float32([7, 0.5, 1, 3]), strict=True)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("factors", [(2, 3), (1.5, 2.6)])
def test_upsample(make_model, mode, factors):
    scales = np.float32([1, 1, *factors])
    nodes = [make_node("Upsample", ["x"], ["y"], mode=mode, scales=scales.tolist())]
    compare(make_model(nodes, IMAGE, opset=7), IMAGE)
    nodes = [make_node("Upsample", ["x", "s"], ["y"], mode=mode)]
    compare(make_model(nodes, IMAGE, {"s": scales}, opset=9), IMAGE)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("factors", [(2, 1.5), (0.5, 0.5), (0.6, 0.75), (0.3, 0.9), (0.6, 1.7)])
def test_resize_of_opset_10(make_model, mode, factors, fed):
    scales = {"s": np.float32([1, 1, *factors])}
    feeds, constants = (IMAGE | scales, {}) if fed else (IMAGE, scales)
    nodes = [make_node("Resize", ["x", "s"], ["y"], mode=mode)]
    compare(make_model(nodes, feeds, constants, opset=10), feeds)


def test_resize_of_opset_11_with_empty_inputs(make_model):
    constants = {"empty": np.float32([]), "sizes": np.int64([1, 2, 9, 4])}
    nodes = [make_node("Resize", ["x", "empty", "empty", "sizes"], ["y"], mode="linear")]
    compare(make_model(nodes, IMAGE, constants, opset=11), IMAGE)


def batch_normalization(make_model, spatial, shape):
    constants = {name: positive(*shape) + index for index, name in enumerate("sbmv")}
    nodes = [make_node("BatchNormalization", ["x", *constants], ["y"], spatial=spatial)]
    return make_model(nodes, X, constants, opset=7)


@pytest.mark.parametrize(("spatial", "shape"), [(1, [6]), (0, [6, 1, 5])])
def test_batch_normalization(make_model, spatial, shape):
    compare(batch_normalization(make_model, spatial, shape), X)


def test_statistics_for_whole_channels_overrule_spatial(make_model):
    off, on = (
        lamina.Session(batch_normalization(make_model, spatial, [6]).SerializeToString()).run(X)
        for spatial in (0, 1)
    )
    np.testing.assert_array_equal(off["y"], on["y"])


def test_group_normalization_had_a_scale_for_each_group(make_model):
    scale, bias = np.float32([1, 2, 3]), np.float32([-1, 0, 5])
    nodes = [make_node("GroupNormalization", ["x", "s", "b"], ["y"], num_groups=3, epsilon=0.01)]
    model = make_model(nodes, X, {"s": scale, "b": bias}, opset=18)
    groups = X["x"].reshape(2, 3, -1).astype(np.float64)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.01)
    want = (normal * scale[:, None] + bias[:, None]).reshape(X["x"].shape)
    got = lamina.Session(model.SerializeToString()).run(X)["y"]
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def run_once(model, feeds):
    return lamina.Session(model.SerializeToString()).run(feeds)["y"]


@pytest.mark.parametrize(
    ("op", "function"),
    [("Add", np.add), ("Div", np.divide), ("Pow", np.power), ("Greater", np.greater)],
)
@pytest.mark.parametrize(
    ("shape", "form", "aligned"),
    [
        ((6,), {"axis": 1}, (6, 1, 1)),
        ((2, 6), {"axis": 0}, (2, 6, 1, 1)),
        ((6, 1), {"axis": -3}, (6, 1, 1)),
        ((), {"axis": 1}, ()),
        ((1, 5), {}, (1, 5)),
    ],
)
def test_broadcasting_from_an_axis(make_model, op, function, shape, form, aligned):
    operand = np.asarray(positive(30)[: int(np.prod(shape))].reshape(shape))
    nodes = [make_node(op, ["x", "b"], ["y"], broadcast=1, **form)]
    got = run_once(make_model(nodes, X, {"b": operand}, opset=6), X)
    want = function(X["x"], operand.reshape(aligned))
    np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


def test_a_network_of_opset_6_gives_what_its_successor_gives(make_model):
    constants = {name: positive(6) + index for index, name in enumerate("sbmv")}
    constants |= {"w": positive(30, 4), "c": positive(4)}

    def network(opset, slopes, testing, stretching):
        nodes = [
            make_node("BatchNormalization", ["x", *"sbmv"], ["n"], **testing),
            make_node("PRelu", ["n", "slopes"], ["p"]),
            make_node("Dropout", ["p"], ["d"], ratio=0.5, **testing),
            make_node("Flatten", ["d"], ["f"]),
            make_node("Gemm", ["f", "w", "c"], ["y"], **stretching),
        ]
        feeds = {"x": X["x"] - 3}
        return run_once(
            make_model(nodes, feeds, constants | {"slopes": slopes}, opset=opset), feeds
        )

    old = network(6, positive(6), {"is_test": 1}, {"broadcast": 1})
    np.testing.assert_allclose(old, network(7, positive(6).reshape(6, 1, 1), {}, {}), rtol=1e-5)


def test_reshape_and_concat_of_opset_3(make_model):
    nodes = [make_node("Reshape", ["x"], ["r"], shape=[0, -1]), make_node("Concat", "rr", ["y"])]
    want = np.tile(X["x"].reshape(2, -1), 2)
    np.testing.assert_array_equal(run_once(make_model(nodes, X, opset=3), X), want, strict=True)


def test_scan_had_a_batch_axis(make_model):
    def value(name):
        return make_tensor_value_info(name, TensorProto.FLOAT, [3])

    steps = [make_node("Sum", ["s", "x1", "shift"], ["next"]), make_node("Neg", ["next"], ["y1"])]
    body = make_graph(steps, "body", [value("s"), value("x1")], [value("next"), value("y1")])
    scan = make_node(
        "Scan", ["", "s0", "x"], ["last", "y"], body=body, num_scan_inputs=1, directions=[1]
    )
    feeds = {"s0": positive(2, 3), "x": positive(2, 4, 3), "shift": positive(3)}
    compare(make_model([scan], feeds, outputs=["last", "y"], opset=8), feeds)


@pytest.mark.parametrize(("opset", "row"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_had_no_negative_indices(make_model, opset, row):
    feeds = {"x": np.int64([1, -1])}
    constants = {"depth": np.int64([3]), "values": np.float32([0, 1])}
    model = make_model(
        [make_node("OneHot", ["x", *constants], ["y"])], feeds, constants, opset=opset
    )
    assert run_once(model, feeds).tolist() == [[0, 1, 0], row]


def test_image_scaler(make_model):
    nodes = [make_node("ImageScaler", ["x"], ["y"], scale=0.5, bias=[1.0, -2.0])]
    compare(make_model(nodes, IMAGE, opset=7), IMAGE)


def test_a_bound_takes_the_type_of_a_value_that_a_body_captures(make_model):
    outputs = [make_empty_tensor_value_info(name) for name in ("go", "clipped")]
    inputs = [make_empty_tensor_value_info(name) for name in ("trip", "go")]
    body = make_graph([make_node("Clip", ["x"], ["clipped"], max=2.0)], "body", inputs, outputs)
    feeds = {"x": np.float64([1, 3])}
    nodes = [make_node("Loop", ["trips", ""], ["y"], body=body)]
    got = run_once(make_model(nodes, feeds, {"trips": np.array(2)}, opset=10), feeds)
    np.testing.assert_array_equal(got, np.float64([[1, 2], [1, 2]]), strict=True)
