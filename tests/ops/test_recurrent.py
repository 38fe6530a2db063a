"""RNN, GRU and LSTM against ONNX Runtime, and by hand where that refuses or is silent."""

import math

import numpy as np
import pytest

import lamina
from ops.graphs import BACKENDS, Call, assert_same, floats, ones

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With the number of alphas and betas that each takes.
ACTIVATIONS = {
    "Sigmoid": (0, 0),
    "Tanh": (0, 0),
    "Relu": (0, 0),
    "Affine": (1, 1),
    "LeakyRelu": (1, 0),
    "ThresholdedRelu": (1, 0),
    "ScaledTanh": (1, 1),
    "HardSigmoid": (1, 1),
    "Elu": (1, 0),
    "Softsign": (0, 0),
    "Softplus": (0, 0),
}


def draw(op, rng):
    """The inputs and attributes of a node, each optional one present half of the time."""

    def normal(*shape):
        return rng.normal(0, 0.4, shape).astype(np.float32)

    def maybe(value):
        return value if rng.integers(2) else None

    steps, batch, size, hidden = (int(n) for n in rng.integers(1, [6, 5, 12, 20]))
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    directions = 2 if direction == "bidirectional" else 1
    rows = GATES[op] * hidden
    inputs = [
        normal(steps, batch, size),
        normal(directions, rows, size),
        normal(directions, rows, hidden),
        maybe(normal(directions, 2 * rows)),
        maybe(rng.integers(0, steps + 1, batch).astype(np.int32)),
        maybe(normal(directions, batch, hidden)),
    ]
    attributes = {"hidden_size": hidden, "direction": direction, "clip": maybe(0.7)}
    if op == "GRU":
        attributes["linear_before_reset"] = maybe(1)
    if op == "LSTM":
        inputs += [maybe(normal(directions, batch, hidden)), maybe(normal(directions, 3 * hidden))]
        attributes["input_forget"] = maybe(1)
    if rng.integers(2):
        # ONNX Runtime's RNN finds a parameter by its function's place, which is the same thing only
        # if all of them take both.
        choices = [n for n, count in ACTIVATIONS.items() if op != "RNN" or count == (1, 1)]
        names = [str(name) for name in rng.choice(choices, FUNCTIONS[op] * directions)]
        attributes["activations"] = names
        for index, key in enumerate(["activation_alpha", "activation_beta"]):
            count = sum(ACTIVATIONS[name][index] for name in names)
            attributes[key] = rng.uniform(0.1, 0.6, count).tolist() or None
    return inputs, {key: value for key, value in attributes.items() if value is not None}


def call(op, inputs, **attributes):
    return Call(op, *inputs, outputs=3 if op == "LSTM" else 2, **attributes)


@pytest.mark.parametrize("op", GATES)
def test_random_cells_match_onnxruntime(op):
    rng = np.random.default_rng(1)
    for _ in range(60):
        inputs, attributes = draw(op, rng)
        node = call(op, inputs, **attributes)
        want = node.run_onnxruntime()
        for backend in BACKENDS:
            assert_same(node.run(backend), want, 2e-4, 2e-5, note=f"{backend} {node}")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_the_same_transposed(op, backend):
    rng = np.random.default_rng(2)
    for _ in range(15):
        inputs, attributes = draw(op, rng)
        y, *states = call(op, inputs, **attributes).run("reference")
        swapped = [
            x.transpose(1, 0, 2).copy() if index in (0, 5, 6) and x is not None else x
            for index, x in enumerate(inputs)
        ]
        del attributes["hidden_size"]
        want = [y.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]
        assert_same(call(op, swapped, layout=1, **attributes).run(backend), want)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("op", GATES)
def test_each_output_can_be_asked_for_alone(op, backend):
    rng = np.random.default_rng(3)
    for _ in range(5):
        inputs, attributes = draw(op, rng)
        node = call(op, inputs, **attributes)
        for index, want in enumerate(node.run("reference")):
            name = f"y{index}"
            session = lamina.Session(
                node.model.SerializeToString(), backend=backend, outputs=[name]
            )
            assert_same([session.run(node.feeds)[name]], [want])


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_step_by_hand(backend):
    x, h, c = ones(1, 1, 1), floats([0.5], 1, 1, 1), floats([2], 1, 1, 1)
    w, r = floats([0.1, 0.2, 0.3, 0.4], 1, 4, 1), ones(1, 4, 1)
    cell = sigmoid(0.8 + 2 * 0.3) * 2 + sigmoid(0.6 + 2 * 0.1) * math.tanh(0.9)
    hidden = sigmoid(0.7 + cell * 0.2) * math.tanh(cell)
    got = call("LSTM", [x, w, r, None, None, h, c, w[:, :3, 0]]).run(backend)
    assert [y.item() for y in got] == pytest.approx([hidden, hidden, cell], 1e-5)

    gru = [x, w[:, :3], r[:, :3], floats([0, 0, 0, 0, 0, 1], 1, 6), None, h]
    update, reset = sigmoid(0.6), sigmoid(0.7)
    for linear, kept in enumerate([reset * 0.5 + 1, reset * 1.5]):
        hidden = (1 - update) * math.tanh(0.3 + kept) + update * 0.5
        got = call("GRU", gru, linear_before_reset=linear).run(backend)
        assert got[1].item() == pytest.approx(hidden, 1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("LeakyRelu", [-0.02, 0.5, 2]),
        ("ThresholdedRelu", [0, 0, 2]),
        ("HardSigmoid", [0.1, 0.6, 0.9]),
        ("Elu", [math.expm1(-2), 0.5, 2]),
        ("Affine", [-2, 0.5, 2]),
        ("relu", [0, 0.5, 2]),
    ],
)
def test_an_activation_has_the_defaults_of_its_operator(name, want, backend):
    inputs = [floats([-2, 0.5, 2], 1, 3, 1), ones(1, 1, 1), ones(1, 1, 1)]
    assert_same(call("RNN", inputs, activations=[name]).run(backend)[1:], [floats(want, 1, 3, 1)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_empty_data(backend):
    def run(steps, batch, size):
        inputs = [ones(steps, batch, size), ones(1, 2, size), ones(1, 2, 2)]
        return call("RNN", [*inputs, None, None, ones(1, batch, 2)]).run(backend)

    assert_same(run(0, 3, 4), [ones(0, 1, 3, 2), 0 * ones(1, 3, 2)])
    assert_same(run(5, 0, 4), [ones(5, 1, 0, 2), ones(1, 0, 2)])
    assert_same(run(1, 3, 0), [np.tanh(2 * ones(1, 1, 3, 2)), np.tanh(2 * ones(1, 3, 2))])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("optional", "attributes", "message"),
    [
        ([None, np.int32([3, 4])], {}, "the length 4, but the data has 3 steps"),
        ([None, np.int32([-1, 1])], {}, "the length -1"),
        ([None, np.int32([1])], {}, r"sequence lengths .* must have the shape \[2\]"),
        ([ones(1, 15)], {}, r"bias .* must have the shape \[1,30\]"),
        ([None, None, ones(1, 1, 5)], {}, r"initial state .* must have the shape \[1,2,5\]"),
        ([], {"hidden_size": 4}, "recurrent weight .* 4 hidden units"),
        ([], {"direction": "bidirectional"}, r"must have the shape \[2,15,5\]"),
        ([], {"activations": ["Tanh"]}, "names 1, but each direction needs 2"),
        ([], {"activations": ["Tanh", "Swirl"]}, '"Swirl", which is not an activation'),
        ([], {"clip": -1.0}, "must be above zero"),
    ],
)
def test_bad_nodes_are_refused(optional, attributes, message, backend):
    inputs = [ones(3, 2, 4), ones(1, 15, 4), ones(1, 15, 5), *optional]
    with pytest.raises((lamina.InvalidInput, lamina.InvalidModel), match=message):
        call("GRU", inputs, **attributes).run(backend)
