"""How a profile's figures follow from each other. No test depends on how long anything takes."""

import itertools

import numpy as np
import onnx.parser
import pytest

import lamina
from python import tiny_models

MODEL = tiny_models.convolutions(layers=2, channels=32)
FEEDS = {"x": np.ones((1, 32, 24, 24), "float32")}


def profile(text, feeds, **options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    return lamina.Session(model.SerializeToString(), threads=1).profile(feeds, **options)


@pytest.fixture(scope="module")
def session():
    return lamina.Session(MODEL, threads=1, fallback=False)


def test_a_profile_holds_the_explanation(session):
    explanation, report = session.explain(FEEDS), session.profile(FEEDS, runs=3)
    for plain, timed in zip(explanation.pop("steps"), report["steps"], strict=True):
        assert plain.items() <= timed.items()
    assert explanation.items() <= report.items()
    assert "trace" not in report
    times = [report[f"{name}_ms"] for name in ("min", "p50", "p90", "p99", "max")]
    assert times == sorted(times)


def test_the_ceilings_are_measured_once(session):
    machine = session.profile(FEEDS, runs=1)["machine"]
    assert lamina.Session(MODEL, threads=1).profile(FEEDS, runs=1)["machine"] == machine
    assert min(machine["peak_gflops"], machine["peak_int8_gops"], machine["peak_gbps"]) > 0
    for small, large in itertools.pairwise(machine["bandwidths"]):
        assert small["bytes"] < large["bytes"]
        assert small["gbps"] >= large["gbps"]
    assert machine["bandwidths"][-1] == {"bytes": 128 << 20, "gbps": machine["peak_gbps"]}


def test_a_share_is_of_the_limit_that_binds(session):
    report = session.profile(FEEDS, runs=3)
    machine = report["machine"]
    for step in report["steps"]:
        assert step["gflops"] == pytest.approx(step["flops"] / step["ms"] / 1e6)
        assert step["gbps"] == pytest.approx(step["bytes"] / step["ms"] / 1e6)
        of_arithmetic = step["executed_gflops"] / machine["peak_gflops"]
        if step["bound"] == "compute":
            assert step["ceiling_share"] == pytest.approx(of_arithmetic)
        else:
            assert step["ceiling_share"] > of_arithmetic


def test_a_large_product_is_bound_by_arithmetic():
    report = profile(
        "g (float[768,768] x) => (float[768,768] y) { y = MatMul(x, x) }",
        {"x": np.ones((768, 768), "float32")},
        warmup=0,
        runs=1,
    )
    assert {step["kernel"]: step["bound"] for step in report["steps"]} == {
        "pack": "memory",
        "matmul": "compute",
    }


def test_a_copy_in_cache_is_held_against_that_cache():
    report = profile(
        "g (float[128,128] x) => (float[128,128] y) { y = Identity(x) }",
        {"x": np.ones((128, 128), "float32")},
    )
    (step,) = [step for step in report["steps"] if step["bytes"]]
    (gbps,) = [one["gbps"] for one in report["machine"]["bandwidths"] if one["bytes"] == 128 << 10]
    assert step["ceiling_share"] == pytest.approx(step["gbps"] / gbps)


def test_winograd_is_held_to_what_it_really_multiplies(session):
    savings = {"2x2": 36 / 16, "4x4": 144 / 36, "6x6": 324 / 64, "8": 18 / 8, "12": 30 / 12}
    for step in [step for step in session.profile(FEEDS, runs=1)["steps"] if step["nodes"]]:
        saving = savings[step["kernel"].removeprefix("conv_winograd_")]
        assert step["gflops"] / step["executed_gflops"] == pytest.approx(saving)


def test_a_product_of_bytes_is_held_against_the_integer_ceiling():
    report = profile(
        "g (uint8[256,1024] a, int8[1024,256] b) => (int32[256,256] y) { y = MatMulInteger(a, b) }",
        {"a": np.ones((256, 1024), "uint8"), "b": np.ones((1024, 256), "int8")},
        runs=1,
    )
    (step,) = [step for step in report["steps"] if step["nodes"]]
    assert step["ceiling_share"] == pytest.approx(
        step["gflops"] / report["machine"]["peak_int8_gops"]
    )


LOOP = """g (int64 n, float[4096] x) => (int64[1,?] y) {
    z = Loop(n, "", x) <body = b (int64 i, bool c, float[4096] s) => (bool c, float[4096] t) {
        t = Tanh(s) }>
    y = NonZero(z) }"""
LOOP_FEEDS = {"n": 7, "x": np.ones(4096, "float32")}


def test_a_step_in_a_loop_counts_its_trips():
    steps = {step["nodes"][0]: step for step in profile(LOOP, LOOP_FEEDS)["steps"] if step["nodes"]}
    assert [steps[name]["calls"] for name in "zty"] == [1, 7, 1]
    assert steps["t"]["gbps"] == pytest.approx(7 * steps["t"]["bytes"] / steps["t"]["ms"] / 1e6)
    assert steps["z"]["ceiling_share"] == 0
    assert steps["y"]["backend"] == "reference"
    assert steps["y"]["ms"] > 0


@pytest.mark.parametrize(("runs", "traced"), [(2, 2), (9, 5)])
def test_a_trace_nests_each_call_in_its_run(runs, traced):
    report = profile(LOOP, LOOP_FEEDS, runs=runs, trace=True)
    events = report["trace"]["traceEvents"]
    assert all({"name", "ph", "pid", "tid"} <= event.keys() for event in events)
    whole, parts = ([e for e in events if e.get("cat") == kind] for kind in ("run", "step"))
    assert len(whole) == traced

    def span(event):
        return round(1000 * event["ts"]), round(1000 * (event["ts"] + event["dur"]))

    for spans in (map(span, whole), map(span, parts)):
        assert all(a[0] <= a[1] <= b[0] for a, b in itertools.pairwise(spans))
    for start, end in map(span, whole):
        inside = [event for event in parts if start <= span(event)[0] and span(event)[1] <= end]
        assert len(inside) == sum(step["calls"] for step in report["steps"])
    for event in parts:
        step = report["steps"][event["args"]["step"]]
        assert (event["name"], event["args"]["nodes"]) == (step["kernel"], step["nodes"])
        assert event["args"]["flops"] == step["flops"]
    assert ["t float32 [4096]"] in [event["args"]["outputs"] for event in parts]
