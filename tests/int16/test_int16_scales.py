"""Scales from the user and from calibration, and their file."""

import json
import math

import numpy as np
import pytest
from onnx import helper

import lamina
from int16.nets import Net, conv_lstm, decibels, results
from python.tiny_models import build, value


@pytest.fixture
def net():
    net = Net()
    return net.output(net.op("Tanh", net.fc(net.input(1, 8, name="x"), 8, 4)))


@pytest.mark.parametrize("scale", [math.nan, math.inf, 0, -1, 1e300, "2", None, True])
def test_a_bad_scale_is_refused_by_name(net, scale):
    calibrated = net.calibrated(net.frames(1)) | {"inputs": {"x": scale}}
    for scales in ({"x": scale}, calibrated):
        with pytest.raises(lamina.InvalidInput, match='"x"'):
            net.in_integers(scales)


def test_each_input_needs_a_scale_and_each_scale_an_input(net):
    with pytest.raises(lamina.InvalidInput, match='the input "x" has no scale'):
        lamina.Session(net.file(), backend="int16")
    with pytest.raises(lamina.InvalidInput, match='no float32 input "y"; it has "x"'):
        net.in_integers({"x": 1, "y": 1})


@pytest.mark.parametrize("option", [{"scales": {"x": 1}}, {"raw": True}])
def test_other_backends_refuse_its_options(net, option):
    with pytest.raises(lamina.InvalidInput, match="needs the int16 backend"):
        lamina.Session(net.file(), **option)


def test_scales_of_another_model_are_refused(net, tmp_path):
    retrained = Net(seed=1)
    retrained.output(retrained.op("Tanh", retrained.fc(retrained.input(1, 8, name="x"), 8, 4)))
    with pytest.raises(lamina.InvalidInput, match="made for another model"):
        retrained.in_integers(net.calibrated(net.frames(1)))


def test_calibration_leaves_headroom_in_powers_of_two(net):
    frames = [{"x": np.full((1, 8), 3, np.float32)}, {"x": np.full((1, 8), -5, np.float32)}]
    scales = lamina.calibrate(net.file(), (iter([frame]) for frame in frames))
    assert (scales["version"], scales["inputs"], scales["ranges"]["x"]) == (1, {"x": 2048}, 5)


def test_each_recording_starts_a_new_stream():
    net = Net()
    state = net.input(1, 1, name="total")
    net.write(net.op("Add", state, net.input(1, 1, name="x")), state)
    recording = [{"x": np.ones((1, 1), np.float32)}] * 3
    scales = lamina.calibrate(net.file(), [recording, recording], state=net.state)
    assert (scales["ranges"]["total"], list(scales["inputs"])) == (2, ["x"])


def test_state_follows_the_headroom_even_if_calibration_fed_it_zeros():
    net = Net()
    state = net.input(1, 4, name="total")
    total = net.op("Add", state, net.input(1, 4, name="x"))
    net.write(total, state)
    frame = {"x": np.full((1, 4), 1e-3, np.float32)}
    feeds = frame | {"total": np.zeros((1, 4), np.float32)}
    net.output(total)
    for scales in (net.calibrated([frame]), lamina.calibrate(net.file(), [[feeds]])):
        got = results(net.in_integers(scales | {"headroom": 64}), [frame] * 50)[total]
        assert decibels(got, results(net.in_float(), [frame] * 50)[total]) > 50


@pytest.mark.parametrize(("scale", "factor"), [(1, 1.0), (32768, 10.0)])
def test_an_inputs_scale_is_not_forced_on_the_rest_of_its_concat(scale, factor):
    net = Net()
    rest = net.op("Mul", net.op("Tanh", net.input(1, 8)), factor)
    net.output(net.fc(net.op("Concat", net.input(1, 2, name="flags"), rest, axis=1), 10, 4))
    frames = [frame | {"flags": np.float32([[0, -1]])} for frame in net.frames(8)]
    scales = net.calibrated(frames)
    scales["inputs"]["flags"] = scale
    (got,), (want,) = (
        results(s, frames).values() for s in (net.in_integers(scales), net.in_float())
    )
    assert decibels(got, want) > 50


def test_a_node_that_calibration_did_not_run_is_named():
    net = Net()
    first = net.fc(net.input(1, 4), 4, 4)
    net.output(net.op("Tanh", first))
    session = net.in_integers(net.calibrated(net.frames(4), outputs=[first]))
    with pytest.warns(RuntimeWarning, match="calibration did not come to"):
        session.run(net.frames(1)[0])


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ([], "at least one frame"),
        ([[]], "at least one frame"),
        ([{"x": np.ones((1, 8), np.float32)}], "each recording must be a list"),
        ([[{"x": np.full((1, 8), np.nan, np.float32)}]], '"x" holds NaN'),
    ],
)
def test_calibration_refuses_bad_recordings(net, recordings, message):
    with pytest.raises(lamina.InvalidInput, match=message):
        lamina.calibrate(net.file(), recordings)


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_file_gives_what_its_content_does(net, tmp_path, start, newline):
    frames = net.frames(3)
    for scales in (net.calibrated(frames), {"x": 1000}):
        path = tmp_path / "größe.json"
        path.write_text(start + json.dumps(scales, indent=1), encoding="utf-8", newline=newline)
        got, want = (results(net.in_integers(given), frames) for given in (path, scales))
        np.testing.assert_equal(got, want)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ('{"x": NaN}', "not JSON"),
        ('{"x": 1e999}', "not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("[1]", "must be an object"),
        ('{"x": 1, "x": 2}', '"x" is given twice'),
        ('{"format": "other"}', 'the format is "other"'),
        ('{"format": "lamina scales", "version": 2}', "the version is 2"),
        ('{"format": "lamina scales", "version": 1, "input": {}}', '"input" is unknown'),
        ('{"format": "lamina scales", "version": 1, "ranges": {"a": -1}}', 'range of "a"'),
        ('{"format": "lamina scales", "version": 1, "headroom": 0.5}', "headroom"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_by_name(net, tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(lamina.InvalidInput, match=rf'bad\.json": .*{message}'):
        net.in_integers(tmp_path / "bad.json")


def test_a_file_of_version_1_still_opens(tmp_path):
    """The fingerprint, and the names of the tensors that lowering makes up, are the format's."""
    weights = {"w": np.full((1, 3, 1), 0.5, np.float32)}
    node = helper.make_node("GRU", ["x", "w", "w"], ["y"], "cell", hidden_size=1)
    file = build([node], [value("x", (2, 1, 1))], [value("y")], weights)
    fingerprint = 0xCBF29CE484222325
    for byte in file:
        fingerprint = (fingerprint ^ byte) * 0x100000001B3 % 2**64
    stored = {
        "format": "lamina scales",
        "version": 1,
        "model": f"{fingerprint:016x}",
        "headroom": 2.0,
        "pwl_error": 0.0005,
        "inputs": {"x": 4096.0},
        "ranges": {"cell/update gate": 0.8, "cell/candidate": 0.4, "y": 0.3},
    }
    session = lamina.Session(file, backend="int16", scales=stored)
    steps = session.explain({"x": np.ones((2, 1, 1), np.float32)})["steps"]
    found = {step["outputs"][0]["name"]: step["output_scale"] for step in steps}
    assert (found["cell/update gate"], found["cell/candidate"]) == (16384, 32768)


def test_the_error_of_a_pwl_can_be_traded_for_segments(net):
    scales = net.calibrated(net.frames(8))
    steps = [
        net.in_integers(scales | {"pwl_error": error}).explain(net.first_feeds())["steps"][0]
        for error in (0.0005, 0.01)
    ]
    assert steps[0]["pwl_error"] <= 0.0005 < steps[1]["pwl_error"] <= 0.01
    assert steps[0]["pwl_segments"] > 3 * steps[1]["pwl_segments"]


def test_scales_serve_other_data_and_other_sizes():
    net = conv_lstm()
    session = net.in_integers(net.calibrated(net.frames(20)))
    frames = net.frames(20, batch=3)
    got, want = results(session, frames), results(net.in_float(), frames)
    assert all(decibels(got[name], want[name]) > 50 for name in want)
