"""Graphs of a few nodes on which optimisers go wrong. Each answer is worked out by hand."""

import math

import numpy as np
import pytest

from ops.graphs import BACKENDS, Call, assert_same, counting, floats, load_text, ones

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def run(text, x, backend):
    return list(load_text(text, backend=backend).run({"x": x}).values())


def test_an_addend_of_one_axis_is_no_bias_though_it_has_a_value_for_each_channel(backend):
    text = """
        g (float[1, 1, 1, 2] x) => (y)
        <float[2, 1, 1, 1] w = {1, -1}, float[2] addend = {100, 200}> {
            c = Conv (x, w)
            y = Add (c, addend)
        }"""
    want = floats([101, 202, 99, 198], 1, 2, 1, 2)
    assert_same(run(text, counting(1, 1, 1, 2), backend), [want])


def test_an_output_in_the_middle_of_a_chain_keeps_its_own_values(backend):
    text = """
        g (float[1, 1, 1, 3] x) => (normalised, y)
        <float[1, 1, 1, 1] w = {2}, float[1] scale = {3}, float[1] bias = {1},
         float[1] mean = {5}, float[1] variance = {4}> {
            c = Conv (x, w)
            normalised = BatchNormalization <epsilon = 0.0> (c, scale, bias, mean, variance)
            y = Relu (normalised)
        }"""
    want = floats([-3.5, -0.5, 2.5], 1, 1, 1, 3)
    assert_same(run(text, counting(1, 1, 1, 3), backend), [want, want.clip(0)])


def test_a_residual_that_is_read_again_is_not_overwritten(backend):
    text = """
        g (float[1, 1, 1, 2] x) => (y)
        <float[1, 1, 1, 1] u = {4}, float[1, 1, 1, 1] v = {-1}> {
            residual = Conv (x, u)
            branch = Conv (x, v)
            sum = Add (residual, branch)
            rectified = Relu (sum)
            y = Sub (rectified, residual)
        }"""
    assert_same(run(text, floats([-2, 5], 1, 1, 1, 2), backend), [floats([8, -5], 1, 1, 1, 2)])


@pytest.mark.parametrize(
    ("op", "want"),
    [("AveragePool", [-0.25, -0.75, -1, -2.5]), ("MaxPool", [0, 0, 0, -1])],
)
def test_the_zeros_of_a_pad_are_values_to_a_pool(op, want, backend):
    text = f"""
        g (float[1, 1, 2, 2] x) => (y) <int64[8] pads = {{0, 0, 1, 1, 0, 0, 0, 0}}> {{
            padded = Pad (x, pads)
            y = {op} <kernel_shape = [2, 2]> (padded)
        }}"""
    assert_same(run(text, -counting(1, 1, 2, 2), backend), [floats(want, 1, 1, 2, 2)])


def test_unpooling_puts_maxima_back_into_an_odd_size(backend):
    text = """
        g (float[1, 2, 3, 3] x) => (y) {
            maxima, places = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            shape = Shape (x)
            y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (maxima, places, shape)
        }"""
    x = counting(1, 2, 3, 3)
    assert_same(run(text, x, backend), [x * np.isin(x, [5, 14])])


def test_a_detector_may_find_nothing_and_then_something(backend):
    text = """
        g (float[3, 2] x) => (y) <float limit = {4.5}, int64[1] last = {1}> {
            best = ReduceMax <keepdims = 0> (x, last)
            good = Greater (best, limit)
            found = Compress <axis = 0> (x, good)
            y = ReduceMin <keepdims = 0> (found, last)
        }"""
    session = load_text(text, backend=backend)
    for factor, want in [(0, []), (2, [6, 10]), (1, [5]), (0, [])]:
        assert session.run({"x": factor * counting(3, 2)})["y"].tolist() == want


def test_a_deformed_sample_fades_over_one_cell_beyond_the_border(backend):
    offsets = floats([[0, 0, 0, 0.5], [-0.75, -2, 1.5, 0.5]], 1, 2, 1, 4)
    got = Call("DeformConv", 8 * counting(1, 1, 1, 4), ones(1, 1, 1, 1), offsets).run(backend)
    assert_same(got, [floats([2, 0, 16, 8], 1, 1, 1, 4)])


def lstm_step(x, hidden, cell):
    """One unit whose weights are all a half."""
    z = (x + hidden) / 2
    gate = 1 / (1 + math.exp(-z))
    cell = gate * (cell + math.tanh(z))
    return gate * math.tanh(cell), cell


HALVES = ones(1, 4, 1) / 2


def test_a_batch_first_lstm_keeps_its_sequences_apart(backend):
    x = floats([[2, -1, 3], [0, 4, 1]])
    want = []
    for sequence in x:
        state = 0, 0
        for value in sequence:
            state = lstm_step(value, *state)
            want.append(state[0])
    got = Call("LSTM", x[..., None], HALVES, HALVES, hidden_size=1, layout=1).run(backend)
    assert_same(got, [floats(want, 2, 3, 1, 1)])


def test_an_lstm_starts_from_the_state_that_each_run_feeds(backend):
    text = """
        g (float[1, 1, 1] x, float[1, 1, 1] h, float[1, 1, 1] c) => (next_h, next_c)
        <float[1, 4, 1] w = {0.5, 0.5, 0.5, 0.5}> {
            "", next_h, next_c = LSTM <hidden_size = 1> (x, w, w, "", "", h, c)
        }"""
    session = load_text(text, backend=backend)
    for values in [(1, 2, -3), (1, -0.5, 0.25)]:
        feeds = {name: floats(value, 1, 1, 1) for name, value in zip("xhc", values, strict=True)}
        want = [floats(value, 1, 1, 1) for value in lstm_step(*values)]
        assert_same(session.run(feeds).values(), want)
