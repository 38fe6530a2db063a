import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

MODEL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
g (float[8,64] x, float[64,32] w) => (float[8,32] y, int64[8,1] best) {
    product = MatMul(x, w)
    y = Tanh(product)
    best = ArgMax<axis = 1>(product)
}""").SerializeToString()


def test_a_sound_model_passes(command):
    assert "0 at fault" in command("verify", MODEL).stdout
    report = command.json("verify", MODEL, "--reduce", "bug.onnx")
    assert (report["ok"], report["first_failure"], report["reduced"]) == (True, None, None)
    assert not Path("bug.onnx").exists()


def test_a_fault_is_named_and_its_reduced_file_shows_it_again(command):
    flags = ["--tolerance", "1e-12"]
    done = command("verify", MODEL, *flags, "--reduce", "bug.onnx", status=1)
    assert 'MatMul at "product", is at fault: "product"[' in done.stderr
    assert "FAULT" in done.stdout and "bug.onnx" in done.stdout
    errors = []
    for model in (MODEL, "bug.onnx"):
        report = json.loads(command("verify", model, *flags, "--json", status=1).stdout)
        errors.append(report["steps"][report["first_failure"]]["error"])
    assert errors[0] == errors[1] > 0
    command("run", "bug.onnx")


def test_expected_outputs(command):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((8, 64), np.float32), rng.standard_normal((64, 32), np.float32)
    best = (x @ w).argmax(1)[:, None]
    arrays = {"x": x, "w": w, "y": np.tanh(x @ w), "best": best, "worse": best + 1}
    for name, array in arrays.items():
        np.save(name, array)
    flags = ["verify", MODEL, "-i", "x.npy", "w.npy", "--expect", "y.npy"]
    command(*flags, "best=best.npy")
    done = command(*flags, "best=worse.npy", status=1)
    assert 'an output differs: "best"[0,0]' in done.stderr
    assert "made up" not in done.stderr
    assert "made up" in command("verify", MODEL, "--expect", "y.npy", status=1).stderr
    assert 'no output "z"' in command.error(*flags, "z=best.npy")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tolerance", "-1"], "such as 1e-3"),
        (["--tolerance", "0,001"], "such as 1e-3"),
        (["--expect", "y=missing.npy"], "missing.npy"),
        (["--reduce", "no/bug.onnx"], "no/bug.onnx"),
        (["--reduce", "./model.onnx"], "would replace the model"),
        (["--reduce", ""], "--reduce needs a file's name"),
        (["--reduce", "bug", "--html", "./bug"], "would replace the file of --reduce"),
    ],
)
def test_bad_flags(command, flags, words):
    assert words in command.error("verify", MODEL, *flags)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("verify", "--reduce"),
        ("verify", "--html"),
        ("explain", "--html"),
        ("bench", "--html"),
        ("bench", "--trace"),
    ],
)
def test_a_report_replaces_no_file_that_the_command_reads(command, name, flag):
    Path("kept").write_text("precious")
    assert "would replace the model" in command.error(name, MODEL, flag, "./model.onnx")
    for reader in ["-i", "x=kept"], ["--expect" if name == "verify" else "--baseline", "kept"]:
        assert "would replace" in command.error(name, MODEL, *reader, flag, "./kept")
    assert Path("kept").read_text() == "precious"
