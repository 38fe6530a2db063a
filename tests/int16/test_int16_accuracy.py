"""Calibrated nets against the float model, and the kernels against their definitions."""

import os

import numpy as np
import pytest

from int16.nets import conv_lstm, keyword_spotter, least_decibels, results
from int16.operator_nets import NETS
from int16.random_nets import random_net

GRAPHS = int(os.environ.get("LAMINA_TEST_GRAPHS", "150"))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", NETS)
def test_each_operator_holds_50_decibels(name, fuse):
    net = NETS[name]()
    assert least_decibels(net, net.frames(6), fuse=fuse) >= 50


@pytest.mark.parametrize("make", [conv_lstm, keyword_spotter])
def test_a_network_holds_50_decibels(make):
    net = make()
    assert least_decibels(net, net.frames(8)) >= 50


def test_random_graphs_hold_40_decibels():
    figures = {}
    for seed in range(GRAPHS):
        net = random_net(seed)
        frames = net.frames(8)
        # A few take a value from itself, which leaves no signal.
        if all(y.any() for y in results(net.in_float(), frames).values()):
            figures[seed] = least_decibels(net, frames)
    assert len(figures) > 0.99 * GRAPHS
    assert {seed: figure for seed, figure in figures.items() if not figure >= 40} == {}


@pytest.mark.filterwarnings("ignore:.*saturated")
def test_the_kernels_give_the_bits_of_the_plain_loops(monkeypatch):
    for net in [*(make() for make in NETS.values()), *map(random_net, range(GRAPHS // 3))]:
        frames = net.frames(3)
        scales = net.calibrated(frames)
        frames += [{name: 50 * x for name, x in frame.items()} for frame in frames]
        with monkeypatch.context() as patch:
            patch.setenv("LAMINA_INT16_KERNELS", "reference")
            want = results(net.in_integers(scales), frames)
        for name, got in results(net.in_integers(scales), frames).items():
            np.testing.assert_array_equal(got, want[name])
