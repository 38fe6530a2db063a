import importlib.resources
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lamina
from python import tiny_models

A = np.array([[1, -5, 3], [4, 5, -9]], "float32")
B = np.array([[2, 2, 2], [1, 1, 1]], "float32")
FEEDS = {"a": A, "b": B}
MODEL = tiny_models.sum_and_difference()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_results_come_in_the_models_order(backend):
    results = lamina.Session(MODEL, backend=backend).run({"b": B, "a": A})
    assert list(results) == ["total", "difference"]
    assert_array_equal(results["total"], np.maximum(A + B, 0), strict=True)
    assert_array_equal(results["difference"], A - B, strict=True)


@pytest.mark.parametrize("name", ["model.onnx", "мой 模型 = 1.onnx", "latin-\udce9.onnx"])
@pytest.mark.parametrize("as_text", [False, True])
def test_loads_from_a_path_that_may_then_go(tmp_path, name, as_text):
    path = tmp_path / name
    path.write_bytes(MODEL)
    session = lamina.Session(str(path) if as_text else path)
    path.unlink()
    assert_array_equal(session.run(FEEDS)["difference"], A - B)


@pytest.mark.parametrize("wrap", [lambda b: b, memoryview, lambda b: np.frombuffer(b, "uint8")])
def test_loads_from_bytes_that_may_then_change(wrap):
    content = bytearray(tiny_models.convolutions())
    feeds = {"x": np.ones((1, 4, 5, 5), "float32")}
    want = lamina.Session(bytes(content)).run(feeds)["y"]
    session = lamina.Session(wrap(content))
    content[:] = bytes(len(content))
    assert_array_equal(session.run(feeds)["y"], want)


def test_describes_inputs_outputs_and_metadata():
    session = lamina.Session(tiny_models.sum_and_difference(["batch", 3, None]))
    assert [value.name for value in session.inputs] == ["a", "b"]
    assert session.outputs[0] == lamina.ValueInfo("total", np.dtype("float32"), ("batch", 3, None))
    assert isinstance(session.inputs[0].dtype, np.dtype)
    assert session.metadata == {"author": "Zoë"}
    assert lamina.Session(tiny_models.identity(None)).inputs[0].shape is None
    assert lamina.Session(tiny_models.identity([])).inputs[0].shape == ()


def test_a_name_that_is_not_utf8_can_still_be_fed():
    model = tiny_models.identity([1], names=[("inQ", "y")]).replace(b"inQ", b"in\xe9")
    session = lamina.Session(model)
    assert session.run({session.inputs[0].name: [7]})["y"] == 7


@pytest.mark.parametrize("outputs", [["raw"], "raw", iter(["raw"])])
def test_computes_an_intermediate_tensor(outputs):
    results = lamina.Session(MODEL, outputs=outputs).run(FEEDS)
    assert list(results) == ["raw"]
    assert_array_equal(results["raw"], A + B)


def test_explain_shows_the_effect_of_fuse():
    feeds = {"x": np.ones((1, 4, 8, 8), "float32")}

    def nodes(**options):
        report = lamina.Session(tiny_models.convolutions(), **options).explain(feeds)
        assert report["schema"] == 1
        return [step["nodes"] for step in report["steps"] if step["nodes"]]

    assert nodes() == [["conv0", "relu0"]]
    assert nodes(fuse=False) == [["conv0"], ["relu0"]]


def test_profile_times_the_runs_asked_for():
    report = lamina.Session(MODEL, threads=1).profile(FEEDS, warmup=0, runs=7)
    assert (report["runs"], report["machine"]["threads"]) == (7, 1)
    assert 0 < report["min_ms"] <= report["p50_ms"] <= report["p99_ms"]
    assert all(step["ms"] >= 0 for step in report["steps"])


def test_fallback_can_be_forbidden():
    with pytest.raises(lamina.Unsupported, match="MatMul"):
        lamina.Session(tiny_models.needs_fallback(), fallback=False).run({"x": np.eye(64)})


@pytest.mark.parametrize("call", [lambda s: s.run({"x": np.eye(64)}), lambda s: s.prepare()])
def test_the_engines_warnings_point_at_the_caller(call, capfd):
    with pytest.warns(RuntimeWarning, match="MatMul") as caught:
        call(lamina.Session(tiny_models.needs_fallback()))
    assert [warning.filename for warning in caught] == [__file__]
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("error")
def test_a_warning_raised_as_an_error_leaves_the_session_usable():
    session = lamina.Session(tiny_models.needs_fallback())
    with pytest.raises(RuntimeWarning):
        session.run({"x": np.eye(64)})
    assert_array_equal(session.run({"x": 2 * np.eye(64)})["y"], 4 * np.eye(64))


@pytest.mark.parametrize(
    ("model", "options", "error", "words"),
    [
        ("no such file.onnx", {}, lamina.InvalidModel, "no such file.onnx"),
        ("\udce9.onnx", {}, lamina.InvalidModel, r"\\xe9.onnx"),
        ("a\0b", {}, lamina.InvalidModel, "null character"),
        (MODEL[:-20], {}, lamina.InvalidModel, "cut off"),
        (b"", {}, lamina.InvalidModel, "empty"),
        (None, {}, lamina.InvalidModel, "a path or contiguous bytes, not NoneType"),
        (tiny_models.unknown_operator(), {}, lamina.Unsupported, "Frobnicate"),
        (MODEL, {"outputs": ["nothing"]}, lamina.InvalidInput, "nothing"),
        (MODEL, {"outputs": []}, lamina.InvalidInput, "outputs is empty"),
        (MODEL, {"outputs": iter([])}, lamina.InvalidInput, "outputs is empty"),
        (MODEL, {"threads": 0}, lamina.InvalidInput, "threads"),
        (MODEL, {"backend": "abacus"}, lamina.Error, "abacus"),
        (MODEL, {"precision": "f3"}, lamina.Error, "f3"),
        (MODEL, {"device": 9}, lamina.DeviceError, "9"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_refuses_a_bad_model_or_option(model, options, error, words):
    with pytest.raises(error, match=words):
        lamina.Session(model, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backend", None),
        ("backend", "\udce9"),
        ("device", "cpu"),
        ("precision", 32),
        ("threads", 2.0),
        ("threads", True),
        ("threads", 2**31),
        ("fuse", "no"),
        ("fallback", 2),
        ("outputs", 0),
        ("outputs", [0]),
        ("warmup", None),
        ("runs", 1e3),
        ("timeout", "1"),
    ],
)
def test_names_an_option_of_the_wrong_type(name, value):
    session = lamina.Session(MODEL)
    runner = session.prepare({"a": A.shape, "b": B.shape})
    calls = {"warmup": session.profile, "runs": session.profile, "timeout": runner.run}
    call, first = (calls[name], FEEDS) if name in calls else (lamina.Session, MODEL)
    with pytest.raises(lamina.InvalidInput, match=f"^{name} "):
        call(first, **{name: value})


@pytest.mark.parametrize(("off", "on"), [(0, 1), (np.False_, np.True_), (np.int8(0), np.int8(1))])
def test_options_may_be_numpys_numbers_and_switches_0_or_1(off, on):
    session = lamina.Session(MODEL, device=np.uint8(0), threads=np.int64(1), fuse=off, fallback=on)
    report = session.profile(FEEDS, warmup=np.int32(0), runs=np.int64(2))
    assert (report["runs"], report["machine"]["threads"]) == (2, 1)
    assert all(len(step["nodes"]) <= 1 for step in report["steps"])
    runner = session.prepare({"a": A.shape, "b": B.shape})
    assert_array_equal(runner.run(FEEDS, timeout=np.float32(60))["difference"], A - B)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({"a": A}, '"b"'),
        ({**FEEDS, "c": A}, '"c"'),
        ({"a": A, "b": B.T}, r"\[3,2\]"),
        ({"a": A, 0: B}, "a name must be a str"),
        (A, "must be a dict"),
    ],
)
def test_refuses_bad_feeds_and_stays_usable(feeds, words):
    session = lamina.Session(MODEL)
    with pytest.raises(lamina.InvalidInput, match=words):
        session.run(feeds)
    assert_array_equal(session.run(FEEDS)["difference"], A - B)


@pytest.mark.parametrize(
    "name", ["InvalidModel", "Unsupported", "InvalidInput", "DeviceError", "Cancelled"]
)
def test_errors_share_a_base_and_cross_processes(name):
    error = pickle.loads(pickle.dumps(getattr(lamina, name)("why")))
    assert isinstance(error, lamina.Error)
    assert (type(error).__module__, type(error).__name__, str(error)) == ("lamina", name, "why")


def test_devices_version_and_types():
    devices = {device["backend"]: device for device in lamina.devices()}
    assert devices["cpu"]["available"] is True
    assert set(devices["reference"]) == {
        "backend",
        "name",
        "available",
        "reason",
        "index",
        "software",
    }
    assert (devices["cpu"]["index"], devices["cpu"]["software"]) == (0, False)
    assert re.fullmatch(r"\d+\.\d+\.\d+", lamina.__version__)
    package = importlib.resources.files("lamina")
    assert (package / "py.typed").is_file()
    assert (package / "_native.pyi").is_file()
