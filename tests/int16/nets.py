"""Small float models for the int16 backend, and the ways in which its tests look at them."""

import numpy as np
from onnx import helper

import lamina
from python.tiny_models import build, value


class Net:
    """Each method that makes a value gives its name. All numbers are seeded."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.shapes, self.outputs, self.state = [], {}, {}, [], {}

    def input(self, *shape, name=None):
        name = name or f"in{len(self.shapes)}"
        self.shapes[name] = shape
        return name

    def constant(self, array):
        array = np.asarray(array)
        name = f"constant{len(self.weights)}"
        self.weights[name] = array if array.dtype.kind == "i" else array.astype(np.float32)
        return name

    def random(self, *shape, reach=1):
        return self.constant(self.rng.uniform(-reach, reach, shape))

    def op(self, kind, *inputs, count=1, **attributes):
        """An input that is no name becomes a constant."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        outputs = [f"{kind.lower()}{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs[0] if count == 1 else outputs

    def fc(self, x, inputs, outputs):
        weight = self.random(inputs, outputs, reach=(3 / inputs) ** 0.5)
        return self.op("Gemm", x, weight, self.random(outputs, reach=0.2))

    def conv(self, x, inputs, outputs, *kernel, group=1, **attributes):
        reach = (3 * group / inputs / np.prod(kernel)) ** 0.5
        weight = self.random(outputs, inputs // group, *kernel, reach=reach)
        return self.op(
            "Conv", x, weight, self.random(outputs, reach=0.2), group=group, **attributes
        )

    def leaky(self, x):
        below = self.op("Mul", self.op("Relu", self.op("Neg", x)), 0.1)
        return self.op("Sub", self.op("Relu", x), below)

    def cell(self, kind, x, inputs, hidden, *states, directions=1, **attributes):
        """Gives all its outputs."""
        rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * hidden
        weights = [
            self.random(directions, rows, inputs, reach=inputs**-0.5),
            self.random(directions, rows, hidden, reach=hidden**-0.5),
            self.random(directions, 2 * rows, reach=0.3),
        ]
        count = 3 if kind == "LSTM" else 2
        return self.op(
            kind, x, *weights, "", *states, count=count, hidden_size=hidden, **attributes
        )

    def write(self, source, state):
        self.state[self.op("Identity", source)] = state

    def output(self, *names):
        self.outputs += names
        return self

    def file(self):
        inputs = [value(name, shape) for name, shape in self.shapes.items()]
        outputs = [value(name) for name in [*self.outputs, *self.state]]
        return build(self.nodes, inputs, outputs, self.weights, opset=20)

    def frames(self, count, batch=1, **lengths):
        """Uniform in [-1, 1]. `lengths` replaces the last axis of some inputs."""

        def draw(name, shape):
            sizes = [batch if size == "batch" else size for size in shape]
            sizes[-1] = lengths.get(name, sizes[-1])
            return self.rng.uniform(-1, 1, sizes).astype(np.float32)

        fed = {name: s for name, s in self.shapes.items() if name not in self.state.values()}
        return [{name: draw(name, shape) for name, shape in fed.items()} for _ in range(count)]

    def first_feeds(self):
        """With the state, as explain takes them."""
        return self.frames(1)[0] | self.in_float().stream().state

    def in_float(self, **options):
        return lamina.Session(self.file(), backend="reference", state=self.state, **options)

    def in_integers(self, scales=None, **options):
        """Without scales, each input has 2048."""
        scales = scales or dict.fromkeys(self.frames(1)[0], 2048)
        options = {"state": self.state, "fallback": False, **options}
        return lamina.Session(self.file(), backend="int16", scales=scales, **options)

    def calibrated(self, frames, **options):
        return lamina.calibrate(self.file(), [frames], state=self.state, **options)


def results(session, frames):
    """Each output of a new stream, with its frames stacked."""
    stream = session.stream()
    outputs = [stream.run(frame) for frame in frames]
    return {name: np.stack([frame[name] for frame in outputs]) for name in outputs[0]}


def decibels(got, want):
    noise = np.linalg.norm(got.astype(np.float64) - want)
    return 20 * np.log10(np.linalg.norm(want) / noise) if noise else np.inf


def least_decibels(net, frames, **options):
    """Of all outputs, when the net is calibrated on these frames."""
    got = results(net.in_integers(net.calibrated(frames), **options), frames)
    want = results(net.in_float(), frames)
    assert [array.shape for array in got.values()] == [array.shape for array in want.values()]
    return min(decibels(got[name], want[name]) for name in want)


def conv_lstm():
    """Takes frames of 32 samples of "audio", after a context of 4."""
    net = Net()
    x = net.input("batch", 3, 36, name="audio")
    hidden, cell = net.input(1, "batch", 24, name="h"), net.input(1, "batch", 24, name="c")
    x = net.op("Relu", net.conv(x, 3, 20, 5, strides=[2]))
    x = net.op(
        "MaxPool", net.leaky(net.conv(x, 20, 10, 3, pads=[1, 1])), kernel_shape=[4], strides=[4]
    )
    y, new_hidden, new_cell = net.cell(
        "LSTM", net.op("Transpose", x, perm=[2, 0, 1]), 10, 24, hidden, cell
    )
    net.write(new_hidden, hidden)
    net.write(new_cell, cell)
    last = net.op("Squeeze", net.op("Gather", y, 3), [0])
    return net.output(net.op("Sigmoid", net.fc(last, 24, 2)), net.fc(last, 24, 5))


def keyword_spotter(channels=24):
    """A depthwise-separable network, from features to logits."""
    net = Net()
    x = net.conv(
        net.input(1, 1, 49, 10, name="features"),
        1,
        channels,
        10,
        4,
        strides=[2, 2],
        pads=[4, 1, 5, 1],
    )

    def normalized(x):
        positive = [net.rng.uniform(0.5, 1.5, channels) for _ in range(2)]
        shifts = [net.random(channels, reach=0.2) for _ in range(2)]
        return net.op("Relu", net.op("BatchNormalization", x, positive[0], *shifts, positive[1]))

    x = normalized(x)
    for _ in range(3):
        x = normalized(net.conv(x, channels, channels, 3, 3, group=channels, pads=[1] * 4))
        x = normalized(net.conv(x, channels, channels, 1, 1))
    return net.output(net.fc(net.op("Flatten", net.op("GlobalAveragePool", x)), channels, 12))
