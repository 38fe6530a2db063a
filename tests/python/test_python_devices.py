"""Tensors that stay on a device, and the options for GPUs."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina
from python import tiny_models

MODEL = tiny_models.convolutions()
X = np.random.default_rng(0).normal(size=(1, 4, 5, 7)).astype("float32")
AVAILABLE = {device["backend"] for device in lamina.devices() if device["available"]}


def stand_in():
    return lamina.DeviceTensor(
        SimpleNamespace(to_host=X.copy, cuda_device=lambda: None), 1, X.dtype, X.shape
    )


def test_a_device_tensor_gives_copies():
    tensor = stand_in()
    assert repr(tensor) == "DeviceTensor(shape=(1, 4, 5, 7), dtype=float32)"
    assert tensor.__dlpack_device__() == X.__dlpack_device__()
    for array in tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor):
        assert_array_equal(array, X, strict=True)
    assert np.asarray(tensor, "float64").dtype == np.float64
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(tensor, copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)


def test_a_device_tensor_is_no_buffer():
    runner = lamina.Session(MODEL).prepare({"x": X.shape})
    with pytest.raises(lamina.InvalidInput, match="must be in host memory"):
        runner.run({"x": X}, out={"y": stand_in()})


@pytest.mark.parametrize("backend", sorted(AVAILABLE - {"int16"}))
def test_a_kept_result_is_fed_like_an_array(backend):
    session = lamina.Session(MODEL, backend=backend)
    kept = session.run({"x": X}, keep_on_device=True)["y"]
    assert type(kept) is (np.ndarray if backend in ("cpu", "reference") else lamina.DeviceTensor)
    assert (kept.shape, kept.dtype) == (X.shape, X.dtype)
    once = session.run({"x": X})["y"]
    assert_array_equal(np.asarray(kept), once)

    feeds, twice = {"x": kept}, session.run({"x": once})["y"]
    assert_array_equal(session.run(feeds)["y"], twice, strict=True)
    assert_array_equal(session.prepare({"x": X.shape}).run(feeds)["y"], twice)
    assert_array_equal(session.stream().run(feeds)["y"], twice)
    assert session.explain(feeds)["steps"]
    assert session.profile(feeds, warmup=0, runs=1)["steps"]
    assert session.verify(feeds)["ok"]
    assert session.verify({"x": X}, expect={"y": kept})["ok"]
    assert_allclose(lamina.Session(MODEL).run(feeds)["y"], twice, atol=1e-5)
    assert_allclose(lamina.Session(MODEL, constants=feeds).run({})["y"], twice, atol=1e-5)


def test_int16_keeps_its_results_on_the_host():
    scales = lamina.calibrate(MODEL, [[{"x": X}]])
    session = lamina.Session(MODEL, backend="int16", scales=scales)
    kept = session.run({"x": X}, keep_on_device=True)["y"]
    assert type(kept) is np.ndarray
    assert_array_equal(kept, session.run({"x": X})["y"], strict=True)


def test_the_cpu_has_nothing_to_tune_or_cache(tmp_path):
    for folder in tmp_path / "kernels", "":
        lamina.Session(MODEL, cache_dir=folder, tune=True).run({"x": X})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "misuse"),
    [
        ("cache_dir", lambda: lamina.Session(MODEL, cache_dir=3)),
        ("cache_dir", lambda: lamina.Session(MODEL, cache_dir="a\0b")),
        ("tune", lambda: lamina.Session(MODEL, tune="yes")),
        ("keep_on_device", lambda: lamina.Session(MODEL).run({"x": X}, keep_on_device=None)),
        ("texture", lambda: lamina.Session(MODEL).profile({"x": X}, texture=2)),
    ],
)
def test_an_option_of_the_wrong_type(name, misuse):
    with pytest.raises(lamina.InvalidInput, match=f"^{name} must be"):
        misuse()


def test_listing_the_devices_loads_no_driver():
    program = "import lamina; lamina.devices(); print(open('/proc/self/maps').read())"
    maps = subprocess.run(
        [sys.executable, "-c", program], check=True, stdout=subprocess.PIPE
    ).stdout
    assert b"_native" in maps
    assert b"LLVM" not in maps
