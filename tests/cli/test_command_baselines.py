"""`--baseline`. Its times are written here, so that none depends on the machine."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from python import tiny_models

CONV = tiny_models.convolutions(layers=2)
SHAPE = ("--shape", "x=2x4x8x9")
EXPLAIN = ("explain", CONV, *SHAPE)
BENCH = ("bench", CONV, *SHAPE, "--runs", 1, "--threads", 1)
BASE = ("--baseline", "base.json")
AN_HOUR = 3.6e6


def save(report, **changes):
    Path("base.json").write_text(json.dumps({**report, **changes}))


def regressions(command, *arguments):
    return json.loads(command(*arguments, *BASE, "--json", status=1).stdout)["regressions"]


@pytest.fixture
def explained(command):
    report = command.json(*EXPLAIN)
    save(report)
    return report


@pytest.fixture
def timed(command):
    report = {**command.json(*BENCH), "p50_ms": AN_HOUR}
    save(report)
    return report


def test_the_same_plan_passes(command, explained):
    done = command(*EXPLAIN, *BASE)
    assert done.stdout.endswith('No regression since "base.json"\n')
    assert not done.stderr
    assert command.json(*EXPLAIN, *BASE) == {**explained, "regressions": []}


def test_a_gained_fusion_passes(command):
    save(command.json(*EXPLAIN, "--no-fuse"))
    command(*EXPLAIN, *BASE)


def test_a_lost_fusion(command, explained):
    flags = ("--outputs", "linear1", "y")
    (lost,) = [
        one for one in regressions(command, *EXPLAIN, *flags) if one["kind"] == "lost_fusion"
    ]
    assert lost["message"] == 'Conv "conv1", Relu "relu1" were one step'
    assert 'Relu "relu1": the result "linear1" of Conv "conv1" is an output' in lost["details"][1]
    done = command(*EXPLAIN, *BASE, *flags, status=1)
    assert f"lost fusion  {lost['message']}\n" in done.stdout
    assert lost["message"] in done.stderr


def test_a_fall_to_the_reference(command):
    def square(dtype):
        x, y = (tiny_models.value(name, [8, 8], dtype) for name in "xy")
        return tiny_models.build(
            [helper.make_node("MatMul", ["x", "x"], ["y"], "square")], [x], [y]
        )

    save(command.json("explain", square("float32")))
    assert regressions(command, "explain", square("float64")) == [
        {"kind": "fallback", "message": 'MatMul "square" now runs on the reference', "details": []}
    ]
    save(command.json("explain", square("float64")))
    command("explain", square("float64"), *BASE)


def test_an_added_copy(command):
    def turned(order):
        nodes = [
            helper.make_node("Relu", ["x"], ["r"], "relu"),
            helper.make_node("Transpose", ["r"], ["t"], "turn", perm=order),
            helper.make_node("Det", ["t"], ["y"], "det"),
        ]
        return tiny_models.build(nodes, [tiny_models.value("x", [4, 4])], [tiny_models.value("y")])

    save(command.json("explain", turned([0, 1])))
    (added,) = regressions(command, "explain", turned([1, 0]))
    assert added["kind"] == "added_copy"
    assert 'before Det "det": step 3 (Det) needs "t" in row-major order' in added["message"]


def test_bench_names_the_step_that_slowed_most(command, timed):
    assert "No regression" in command(*BENCH, *BASE).stdout
    for step in timed["steps"]:
        step["ms"] = 0 if "conv1" in step["nodes"] else AN_HOUR
    save(timed, p50_ms=1e-9)
    (slowdown,) = regressions(command, *BENCH)
    assert slowdown["kind"] == "slowdown"
    assert "where 10% is allowed" in slowdown["message"]
    (step,) = slowdown["details"]
    assert 'Conv "conv1"' in step
    assert (
        "where 2.5% is allowed" in command(*BENCH, *BASE, "--max-slowdown", "2.5%", status=1).stderr
    )
    command(*BENCH, *BASE, "--max-slowdown", "1e20%")


def test_bench_fails_on_a_lost_fusion_however_fast(command, timed):
    assert {one["kind"] for one in regressions(command, *BENCH, "--no-fuse")} == {"lost_fusion"}
    command(*EXPLAIN, "--threads", 1, *BASE)


def test_times_of_other_work_are_not_compared(command, timed):
    assert '"x" float32 [2,4,8,9], not on "x" float32 [1,4,8,9]' in command.error(
        "bench", CONV, "--shape", "1x4x8x9", "--threads", 1, *BASE
    )
    save(timed, machine={**timed["machine"], "threads": 7})
    assert "add --threads 7" in command.error(*BENCH, *BASE)
    save(timed, machine={**timed["machine"], "processor": "Abacus"})
    assert (
        'warning: "base.json" was made with the processor Abacus' in command(*BENCH, *BASE).stderr
    )
    save(timed, p50_ms=0)
    assert "p50_ms is 0" in command.error(*BENCH, *BASE)


def test_a_baseline_of_another_making(command, explained):
    assert "has no times" in command.error(*BENCH, *BASE)
    assert "another model" in command.error("explain", tiny_models.sum_and_difference(), *BASE)
    assert "[2,4,8,9], not" in command("explain", CONV, "--shape", "3x4x8x9", *BASE).stderr
    longer = command("explain", tiny_models.convolutions(layers=3), *SHAPE, *BASE)
    assert "2 nodes new, and 0 gone" in longer.stderr


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_baseline_as_shells_save_it(command, encoding, mark):
    model = tiny_models.build(
        [helper.make_node("Relu", ["x"], ["y"], "Zoë 猫 🐈")],
        [tiny_models.value("x", [3])],
        [tiny_models.value("y", [3])],
    )
    text = command("explain", model, "--json").stdout.replace("\n", "\r\n")
    Path("base.json").write_bytes((mark + text).encode(encoding))
    assert not command("explain", model, *BASE).stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"#  kernel  operators", "not JSON, from byte 1 on"),
        (np.arange(99, dtype="uint8").tobytes(), "not JSON"),
        (b'{"schema": 1, "steps": [', "cut off"),
        (b"[1e999]", "out of range"),
        (b"[]", "not a report"),
        (b"[" * 100_000 + b"]" * 100_000, "not a report"),
        (b'{"schema": 1, "devices": []}', "not a report"),
        (b'{"schema": 2, "steps": []}', "schema is not 1"),
        (b'{"schema": 1, "steps": 3}', "damaged"),
        (b'{"schema": 1, "steps": [{"nodes": []}]}', "'kernel' not found"),
        (b'{"schema": 1, "steps": []}', "another model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_junk_as_a_baseline(command, content, words):
    Path("base.json").write_bytes(content)
    message = command.error(*EXPLAIN, *BASE)
    assert '"base.json"' in message
    assert words in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--baseline", "gone.json"], "gone.json"),
        (["--baseline", ""], "cannot read"),
        (["--max-slowdown", "5%"], "--baseline"),
        ([*BASE, "--max-slowdown", "0.1"], "such as 10%"),
        ([*BASE, "--max-slowdown=-5%"], "such as 10%"),
        ([*BASE, "--max-slowdown", "nan%"], "such as 10%"),
    ],
)
def test_bad_flags(command, flags, words):
    assert words in command.error(*BENCH, *flags)
