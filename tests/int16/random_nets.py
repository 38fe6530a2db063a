"""Seeded graphs of up to six layers."""

import numpy as np

from int16.nets import Net

ACTIVATIONS = ["Relu", "LeakyRelu", "Tanh", "Sigmoid", "Elu", "HardSwish", "Softplus", "Gelu"]


class Builder:
    """Its values are [1, channels, length] and then, once flattened, [1, width]."""

    def __init__(self, seed):
        self.net = Net(seed)
        self.rng = self.net.rng
        self.shape = (
            (1, self.size(), self.size(8, 24)) if self.rng.random() < 0.6 else (1, self.size())
        )
        self.x = self.net.input(*self.shape)
        self.earlier = [(self.x, self.shape)]

    def size(self, low=3, high=40):
        return int(self.rng.integers(low, high + 1))

    def other(self):
        """A value of the same shape."""
        names = [name for name, shape in self.earlier if shape == self.shape and name != self.x]
        return str(self.rng.choice(names)) if names else self.net.input(*self.shape)

    def affine(self):
        width, outputs = int(np.prod(self.shape)), self.size()
        return self.net.fc(self.net.op("Flatten", self.x), width, outputs), (1, outputs)

    def scale_shift(self):
        channels = (self.shape[1], *[1] * (len(self.shape) - 2))
        size = 10 ** self.rng.uniform(-2, 2)
        scaled = self.net.op("Mul", self.x, size * self.rng.uniform(0.3, 1, channels))
        return self.net.op("Add", scaled, self.net.random(*channels, reach=size / 4)), self.shape

    def activation(self):
        return self.net.op(str(self.rng.choice(ACTIVATIONS)), self.x), self.shape

    def arithmetic(self):
        kind = str(self.rng.choice(["Add", "Sub", "Mul"]))
        return self.net.op(
            kind, *map(str, self.rng.permutation([self.x, self.other()]))
        ), self.shape

    def concat(self):
        shape = (1, 2 * self.shape[1], *self.shape[2:])
        return self.net.op("Concat", self.other(), self.x, axis=1), shape

    def slice(self):
        start = self.size(0, self.shape[1] // 2)
        shape = (1, self.shape[1] - start, *self.shape[2:])
        return self.net.op("Slice", self.x, [start], [self.shape[1]], [1]), shape

    def state(self):
        state = self.net.input(*self.shape)
        total = self.net.op("Add", self.net.op("Mul", state, 0.5), self.x)
        self.net.write(total, state)
        return total, self.shape

    def conv(self):
        _, channels, length = self.shape
        kernel, stride, pad = self.size(1, min(5, length)), self.size(1, 2), self.size(0, 2)
        group = channels if self.rng.random() < 0.3 else 1
        outputs = channels if group > 1 else self.size()
        x = self.net.conv(
            self.x, channels, outputs, kernel, group=group, strides=[stride], pads=[pad, 0]
        )
        return x, (1, outputs, (length + pad - kernel) // stride + 1)

    def pool(self):
        _, channels, length = self.shape
        kernel = min(self.size(2, 3), length)
        kind = str(self.rng.choice(["MaxPool", "AveragePool"]))
        return self.net.op(kind, self.x, kernel_shape=[kernel]), (1, channels, length - kernel + 1)

    def cell(self):
        kind, hidden = str(self.rng.choice(["LSTM", "GRU"])), self.size()
        states = [self.net.input(1, 1, hidden) for _ in range(2 if kind == "LSTM" else 1)]
        y, *last = self.net.cell(
            kind, self.net.op("Unsqueeze", self.x, [0]), self.shape[1], hidden, *states
        )
        for source, state in zip(last, states, strict=True):
            self.net.write(source, state)
        return self.net.op("Reshape", y, [1, hidden]), (1, hidden)

    def add_layer(self):
        kinds = [self.affine, self.scale_shift, self.activation, self.activation, self.arithmetic]
        kinds += [self.arithmetic, self.concat, self.slice, self.state]
        kinds += [self.conv, self.conv, self.pool] if len(self.shape) == 3 else [self.cell]
        self.x, self.shape = kinds[self.rng.integers(len(kinds))]()
        self.earlier.append((self.x, self.shape))


def random_net(seed):
    builder = Builder(seed)
    for _ in range(builder.size(1, 6)):
        builder.add_layer()
    return builder.net.output(builder.x)
