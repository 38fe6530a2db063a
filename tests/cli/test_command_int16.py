"""calibrate and export-c, and the int16 backend in the other commands."""

import json
import wave
from pathlib import Path

import numpy as np
import pytest

from int16.nets import Net, decibels


@pytest.fixture
def model():
    """Frames of 16 samples, after 4 more, with a state."""
    net = Net()
    state = net.input(1, 6, name="past")
    x = net.op("Tanh", net.op("Add", net.fc(net.input(1, 20, name="x"), 20, 6), state))
    net.write(x, state)
    (output,) = net.state
    return net.output(net.fc(x, 6, 1)).file(), "--state", f"{output}=past", "--context", "x=4"


def save_sound(name, peak):
    samples = np.round(32768 * peak * np.sin(np.arange(160) * np.pi / 8)).astype("<i2")
    with wave.open(name, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return name


def test_from_recordings_to_a_run_in_integers(command, model):
    files = [save_sound("quiet.wav", 0.1), save_sound("loud.wav", 0.75)]
    report = command.json("calibrate", *model, "-i", *files, "-o", "scales.json")
    assert (report["recordings"], report["frames"], report["inputs"]["x"]) == (2, 20, 16384)
    assert json.loads(Path("scales.json").read_text())["ranges"]["x"] == 0.75
    run = ["run", *model, "-i", "loud.wav", "--frame", 16]
    command(*run, "-o", "want.npy")
    done = command(*run, "--backend", "int16", "--scales", "scales.json", "-o", "got.npy")
    assert "warning" not in done.stderr
    assert 50 < decibels(np.load("got.npy"), np.load("want.npy")) < 120


@pytest.mark.parametrize("shape", [(5, 1, 16), (5, 16), (1, 80), (80,)])
def test_an_array_may_hold_many_frames(command, model, shape):
    np.save("x.npy", np.linspace(0, 3, 80, dtype=np.float32).reshape(shape))
    assert command.json("calibrate", *model, "-i", "x.npy", "-o", "scales.json")["frames"] == 5
    assert json.loads(Path("scales.json").read_text())["ranges"]["x"] == 3


def test_each_input_has_a_file_in_each_recording(command):
    net = Net()
    file = net.output(net.op("Add", net.input(2, name="a"), net.input(2, name="b"))).file()
    for size in range(1, 5):
        np.save(f"{size}.npy", np.full(2, size, np.float32))
    for files in ("1 2 3 4", "a=1 a=3 b=2 b=4", "b=2 1 b=4 3"):
        words = [f"{word}.npy" for word in files.split()]
        assert command.json("calibrate", file, "-i", *words, "-o", "s.json")["recordings"] == 2
        ranges = json.loads(Path("s.json").read_text())["ranges"]
        assert (ranges["a"], ranges["b"]) == (3, 4)
    assert '"b"' in command.error(
        "calibrate", file, "-i", "1.npy", "2.npy", "3.npy", "-o", "s.json"
    )


def test_a_failed_calibration_leaves_the_files_alone(command, model):
    Path("scales.json").write_text("mine")
    assert "needs a file" in command.error("calibrate", *model, "-o", "scales.json")
    assert "the model" in command.error("calibrate", *model, "-o", "model.onnx")
    assert "--output is required" in command.error("calibrate", *model)
    assert Path("scales.json").read_text() == "mine"


def test_the_reports_show_widths_scales_noise_and_saturation(command, model):
    flags = [*model, "--backend", "int16", "--scales", "x=4096"]
    explained = command("explain", *flags).stdout
    assert all(word in explained for word in ("affine", "tanh (", "bits", "2048", "4096"))
    assert len(command.json("explain", *flags, "--weights")["steps"][0]["weights"]) == 6
    assert " dB" in command("verify", *flags, "--html", "page.html").stdout
    benched = command("bench", *model, "--backend", "int16", "--scales", "x=100000")
    assert "Saturated in a run" in benched.stdout
    assert 'warning: "x", at the scale 100000, saturated' in benched.stderr


def test_raw_takes_and_gives_integers(command, model):
    np.save("x.npy", np.arange(16, dtype=np.int16)[None])
    command(
        "run", *model, "--backend=int16", "--scales=x=100", "--raw", "-i", "x.npy", "-o", "y.npy"
    )
    assert np.load("y.npy").dtype == np.int32


@pytest.mark.parametrize("scales", ["x=nan", "x=inf", "x=0", "x=-2", "x=1,2", "y=1"])
def test_a_bad_scale_is_named(command, model, scales):
    assert f'"{scales[0]}"' in command.error(
        "explain", *model, "--backend=int16", "--scales", scales
    )


def test_export_prints_its_sizes(command, model):
    printed = command("export-c", *model, "--scales=x=4096", "--name=vad", "-o", "new/c").stdout
    assert "RAM" in printed
    assert "flash" in printed
    assert sorted(path.name for path in Path("new/c").iterdir()) == ["vad.c", "vad.h"]


@pytest.mark.parametrize("name", ["", "1st", "a b", "../up", "größe", "x" * 25])
def test_export_refuses_a_name_that_c_would(command, model, name):
    assert "the name" in command.error(
        "export-c", *model, "--scales=x=1", "--name", name, "-o", "c"
    )
    assert not Path("c").exists()


def test_export_needs_integers_and_sizes_throughout(command):
    flags = ["--scales=x=2048", "--name=net", "-o", "c"]
    net = Net()
    file = net.output(net.op("Softmax", net.input(1, "length", name="x"))).file()
    assert "its shape must be given" in command.error("export-c", file, *flags)
    assert "Softmax" in command.error("export-c", file, *flags, "--shape=1x8", status=3)
    assert not Path("c").exists()
