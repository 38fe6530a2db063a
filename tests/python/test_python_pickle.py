"""A session pickles whole, and survives fork."""

import copy
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import threading
import warnings

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina
from python import tiny_models

MODEL = tiny_models.convolutions(layers=2)
FEEDS = {"x": np.random.default_rng(0).normal(size=(1, 4, 40, 40)).astype("float32")}


def again(session):
    return pickle.loads(pickle.dumps(session))


def assert_same(a, b, feeds=FEEDS):
    got, want = a.run(feeds), b.run(feeds)
    assert list(got) == list(want)
    for name in want:
        assert_array_equal(got[name], want[name])


@pytest.mark.parametrize("folder", ["модель 1", os.fsdecode(b"caf\xe9")], ids=["UTF-8", "Latin-1"])
@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_needs_no_file(tmp_path, external, folder):
    path = tmp_path / "saved" / "model.onnx"
    (path.parent / "data").mkdir(parents=True)
    saving = {"save_as_external_data": external, "size_threshold": 0, "location": "data/w"}
    onnx.save(onnx.load_from_string(MODEL), path, **saving)
    path = path.parent.rename(tmp_path / folder) / path.name
    sessions = [lamina.Session(path, map_weights=external)]
    sessions[0].nickname = "first"
    shutil.rmtree(path.parent)
    # More than can each hold a file.
    for _ in range(70):
        sessions.append(again(sessions[-1]))
    assert_same(sessions[-1], sessions[0])
    assert sessions[-1].nickname == "first"


def test_a_file_that_was_written_over_is_refused(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(MODEL)
    session = lamina.Session(path)
    path.write_bytes(tiny_models.convolutions(layers=3))
    with pytest.raises(pickle.PicklingError, match=r"model\.onnx.*changed"):
        pickle.dumps(session)
    assert_same(copy.copy(session), session)


def test_many_sessions_hold_few_files(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(MODEL)
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    sessions = [lamina.Session(path) for _ in range(200)]
    assert len(os.listdir("/proc/self/fd")) - before <= 64  # noqa: PTH208
    assert_same(again(sessions[-1]), sessions[0])


def test_options_are_kept_as_they_were_given():
    model = bytearray(tiny_models.sum_and_difference())
    b = np.float32([[1, 2, 3]])
    session = lamina.Session(model, outputs=iter(["raw"]), constants={"b": b}, limits={"nodes": 3})
    b[:] = model[:] = [0] * 3
    twin = again(session)
    assert twin.inputs == session.inputs
    assert_array_equal(twin.run({"a": [[1, 1, 1]]})["raw"], [[2, 3, 4]])


def test_scales_and_state_are_kept(tmp_path):
    scales = tmp_path / "scales.json"
    scales.write_text(json.dumps({"x": 256}), encoding="utf-8-sig")
    model = tiny_models.running_sum()
    session = lamina.Session(model, backend="int16", scales=scales, state={"next": "total"})
    scales.unlink()
    streams = [session.stream(), again(session).stream()]
    for _ in range(2):
        assert_same(*streams, {"x": [[0.3, 1.7, -2.2]]})


def test_a_pickle_of_version_1_still_opens():
    options = {"backend": "reference", "constants": {"b": [[1, 2, 3]]}, "outputs": ["raw"]}
    model = tiny_models.sum_and_difference()
    state = {
        "version": 1,
        "model": model,
        "external_data": {},
        "options": options,
        "attributes": {},
    }

    def load(state):
        # A new lamina.Session, the state, and the instruction to build.
        return pickle.loads(
            b"\x80\x02clamina\nSession\n)\x81" + pickle.dumps(state, 2)[2:-1] + b"b."
        )

    assert_array_equal(load(state).run({"a": [[1, 1, 1]]})["raw"], [[2, 3, 4]])
    with pytest.raises(lamina.Unsupported, match="version 2"):
        load(state | {"version": 2})


def test_a_spawned_process_runs_it():
    session = lamina.Session(MODEL)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        got = pool.apply(lamina.Session.run, (session, FEEDS))
    assert_array_equal(got["y"], session.run(FEEDS)["y"])


def test_a_child_runs_a_session_that_was_in_use_at_the_fork():
    model = tiny_models.convolutions(layers=40)
    session = lamina.Session(model, threads=2)
    feeds = {"x": FEEDS["x"][:, :, :33]}
    want = lamina.Session(model).run(feeds)["y"]
    stop = threading.Event()

    def plan_for_ever():
        for size in range(10**9):
            session.run({"x": np.ones((1, 4, 2 + size % 19, 2 + size % 17), np.float32)})
            if stop.is_set():
                return

    def fork_and_run():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if child := os.fork():
                return os.waitpid(child, 0)[1]
        try:
            signal.alarm(60)
            assert_allclose(session.run(feeds)["y"], want, rtol=1e-5, atol=1e-9)
            os._exit(0)
        finally:
            os._exit(1)

    planner = threading.Thread(target=plan_for_ever)
    planner.start()
    try:
        assert [fork_and_run() for _ in range(20)] == [0] * 20
    finally:
        stop.set()
        planner.join()
