"""explain, verify, profile and the cache of kernels, on each GPU backend."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import lamina
from gpu.targets import BACKENDS
from python import tiny_models

MODEL = tiny_models.convolutions()
FEEDS = {"x": np.random.default_rng(0).normal(size=(1, 4, 5, 7)).astype("float32")}

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def test_a_software_renderer_is_listed_as_one(backend):
    devices = [device for device in lamina.devices() if device["backend"] == backend]
    assert all(device["available"] for device in devices), devices
    assert [device["index"] for device in devices] == list(range(len(devices)))
    assert all(device["software"] for device in devices if "llvmpipe" in device["name"])
    with pytest.raises(lamina.DeviceError, match=f"no {backend} device {len(devices)}"):
        lamina.Session(MODEL, backend=backend, device=len(devices))


def test_a_missing_driver_is_named(backend, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    nowhere = str(tmp_path / "nothing.json")
    hidden = dict.fromkeys(
        ["VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES", "OCL_ICD_VENDORS"], nowhere
    )

    def command(*words):
        environment = os.environ | hidden
        return subprocess.run(["lamina", *words], capture_output=True, text=True, env=environment)

    listed = json.loads(command("devices", "--json").stdout)
    (device,) = (device for device in listed["devices"] if device["backend"] == backend)
    assert not device["available"]
    refusal = command("explain", tmp_path / "model.onnx", "--backend", backend)
    assert refusal.returncode == 3
    assert device["reason"] and device["reason"] in refusal.stderr


def test_a_profile_has_the_transfers_and_names_the_device(backend):
    report = lamina.Session(MODEL, backend=backend, fallback=False).profile(FEEDS, runs=3)
    first, *_, last = report["steps"]
    assert (first["kernel"], first["nodes"], first["bytes"]) == (
        "upload",
        [],
        2 * FEEDS["x"].nbytes,
    )
    assert first["reason"].endswith('needs "x" on the device')
    assert (last["kernel"], last["reason"]) == ("download", 'the caller needs "y" in host memory')
    assert {step["backend"] for step in report["steps"]} == {backend}
    assert all(step["ms"] >= 1e-3 for step in report["steps"] if step["flops"])
    name = next(device["name"] for device in lamina.devices() if device["backend"] == backend)
    assert report["machine"]["processor"].startswith(name)
    assert 0 < report["machine"]["peak_gflops"] < 1e6


def test_bench_says_where_it_ran_and_a_baseline_in_what_precision(backend, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)

    def command(words):
        words = f"lamina {words} model.onnx --shape x=1x4x5x7 --backend {backend}".split()
        return subprocess.run(words, cwd=tmp_path, check=True, capture_output=True, text=True)

    (tmp_path / "before.json").write_text(command("bench --runs 2 --json --precision f16").stdout)
    done = command("bench --runs 2 --steps --baseline before.json --max-slowdown 1000000%")
    assert "the precision f16, not f32" in done.stderr
    assert all(word in done.stdout for word in ("upload", "download", "device", "steps timed by"))


def test_verify_allows_f16_its_rounding_and_no_more(backend):
    session = lamina.Session(MODEL, backend=backend, precision="f16", fallback=False)
    report = session.verify(FEEDS)
    assert report["ok"]
    assert 1e-5 < max(step["error"] for step in report["steps"]) < 5e-3
    assert not session.verify(FEEDS, tolerance=1e-5)["ok"]
    overflow = session.verify({"x": FEEDS["x"] * 1e5})
    assert "inf" in overflow["steps"][overflow["first_failure"]]["difference"]


def test_a_second_process_finds_its_kernels_and_mends_damaged_ones(backend, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.save(tmp_path / "x.npy", FEEDS["x"])

    def run():
        words = f"run model.onnx -i x.npy -o y.npy --backend {backend} --cache-dir cache".split()
        subprocess.run(["lamina", *words], cwd=tmp_path, check=True, stdout=sys.stderr)
        files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
        return np.load(tmp_path / "y.npy"), {path: path.stat().st_mtime_ns for path in files}

    first, written = run()
    assert len(written) >= 3
    damaged = min(written)
    damaged.write_bytes(damaged.read_bytes()[:-9] + b"damaged!!")
    second, rewritten = run()
    assert_array_equal(second, first)
    assert [path for path in rewritten if rewritten[path] != written.get(path)] == [damaged]
    assert not damaged.read_bytes().endswith(b"damaged!!")


def test_a_weight_that_found_no_room_is_not_kept_half_made(backend):
    x, y = (tiny_models.value(name, [1, 512], "float16") for name in "xy")
    weights = {"w": np.ones((512, 512), np.float16)}
    model = tiny_models.build([helper.make_node("MatMul", ["x", "w"], ["y"])], [x], [y], weights)
    session = lamina.Session(model, backend=backend, fallback=False, limits={"memory_bytes": 4e6})
    for _ in range(2):
        with pytest.raises(lamina.DeviceError, match="memory_bytes"):
            session.run({"x": np.ones((1, 512), np.float16)})
