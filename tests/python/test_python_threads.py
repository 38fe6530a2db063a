import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina
from python import tiny_models

MODEL = tiny_models.convolutions(layers=6)
FEEDS = {"x": np.ones((1, 4, 32, 32), "float32")}
SHAPES = {"x": FEEDS["x"].shape}


@contextlib.contextmanager
def repeating(call):
    """Repeats `call` on another thread, which is never made to give up the GIL.

    So the body starts either while that thread is inside a call that released the GIL, or when
    the thread has finished. Gives the thread's future.
    """
    stop = threading.Event()

    def repeat():
        for _ in range(100_000):
            call()
            if stop.is_set():
                return

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with ThreadPoolExecutor(1) as pool:
            try:
                yield pool.submit(repeat)
            finally:
                stop.set()
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("action", ["load", "run", "prepare", "explain", "profile", "runner"])
def test_the_gil_is_released(action):
    session = lamina.Session(MODEL, threads=1)
    runner = session.prepare(SHAPES)
    calls = {
        "load": lambda: lamina.Session(MODEL),
        "run": lambda: session.run(FEEDS),
        "prepare": lambda: session.prepare(SHAPES),
        "explain": lambda: session.explain(FEEDS),
        "profile": lambda: session.profile(FEEDS, warmup=0, runs=1),
        "runner": lambda: runner.run(FEEDS),
    }
    with repeating(calls[action]) as future:
        assert future.running()
    future.result()


def test_threads_share_a_session():
    generator = np.random.default_rng(1)
    feeds = [{"x": generator.normal(size=(1, 4, size, 9)).astype("float32")} for size in (5, 8, 21)]
    oracle = lamina.Session(MODEL, backend="reference")
    wants = [oracle.run(one)["y"] for one in feeds]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lamina.Session(MODEL).run, feeds * 40))
    for result, want in zip(results, wants * 40, strict=True):
        assert_allclose(result["y"], want, atol=1e-5)


def test_a_runner_refuses_a_second_thread():
    runner = lamina.Session(MODEL).prepare(SHAPES)
    want = runner.run(FEEDS)["y"]
    with (
        repeating(lambda: runner.run(FEEDS)) as future,
        pytest.raises(lamina.Error, match="another thread"),
    ):
        runner.run(FEEDS)
    future.result()
    assert_array_equal(runner.run(FEEDS)["y"], want)


def test_cancel_from_another_thread():
    runner = lamina.Session(MODEL, threads=1).prepare(SHAPES)
    want = runner.run(FEEDS)["y"]
    with repeating(lambda: runner.run(FEEDS)) as future:
        while not future.done():
            runner.cancel()
            threading.Event().wait(1e-4)
    assert isinstance(future.exception(), lamina.Cancelled)
    assert_array_equal(runner.run(FEEDS)["y"], want)
