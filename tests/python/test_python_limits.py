"""Past a limit comes a refusal. Each case runs in a child, under caps on memory and time."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
from onnx import helper

import lamina
from python import tiny_models

CHILD = """
import sys
import lamina
try:
    lamina.Session(sys.stdin.buffer.read(), threads=1, limits=eval(sys.argv[1])).run({"x": [1]})
except lamina.Error as error:
    print(type(error).__name__, error)
"""


def parsed(text):
    header = '<ir_version: 10, opset_import: ["" : 21]> g (float[1] x) => (float[?] y) '
    return onnx.parser.parse_model(header + text).SerializeToString()


def wide(size):
    return parsed(f"<int64[1] size = {{{size}}}> {{ y = Expand(x, size) }}")


def loop(most="", go="yes", body=""):
    return parsed(f"""<bool yes = {{1}}, int64 most = {{{most or 0}}}> {{
        y = Loop({"most" if most else '""'}, {go or '""'}, x)
            <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] {"t" if body else "s"})
            {{ {body} }}>
    }}""")


def nested(depth):
    """Functions, since protobuf itself would refuse graphs that are nested so deep."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]

    def call(level):
        kind = {"op_type": f"f{level}", "domain": "own"} if level < depth else {"op_type": "Neg"}
        return [helper.make_node(inputs=["x"], outputs=["y"], **kind)]

    functions = [
        helper.make_function("own", f"f{level}", ["x"], ["y"], call(level + 1), opsets)
        for level in range(depth)
    ]
    graph = helper.make_graph(call(0), "g", [tiny_models.value("x", [1])], [tiny_models.value("y")])
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


def empty_nodes(count):
    """The graph's length as a varint of four bytes, and two bytes for each node."""
    size = 2 * count
    length = bytes(size >> shift & 0x7F | (0x80 if shift < 21 else 0) for shift in (0, 7, 14, 21))
    return b"\x08\x08\x3a" + length + b"\x0a\x00" * count


def under_caps(model, limits):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    command = [sys.executable, "-c", CHILD, repr(limits)]
    done = subprocess.run(
        command,
        input=model,
        capture_output=True,
        preexec_fn=cap,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


INNER = """t = Loop(most, yes, s)
    <body = a (int64 j, bool d, float[1] u) => (bool d, float[1] u) {}>"""
HELD = """<int64[1] n = {1000000}, int64 z = {0}> {
    a = Expand(x, n)
    b = CumSum(a, z)
    c = CumSum(b, z)
    y = Sum(a, b, c)
}"""
CASES = {
    "a tensor": (lambda: wide(1 << 36), {}, "DeviceError", "tensor_bytes"),
    "a constant": (
        lambda: parsed("<int64[1] n = {99000000000}> { z = ConstantOfShape(n) y = Add(x, z) }"),
        {},
        "DeviceError",
        "tensor_bytes",
    ),
    "an empty tensor": (
        lambda: parsed("<float[0, 99000000000] none = {}> { y = Unique<axis = 1>(none) }"),
        {},
        "DeviceError",
        "tensor_bytes",
    ),
    "elements": (lambda: wide(1 << 62), {}, "Invalid", "2^40 elements"),
    "the machine's memory": (
        lambda: wide(1 << 40),
        {"tensor_bytes": 1 << 60},
        "DeviceError",
        "memory_bytes",
    ),
    "memory in all": (
        lambda: parsed(HELD),
        {"memory_bytes": 9_000_000},
        "DeviceError",
        "memory_bytes is 9000000",
    ),
    "rank": (
        lambda: parsed(f"<int64[33] n = {{{'1,' * 32}1}}> {{ y = Reshape(x, n) }}"),
        {},
        "Invalid",
        "33 axes; the limit is 32",
    ),
    "nodes": (lambda: empty_nodes(50_000_000), {}, "Unsupported", "nodes allows, which is 1000000"),
    "inlined nodes": (lambda: nested(9), {"nodes": 8}, "Unsupported", "nodes allows, which is 8"),
    "nesting": (lambda: nested(5000), {}, "Unsupported", "more than 64 deep"),
    "a count of trips": (lambda: loop(1 << 60, go=""), {}, "Unsupported", "loop_trips"),
    "an endless loop": (loop, {}, "Unsupported", "loop_trips allows, which is 4000000"),
    "loops within loops": (
        lambda: loop(900, body=INNER),
        {"loop_trips": 1000},
        "Unsupported",
        "loop_trips",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit_comes_a_refusal(case):
    make, limits, kind, words = CASES[case]
    message = under_caps(make(), limits)
    assert message.startswith(kind)
    assert words in message


@pytest.mark.parametrize(
    ("model", "limits"),
    [(wide(100), {"tensor_bytes": 400}), (loop(7), {"loop_trips": 7}), (nested(7), {"nodes": 8})],
    ids=["tensor_bytes", "loop_trips", "nodes"],
)
def test_a_limit_itself_is_allowed(model, limits):
    assert abs(lamina.Session(model, limits=limits).run({"x": [1]})["y"][0]) == 1


def test_memory_counts_only_while_it_is_held():
    session = lamina.Session(wide(1 << 20), limits={"memory_bytes": 14 << 20})
    for _ in range(20):
        session.run({"x": [1]})
    held = []
    with pytest.raises(lamina.DeviceError, match="memory_bytes"):
        held.extend(session.run({"x": [1]}) for _ in range(4))
    held.clear()
    assert session.run({"x": [1]})["y"].sum() == 1 << 20


@pytest.mark.parametrize("limits", [{"node": 1}, {"nodes": 0}, {"nodes": 1.5}, 7])
def test_a_bad_limit_is_refused(limits):
    with pytest.raises(lamina.InvalidInput, match="limits"):
        lamina.Session(wide(1), limits=limits)


def test_a_reference_kernel_asks_for_room():
    model = parsed("<int64[1] n = {1000000}, int64 z = {0}> {a = Expand(x, n) y = CumSum(a, z) }")
    session = lamina.Session(model, backend="reference", limits={"memory_bytes": 1e7})
    with pytest.raises(lamina.DeviceError, match="memory_bytes"):
        session.run({"x": [0]})


def test_a_timeout_ends_a_recurrent_layer_on_one_thread():
    weights = {"w": np.zeros((1, 4096, 1), "f"), "r": np.zeros((1, 4096, 1024), "f")}
    cell = helper.make_node("LSTM", ["x", "w", "r"], ["", "y"], hidden_size=1024)
    model = tiny_models.build([cell], [tiny_models.value("x")], [tiny_models.value("y")], weights)
    runner = lamina.Session(model, threads=1).prepare({"x": (1500, 1, 1)})
    with pytest.raises(lamina.Cancelled):
        runner.run({"x": np.ones((1500, 1, 1), "f")}, timeout=0.02)


def one_long_step():
    """A million million multiplications."""
    values = [tiny_models.value(name, [1, 1, name]) for name in "xwy"]
    model = tiny_models.build([helper.make_node("Conv", ["x", "w"], ["y"])], values[:2], values[2:])
    return model, {"x": np.ones((1, 1, 1 << 21), "f"), "w": np.ones((1, 1, 1 << 20), "f")}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_timeout_ends_one_long_step(backend):
    model, feeds = one_long_step()
    session = lamina.Session(model, backend=backend)
    with pytest.raises(lamina.Cancelled, match="timeout"):
        session.run(feeds, timeout=0.05)
    assert session.run({"x": [[[1, 2]]], "w": [[[3, 4]]]})["y"] == 11


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "NonMaxSuppression"])
def test_a_timeout_ends_a_kernel_whose_work_outgrows_its_tensors(operator):
    """The pools have one line of outputs, so they must stop within it."""
    if operator == "NonMaxSuppression":
        boxes = np.arange(4e5, dtype="f").reshape(1, -1, 4)
        feeds = {"x": boxes, "scores": np.ones((1, 1, 100_000), "f")}
        node = helper.make_node(operator, [*feeds, "most"], ["y"])
    else:
        feeds = {"x": np.ones((1, 1, 1000, 2000), "f")}
        node = helper.make_node(operator, ["x"], ["y"], kernel_shape=[1000, 1000])
    inputs = [tiny_models.value(name, feed.shape) for name, feed in feeds.items()]
    output = helper.make_empty_tensor_value_info("y")
    model = tiny_models.build([node], inputs, [output], {"most": np.int64([100_000])})
    with pytest.raises(lamina.Cancelled, match="timeout"):
        lamina.Session(model, threads=1).run(feeds, timeout=0.02)


@pytest.mark.parametrize("call", ["run", "verify", "profile", "stream", "load"])
def test_ctrl_c_ends_a_long_call(call):
    model, feeds = one_long_step()
    session = lamina.Session(model, backend="reference")
    calls = {
        "stream": session.stream().run,
        "load": lambda constants: lamina.Session(model, constants=constants),
    }
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            (calls.get(call) or getattr(session, call))(feeds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
    assert caught.value.__context__ is None
    assert session.run({"x": [[[1, 2]]], "w": [[[3, 4]]]})["y"] == 11
