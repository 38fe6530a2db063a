"""verify through Python: what it reports, what it excuses, and the files that it reduces to."""

import numpy as np
import onnx
import onnxruntime
import pytest

import lamina
from ops.graphs import load_text, normal
from ops.suite import REFUSED, arrays, cases, row_of

LAYER = """g (float[N,64] x, float[64,32] w) => (float[N,32] y) {
    product = MatMul(x, w)
    y = Tanh(product)
}"""


@pytest.fixture
def feeds():
    rng = np.random.default_rng(0)
    return {"x": normal(rng, 40, 64), "w": normal(rng, 64, 32) / 8}


def computing_steps(report):
    return [step for step in report["steps"] if step["nodes"]]


def test_the_steps_are_those_of_explain(feeds):
    session = load_text(LAYER)
    report = session.verify(feeds)
    assert (report["ok"], report["first_failure"], report["reduced"]) == (True, None, None)
    assert [s["nodes"] for s in report["steps"]] == [
        s["nodes"] for s in session.explain(feeds)["steps"]
    ]
    (step,) = computing_steps(report)
    want = np.tanh((feeds["x"].astype(float) @ feeds["w"]).astype(np.float32).astype(float))
    got = session.run(feeds)["y"]
    error = np.linalg.norm(got - want.astype(np.float32)) / np.linalg.norm(want)
    assert step["error"] == step["accumulated_error"] == pytest.approx(error, rel=0.01)


def test_a_reduced_file_runs_anywhere_with_no_feeds(feeds, tmp_path):
    session = load_text(LAYER)
    report = session.verify(feeds, tolerance=1e-12, reduce=tmp_path / "bug.onnx")
    assert not report["ok"]
    assert report["reduced"] == str(tmp_path / "bug.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["bug.onnx"]
    want = session.run(feeds)["y"]
    reduced = lamina.Session(report["reduced"])
    for run in (reduced.run, reduced.prepare().run, reduced.stream().run):
        np.testing.assert_array_equal(run({})["y"], want)
    np.testing.assert_array_equal(reduced.run({"x": feeds["x"] * 0})["y"], want * 0)
    (theirs,) = onnxruntime.InferenceSession(report["reduced"]).run(None, {})
    np.testing.assert_allclose(theirs, want, atol=1e-5)


def test_a_reduced_file_does_not_replace_its_model(feeds, tmp_path):
    path = tmp_path / "bug.onnx"
    load_text(LAYER).verify(feeds, tolerance=0, reduce=path)
    with pytest.raises(lamina.InvalidInput, match="would replace the model"):
        lamina.Session(path).verify({}, tolerance=0, reduce=str(path))


def test_nothing_is_reduced_without_a_fault(feeds, tmp_path):
    assert load_text(LAYER).verify(feeds, reduce=tmp_path / "bug.onnx")["ok"]
    assert not list(tmp_path.iterdir())


def test_expected_outputs(feeds):
    session = load_text(LAYER)
    want = np.tanh(feeds["x"].astype(float) @ feeds["w"])
    assert session.verify(feeds, expect={"y": want})["ok"]
    spoilt = want.copy()
    spoilt[3, 5] += 0.01
    for wrong, words in [(spoilt, '"y"[3,5] is'), (want.T, "should be float64 [32,40]")]:
        report = session.verify(feeds, expect={"y": wrong})
        assert (report["ok"], report["first_failure"]) == (False, None)
        assert words in report["expected"][0]["difference"]
    assert session.verify(feeds, expect={"y": spoilt}, tolerance=1e-3)["ok"]


def test_large_integers_are_compared_exactly():
    session = load_text("g (int64 x) => (int64 y) { y = Neg(x) }")
    for step, ok in [(0, True), (1, False)]:
        assert session.verify({"x": 2**62}, expect={"y": np.int64(step - 2**62)})["ok"] == ok
    report = load_text("g (int64[2] x) => (int64[2] y) { y = Neg(x) }").verify(
        {"x": [0, 2**62]}, expect={"y": np.int64([0, 1 - 2**62])}
    )
    assert report["expected"][0]["difference"] == f'"y"[1] is {-(2**62)}, and should be {1 - 2**62}'


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": -1}, "tolerance"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"tolerance": "1e-3"}, "tolerance"),
        ({"expect": {"z": 1}}, 'no output "z"'),
        ({"expect": [1]}, "expect"),
        ({"reduce": "no/such/folder.onnx"}, "reduce"),
    ],
)
def test_bad_options(feeds, options, words):
    with pytest.raises(lamina.InvalidInput, match=words):
        load_text(LAYER).verify(feeds, **options)


def test_a_nan_that_the_file_makes_is_named_and_no_fault():
    report = load_text("""g (float[4] x) => (float[1] y) {
        soft = Softmax(x)
        less = Sub(soft, x)
        root = Sqrt(less)
        y = ReduceSum(root)
    }""").verify({"x": [1, 2, 3, 4]})
    assert report["ok"]
    assert "root" in report["steps"][report["first_non_finite"]]["nodes"]


@pytest.mark.parametrize(
    "tail",
    [
        "whole = Floor(product)\n y = Sub(product, whole)",
        "y = Sub(product, almost)",
        "gap = Sub(product, almost)\n y = Round(gap)",
    ],
)
def test_a_step_that_magnifies_rounding_is_no_false_alarm(tail):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 256, 512) * 300, normal(rng, 512, 256)
    feeds = {"x": x, "w": w, "almost": (x @ w) * np.float32(1.0001)}
    report = load_text(f"""g (float[N,K] x, float[K,M] w, float[N,M] almost) => (float[N,M] y) {{
        product = MatMul(x, w)
        {tail}
    }}""").verify(feeds)
    (step,) = computing_steps(report)
    assert step["error"] > step["tolerance"]
    assert report["ok"] and step["sensitive"]


def test_a_sum_of_whole_numbers_rounds_too():
    rng = np.random.default_rng(0)
    x, w = np.round(normal(rng, 16, 256) * 9000), np.round(normal(rng, 256, 64) * 100)
    almost = (x.astype(float) @ w + 4).astype(np.float32)
    report = load_text("""g (float[N,K] x, float[K,M] w, float[N,M] almost) => (float[N,M] y) {
        product = MatMul(x, w)
        y = Sub(product, almost)
    }""").verify({"x": x, "w": w, "almost": almost})
    (step,) = computing_steps(report)
    assert report["ok"] and step["sensitive"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    ("scale", "tail"),
    [
        (20, "square = Mul(product, product)\n z = Sqrt(square)"),
        (1e-4, "square = Mul(product, product)\n z = Log(square)"),
        (200, "z = Sin(product)"),
    ],
)
def test_keeping_more_bits_than_the_file_is_no_fault(dtype, fuse, scale, tail):
    rng = np.random.default_rng(0)
    to = getattr(onnx.TensorProto, dtype.upper())
    text = f"""g (float[N,K] x, float[K,M] w) => (float[N,M] y) {{
        a = Cast<to = {to}>(x)
        b = Cast<to = {to}>(w)
        product = MatMul(a, b)
        {tail}
        y = Cast<to = 1>(z)
    }}"""
    feeds = {"x": normal(rng, 16, 256) * scale, "w": normal(rng, 256, 64)}
    assert load_text(text, fuse=fuse).verify(feeds)["ok"]


def test_weights_that_are_stored_in_float16_loosen_no_tolerance(feeds):
    text = """g (float[N,64] x, float16[64,32] stored) => (float[N,32] y) {
        w = Cast<to = 1>(stored)
        y = MatMul(x, w)
    }"""
    session = load_text(text, constants={"stored": feeds["w"].astype(np.float16)})
    (step,) = computing_steps(session.verify({"x": feeds["x"]}))
    assert (step["ok"], step["tolerance"]) == (True, 1e-4)


def test_a_nan_that_a_kernel_spreads_is_traced_to_its_source():
    rng = np.random.default_rng(0)
    x = normal(rng, 1, 32, 24, 24)
    x[0, 5, 9, 9] = np.nan
    text = """g (float[1,32,24,24] x, float[32,32,3,3] w) => (float[1,32,24,24] y) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w)
    }"""
    report = load_text(text, constants={"w": normal(rng, 32, 32, 3, 3)}).verify({"x": x})
    (step,) = computing_steps(report)
    assert "winograd" in step["kernel"]
    assert "is NaN, and should be" in step["difference"]
    assert step["difference"].endswith('the step read NaN or infinity in "x"')


def test_the_steps_of_a_loop_are_checked_on_each_trip():
    session = load_text("""g (int64 trips, float[3] x) => (float[3] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[3] s) => (bool c, float[3] t) {
            t = Exp(s)
        }>
    }""")
    report = session.verify({"trips": 6, "x": [0.1, 0.2, 0.3]})
    assert report["ok"]
    assert report["steps"][report["first_non_finite"]]["nodes"] == ["t"]
    assert session.verify({"trips": 2, "x": [0.1, 0.2, 0.3]})["first_non_finite"] is None


def test_a_random_draw_is_taken_as_it_came():
    report = load_text("""g (float[50] x) => (float[50] y) {
        noise = RandomNormalLike(x)
        y = Add(x, noise)
    }""").verify({"x": np.zeros(50, np.float32)})
    assert report["ok"]
    assert [step["checked"] for step in report["steps"]] == [False, True]


def suite_sessions():
    for case in cases("node"):
        if not row_of(REFUSED, case.name):
            session = lamina.Session(case.model.SerializeToString())
            given = zip(case.model.graph.input, arrays(case.data_sets[0][0]), strict=True)
            names = {info.name for info in session.inputs}
            yield case.name, session, {i.name: array for i, array in given if i.name in names}


@pytest.mark.filterwarnings("ignore:.*plain and slow")
def test_no_false_alarm_in_the_onnx_suite_and_each_inexact_step_reduces(tmp_path):
    path = tmp_path / "step.onnx"
    reduced = 0
    for name, session, feeds in suite_sessions():
        assert session.verify(feeds)["ok"], name
        report = session.verify(feeds, tolerance=0, reduce=path)
        if report["reduced"]:
            reduced += 1
            onnx.checker.check_model(path, full_check=True)
            step = report["steps"][report["first_failure"]]
            excerpt = lamina.Session(path).verify({})
            assert excerpt["ok"], name
            shapes = [output["shape"] for output in step["outputs"]]
            assert [list(y.shape) for y in lamina.Session(path).run({}).values()] == shapes, name
    assert reduced > 200
