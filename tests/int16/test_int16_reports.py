"""Saturation, noise and fallback are never silent."""

import numpy as np
import pytest

import lamina
from int16.nets import Net, conv_lstm, keyword_spotter


@pytest.fixture
def loud():
    """At the default scale, 3 of its 4 results saturate."""
    net = Net()
    net.output(net.op("Relu", net.op("Mul", net.input(1, 4, name="x"), [10.0, 20.0, 30.0, 40.0])))
    return net.in_integers()


ONES = {"x": np.ones((1, 4), np.float32)}


def test_saturation_is_warned_of_at_once_and_then_ever_more_rarely(loud):
    with pytest.warns(RuntimeWarning) as caught:
        for _ in range(120):
            loud.run(ONES)
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == 3
    assert messages[0].startswith('the diagonal step that gives "relu1_0" saturated 3 values')
    assert "in 100 runs" in messages[2]


@pytest.mark.parametrize("value", [17, -17, np.inf, np.nan])
def test_an_input_beyond_its_scale_is_named(value):
    net = Net()
    session = net.output(net.op("Mul", net.input(2, name="x"), 0.5)).in_integers()
    with pytest.warns(RuntimeWarning, match='"x", at the scale 2048, saturated 1 value'):
        session.run({"x": np.float32([1, value])})


@pytest.mark.filterwarnings("ignore:.*saturated")
def test_profile_counts_the_saturations_of_a_run(loud):
    for feeds, count in [(ONES, 3), ({"x": ONES["x"] / 4}, 0)]:
        (step,) = loud.profile(feeds, runs=3)["steps"]
        assert step["saturations"] == count
        assert step["ms"] >= 0


@pytest.mark.filterwarnings("ignore:.*saturated")
def test_verify_blames_the_step_that_saturates(loud):
    report = loud.verify(ONES)
    assert (report["ok"], report["first_failure"]) == (False, 0)
    assert report["steps"][0]["snr_db"] < 10


@pytest.mark.parametrize("make", [conv_lstm, keyword_spotter])
def test_verify_gives_the_signal_to_noise_ratio_of_each_step(make):
    net = make()
    report = net.in_integers(net.calibrated(net.frames(8))).verify(net.first_feeds())
    assert report["ok"]
    assert 50 < min(step["snr_db"] for step in report["steps"]) < 100
    so_far = [step["accumulated_snr_db"] for step in report["steps"] if "LSTM" not in step["ops"]]
    assert min(figure for figure in so_far if figure is not None) > 50
    assert all(50 < output["accumulated_snr_db"] < 100 for output in report["outputs"])


@pytest.mark.filterwarnings("ignore:.*saturated")
def test_verify_finds_the_gate_at_fault_inside_a_cell():
    net = conv_lstm()
    scales = net.calibrated(net.frames(8))
    (gate,) = (name for name in scales["ranges"] if name.endswith("/forget gate"))
    scales["ranges"][gate] /= 16
    report = net.in_integers(scales).verify(net.first_feeds())
    assert report["steps"][report["first_failure"]]["outputs"][0]["name"] == gate


@pytest.mark.parametrize("kind", ["Softmax", "Floor", "Sin"])
def test_a_node_with_no_integer_form_runs_in_float_and_is_reported(kind):
    net = Net()
    net.output(net.fc(net.op(kind, net.fc(net.input(1, 4), 4, 4)), 4, 2))
    (feeds,) = net.frames(1)
    with pytest.raises(lamina.Unsupported, match=f"no kernel for {kind}"):
        net.in_integers().run(feeds)
    session = net.in_integers(fallback=True)
    with pytest.warns(RuntimeWarning, match=f"no kernel for {kind} .* in float"):
        report = session.verify(feeds)
    assert report["ok"]
    assert [step["backend"] == "int16" for step in report["steps"]] == [True, False, True]


def test_weights_that_one_large_number_wipes_out_are_warned_of():
    net = Net()
    net.output(net.op("Tanh", net.op("Add", net.fc(net.input(1, 4), 4, 3), [0.0, 0.0, -1e9])))
    with pytest.warns(RuntimeWarning, match='most weights of "gemm0_0" round to almost nothing'):
        net.in_integers().explain(net.first_feeds())


def test_an_activation_at_a_scale_that_is_far_too_coarse_is_warned_of():
    net = Net()
    net.output(net.op("Concat", net.input(1, 2), net.op("Tanh", net.input(1, 4)), axis=1))
    with pytest.warns(RuntimeWarning, match='"tanh0_0" is off by up to .* at the scale 1;'):
        net.in_integers({"in0": 1, "in1": 2048}).explain(net.first_feeds())


def test_verify_blames_no_step_for_rounding_a_quiet_signal():
    net = Net()
    net.output(net.op("LeakyRelu", net.input(1, 8, name="x")))
    report = net.in_integers().verify({"x": np.full((1, 8), -20 / 2048, np.float32)})
    assert (report["ok"], report["steps"][0]["sensitive"]) == (True, True)


def test_a_weight_that_is_not_finite_is_refused():
    net = Net()
    net.output(net.op("MatMul", net.input(1, 2), [[1.0], [np.nan]]))
    with pytest.raises(lamina.Unsupported, match="NaN or infinite"):
        net.in_integers().run(net.frames(1)[0])


def test_it_is_among_the_devices():
    assert [d["available"] for d in lamina.devices() if d["backend"] == "int16"] == [True]
