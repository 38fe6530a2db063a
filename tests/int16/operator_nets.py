"""A net for each way in which an operator is lowered."""

import numpy as np

from int16.nets import Net

NETS = {}


def add(name, shape, build):
    def make():
        net = Net()
        made = build(net, net.input(*shape))
        return net.output(*([made] if isinstance(made, str) else made))

    NETS[name] = make


def add_node(name, shape, kind, *inputs, **attributes):
    add(name, shape, lambda net, x: net.op(kind, x, *inputs, **attributes))


UNARY = "Abs Celu Elu Erf Exp Gelu HardSigmoid HardSwish Mish Neg Selu Softplus Softsign"
for kind in UNARY.split():
    add(kind, (2, 9), lambda net, x, kind=kind: net.op(kind, net.op("Mul", x, 3.0)))
for kind in ("Log", "Sqrt", "Reciprocal"):
    add(kind, (2, 9), lambda n, x, kind=kind: n.op(kind, n.op("Add", n.op("Mul", x, x), 0.01)))
for kind in ("Max", "Min", "Sum", "Mean", "Mul", "Sub"):
    add(f"{kind} of two", (2, 3, 5), lambda n, x, kind=kind: n.op(kind, n.input(3, 1), x))
    add(f"{kind} of a constant", (3, 1), lambda n, x, kind=kind: n.op(kind, n.random(2, 3, 5), x))
add_node("PRelu", (2, 3, 5), "PRelu", [[0.1], [0.5], [-0.3]])
add_node("Div", (2, 3), "Div", [0.1, 2.0, -7.0])
add_node("Pow", (2, 9), "Pow", 3.0)
add_node("Cast", (2, 9), "Cast", to=1)
add_node("Expand", (3, 1), "Expand", [2, 3, 4])
add_node("Slice backwards", (4, 9), "Slice", [7], [0], [1], [-2])
add_node("BatchNormalization", (2, 2, 5), "BatchNormalization", *[[0.5, 2.0]] * 4)
add("scalar", (1, 4), lambda n, x: n.op("Tanh", n.op("Add", n.op("ReduceSum", x, keepdims=0), 0.5)))
add(
    "power spectrum",
    (1, 2, 9),
    lambda n, x: n.op(
        "Sqrt",
        n.op(
            "Add",
            *(n.op("Pow", part, 2.0) for part in n.op("Split", x, count=2, axis=1, num_outputs=2)),
        ),
    ),
)
add(
    "Concat of a constant",
    (2, 3),
    lambda n, x: n.op("Concat", x, n.random(2, 2, reach=40), x, axis=-1),
)
add("Reshape that copies", (2, 3, 8), lambda n, x: n.op("Reshape", n.conv(x, 3, 4, 3), [8, 6]))

add("MatMul in batches", (2, 3, 7), lambda n, x: n.op("MatMul", x, n.random(1, 7, 40)))
add("MatMul from the left", (2, 7, 3), lambda n, x: n.op("MatMul", n.random(5, 7), x))
add("MatMul of vectors", (7,), lambda n, x: n.op("MatMul", x, n.random(7)))
add(
    "Gemm",
    (7, 3),
    lambda n, x: n.op(
        "Gemm", x, n.random(5, 7), n.input(3, 1), transA=1, transB=1, alpha=0.5, beta=-2.0
    ),
)

add("Conv1D", (2, 3, 20), lambda n, x: n.conv(x, 3, 35, 4, strides=[3], dilations=[2], pads=[5, 1]))
add(
    "Conv2D",
    (2, 3, 7, 9),
    lambda n, x: n.conv(x, 3, 5, 3, 2, strides=[2, 1], auto_pad="SAME_LOWER"),
)
add("Conv3D", (1, 2, 4, 5, 3), lambda n, x: n.conv(x, 2, 3, 2, 3, 2, pads=[1] * 6))
add("grouped", (1, 6, 9), lambda n, x: n.conv(x, 6, 9, 3, group=3))
add("multiplier", (1, 3, 9), lambda n, x: n.conv(x, 3, 6, 3, group=3))
add(
    "depthwise",
    (2, 37, 6, 5),
    lambda n, x: n.conv(x, 37, 37, 3, 3, group=37, strides=[2, 1], pads=[1] * 4),
)
add("Pad and Conv", (1, 3, 9), lambda n, x: n.conv(n.op("Pad", x, [0, 0, 2, 0, 0, 0]), 3, 4, 3))
for mode in ("constant", "reflect", "edge", "wrap"):
    add_node(f"Pad {mode}", (2, 4, 5), "Pad", [0, -1, 3, 1, 2, 4], 0.25, mode=mode)

WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
add_node("MaxPool", (2, 3, 8, 7), "MaxPool", **WINDOW)
add(
    "Conv and MaxPool",
    (2, 3, 8, 7),
    lambda n, x: n.op("MaxPool", n.conv(x, 3, 4, 3, 3, pads=[1] * 4), **WINDOW),
)
for counts in (0, 1):
    add_node(
        f"AveragePool {counts}", (2, 3, 8, 7), "AveragePool", count_include_pad=counts, **WINDOW
    )
for kind in ("GlobalAveragePool", "GlobalMaxPool"):
    add_node(kind, (2, 3, 8, 7), kind)
for kind in ("ReduceMean", "ReduceSum", "ReduceMax"):
    add_node(kind, (2, 3, 4, 5), kind, [0, 2])


def add_cell(name, kind, directions=1, states=0, peepholes=False, **attributes):
    def build(net, x):
        first = attributes.get("layout", 0) == 1
        shape = (5, directions, 6) if first else (directions, 2, 6)
        given = [net.input(*shape) for _ in range(states)]
        given += [net.random(directions, 18)] if peepholes else []
        return net.cell(kind, x, 4, 6, *given, directions=directions, **attributes)

    add(name, (5, 2, 4), build)


for kind in ("RNN", "GRU", "LSTM"):
    add_cell(kind, kind)
    add_cell(f"{kind} both ways", kind, 2, 1, direction="bidirectional", layout=1, clip=0.8)
add_cell("GRU linear first", "GRU", states=1, linear_before_reset=1, direction="reverse")
add_cell("LSTM with peepholes", "LSTM", states=2, peepholes=True, input_forget=1)
add_cell("LSTM activations", "LSTM", activations=["HardSigmoid", "Softsign", "ScaledTanh"])


def delay_line():
    """Its state moves within itself."""
    net = Net()
    x, past = net.input(1, 2, 3), net.input(1, 2, 5)
    both = net.op("Concat", past, x, axis=2)
    net.write(net.op("Slice", both, [3], [8], [2]), past)
    return net.output(net.conv(both, 2, 4, 6))


def swapping_states():
    net = Net()
    x, a, b = (net.input(2, 3) for _ in range(3))
    net.write(net.op("Tanh", net.op("Add", b, x)), a)
    net.write(net.op("Slice", a, [-1], [np.iinfo(np.int64).min], [1], [-1]), b)
    return net.output(net.op("Sub", a, b))


NETS |= {"delay line": delay_line, "swapping states": swapping_states}
