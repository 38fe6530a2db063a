"""Lamina and PyTorch in one process, on a real GPU. scripts/gpu-check runs these."""

import gc

import pytest
import torch
from torch.testing import assert_close

import lamina
from full.docs import stand_ins
from full.docs.pages import block_with
from python import tiny_models

MODEL = tiny_models.convolutions()
SHAPE = (1, 4, 5, 7)


def check(got, x):
    want = lamina.Session(MODEL).run({"x": x.cpu()})["y"]
    assert_close(got.cpu(), torch.from_numpy(want), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_default", [True, False])
def test_a_run_takes_its_place_on_the_current_stream(is_default):
    session = lamina.Session(MODEL, backend="cuda")
    runner = session.prepare({"x": SHAPE})
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        for _ in range(5):
            x, y = torch.zeros(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
            # The values arrive long after the run has been asked for.
            torch.cuda._sleep(50_000_000)
            x.normal_()
            assert runner.run({"x": x}, out={"y": y})["y"] is y
            copy = y.clone()
            kept = torch.from_dlpack(session.run({"x": x}, keep_on_device=True)["y"])
            assert kept.is_cuda
            check(kept, x)
            check(copy, x)


def test_views_are_read_and_written_where_they_are():
    x = torch.randn(1, 6, 7, 5, device="cuda").permute(0, 1, 3, 2)[:, 1:5]
    whole = torch.zeros(1, 4, 5, 9, device="cuda")
    lamina.Session(MODEL, backend="cuda").prepare({"x": SHAPE}).run(
        {"x": x}, {"y": whole[..., 1:8]}
    )
    check(whole[..., 1:8], x)
    assert not whole[..., ::8].any()


def test_a_run_inside_a_capture_is_refused():
    runner = lamina.Session(MODEL, backend="cuda").prepare({"x": SHAPE})
    x, y = torch.zeros(SHAPE, device="cuda"), torch.zeros(SHAPE, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="relaxed"):
        x.add_(1)
        with pytest.raises(lamina.InvalidInput, match="captured"):
            runner.run({"x": x}, {"y": y})


def test_memory_returns_when_sessions_end():
    def free_after_a_session():
        lamina.Session(MODEL, backend="cuda").run({"x": torch.ones(1, 4, 2000, 2000)})
        gc.collect()
        return torch.cuda.mem_get_info()[0]

    first = free_after_a_session()
    assert min(free_after_a_session() for _ in range(3)) > first - (16 << 20)


def test_the_example_in_the_manual():
    names = {"torch": torch, "session": lamina.Session(stand_ins.blur(), backend="cuda")}
    exec(block_with("docs/cuda.md", "torch.from_dlpack"), names)
    want = lamina.Session(stand_ins.blur()).run({"x": names["x"].cpu()})["y"]
    assert_close(names["y"].cpu(), torch.from_numpy(want), rtol=1e-4, atol=1e-4)
