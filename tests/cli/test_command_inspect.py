import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import lamina
from python import tiny_models

CONV = tiny_models.convolutions()
PAIR = tiny_models.sum_and_difference()
SHAPE = ("--shape", "x=2x4x8x9")


def test_version_and_help(command):
    assert command("--version").stdout == f"lamina {lamina.__version__}\n"
    assert "--resize" in command("run", "--help").stdout
    assert "bench" in command(status=2).stderr


def test_devices(command):
    assert command.json("devices") == {"schema": 1, "devices": lamina.devices()}
    assert re.search(r"^cpu +0 .* available$", command("devices").stdout, re.MULTILINE)


def test_info(command):
    report = command.json("info", CONV)
    assert report["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": ["batch", 4, "height", "width"]}
    ]
    assert (report["operators"], report["parameters"]) == ({"Conv": 1, "Relu": 1}, 144)
    text = command("info", CONV).stdout
    for words in ["x  float32 [batch,4,height,width]", "Conv 1, Relu 1", "144 in 576 B", "onnx 17"]:
        assert words in text
    assert "author: Zoë" in command("info", PAIR).stdout
    assert "unknown shape" in command("info", tiny_models.identity()).stdout


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--no-fuse"], {"fuse": False}),
        (["--backend", "reference"], {"backend": "reference"}),
        (["--outputs", "linear0", "y"], {"outputs": ["linear0", "y"]}),
        (["--device", "0", "--precision", "f32", "--no-fallback"], {"fallback": False}),
    ],
)
def test_explain_agrees_with_python(command, flags, options):
    want = lamina.Session(CONV, **options).explain({"x": np.zeros((2, 4, 8, 9), "float32")})
    assert command.json("explain", CONV, *SHAPE, *flags) == want


def test_explain_as_text(command):
    assert re.search(r"Conv\+Relu +\[2,4,8,9\] .* conv0\n", command("explain", CONV, *SHAPE).stdout)


def test_explain_tells_in_words_what_it_added(command):
    # This copy is needed whichever kernels the processor favours.
    text = " ".join(command("explain", tiny_models.identity(), *SHAPE).stdout.split())
    assert 'Added by the engine 1 the output "y" must be delivered dense' in text
    assert "steps 2, 1 added by the engine" in text


def test_explain_tells_in_words_what_it_left_alone(command):
    text = " ".join(command("explain", CONV, *SHAPE, "--outputs", "linear0", "y").stdout.split())
    assert 'Relu "relu0": the result "linear0" of Conv "conv0" is an output' in text
    assert re.search(r"Not fused 1 Relu .* nodes 2 in steps", text)
    assert (
        "1 elementwise node: fusion is off" in command("explain", CONV, *SHAPE, "--no-fuse").stdout
    )


@pytest.mark.parametrize("words", [["explain"], ["bench", "--steps", "--runs", 1]])
@pytest.mark.parametrize("columns", [None, 120])
def test_tables_fit_the_line_and_names_stay_text(command, monkeypatch, words, columns):
    monkeypatch.delenv("COLUMNS", raising=False)
    if columns:
        monkeypatch.setenv("COLUMNS", str(columns))
    name = "/é" * 40 + "\x1b[2J\x9b\nend"
    model = tiny_models.build(
        [helper.make_node("Relu", ["x"], ["y"], name)],
        [tiny_models.value("x", [3])],
        [tiny_models.value("y", [3])],
    )
    # The environment is passed on, since readline may have set COLUMNS behind Python's back.
    text = command(words[0], model, *words[1:], env=os.environ).stdout
    row = text.splitlines()[1]
    assert len(row) == (columns or 100)
    assert re.search(r"…[/é]+\\x1b\[2J\\x9b\\x0aend$", row)
    assert "\x1b" not in text


def test_a_name_stays_text_in_a_message(command):
    assert '"gone\\x1b[2J.onnx"' in command.error("explain", "gone\x1b[2J.onnx")


def test_bench_writes_a_trace(command):
    report = command.json("bench", CONV, *SHAPE, "--runs", 2, "--trace", "trace.json")
    assert "trace" not in report
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["nodes"] for event in events if event.get("cat") == "step"] == 2 * [
        step["nodes"] for step in report["steps"]
    ]


def test_bench(command):
    flags = ("bench", CONV, *SHAPE, "--warmup", 0, "--runs", "010", "--threads", 1)
    report = command.json(*flags)
    assert (report["schema"], report["runs"], report["machine"]["threads"]) == (1, 10, 1)
    assert min(report["load_ms"], report["first_run_ms"], report["p50_ms"]) > 0
    assert ["conv0", "relu0"] in [step["nodes"] for step in report["steps"]]
    text = command(*flags).stdout
    assert re.search(r"^load +[\d.]+ ms\n.*^p50 +[\d.]+ ms$", text, re.MULTILINE | re.DOTALL)
    assert "conv0" not in text
    assert "conv0" in command(*flags, "--steps").stdout


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ([], [1, 3]),
        (["--shape", "b=5x3"], [5, 3]),
        (["--shape", "4,3"], [4, 3]),
        (["-i", "a.npy"], [7, 3]),
    ],
)
def test_random_inputs_follow_what_is_given(command, flags, shape):
    np.save("a.npy", np.zeros((7, 3), "float32"))
    steps = command.json("explain", PAIR, "--backend", "reference", *flags)["steps"]
    assert [value["shape"] for value in steps[0]["inputs"]] == [shape, shape]


def test_random_integers_are_valid_indices(command):
    model = tiny_models.build(
        [helper.make_node("Gather", ["table", "x"], ["y"])],
        [tiny_models.value("x", [500], "int64")],
        [tiny_models.value("y", [500])],
        {"table": np.float32([3, 4])},
    )
    assert command.json("bench", model, "--runs", 1)["runs"] == 1


def test_the_seed_decides_the_random_inputs(command):
    # The output is as long as `x` has ones.
    model = tiny_models.build(
        [
            helper.make_node("ReduceSum", ["x"], ["count"]),
            helper.make_node("Expand", ["z", "count"], ["y"]),
        ],
        [tiny_models.value("x", [1000], "int64"), tiny_models.value("z", [1])],
        [tiny_models.value("y", [None])],
    )

    def length(seed):
        steps = command.json("explain", model, "--seed", seed, "--backend", "reference")["steps"]
        return steps[-1]["outputs"][0]["shape"][0]

    assert length(1) == length(1) != length(2)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["frobnicate"], 2, "frobnicate"),
        (["run"], 2, "MODEL is required"),
        (["run", "-i", "x.npy", CONV, "--json"], 2, "put it first"),
        (["run", CONV, "--frobnicate"], 2, "--frobnicate"),
        (["run", CONV, "--top", "3"], 2, "--labels"),
        (["info", "gone.onnx"], 2, "gone.onnx"),
        (["info", CONV[:-30]], 2, "cut off"),
        (["bench", CONV], 2, "--shape x=1x4xSIZExSIZE"),
        (["bench", tiny_models.identity()], 2, "--shape x="),
        (["bench", CONV, "--shape", "x=1x4x-1x8"], 2, "not a shape"),
        (["bench", CONV, "--shape", "z=1x4x8x8"], 2, 'no input "z"'),
        (["bench", CONV, "--shape", "1x5x8x8"], 2, "[1,5,8,8]"),
        (["bench", PAIR, "--trace", "gone/trace.json"], 2, 'no folder "gone"'),
        (["bench", PAIR, "--trace", "."], 2, "other than a file"),
        (["bench", PAIR, "--runs", "0"], 2, "--runs takes"),
        (["bench", PAIR, "--threads", "two"], 2, "--threads takes"),
        (["bench", PAIR, "--device", "9"], 3, "9"),
        (["bench", PAIR, "--backend", "abacus"], 3, "abacus"),
        (["bench", tiny_models.unknown_operator()], 3, "Frobnicate"),
        (["bench", tiny_models.needs_fallback(), "--no-fallback"], 3, "MatMul"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures(command, arguments, status, words):
    assert words in command.error(*arguments, status=status)


def test_a_result_that_cannot_be_written_is_a_failure(command):
    with Path("/dev/full").open("w") as full:
        assert "cannot write" in command.error("devices", stdout=full)


def test_the_engines_warnings_stay_out_of_the_result(command):
    done = command("explain", tiny_models.needs_fallback(), "--json")
    assert done.stderr.startswith("lamina: warning: ")
    assert json.loads(done.stdout)["steps"][0]["backend"] == "reference"
