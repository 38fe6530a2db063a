"""Each of the benchmark's models, on each instruction set that this processor has."""

from pathlib import Path

import pytest
from bench.models import SHAPES, model_file, noise

import lamina

# Asked of the system, so that Lamina cannot pass by overlooking an instruction set.
PROCESSOR_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
REQUIRED_FLAGS = {
    "avx512": {"avx512f", "avx512vl", "avx512dq", "avx512bw"},
    "avx2": {"avx2", "fma"},
    "baseline": set(),
}


@pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "isa", [isa for isa, flags in REQUIRED_FLAGS.items() if flags <= PROCESSOR_FLAGS]
)
@pytest.mark.parametrize("name", SHAPES)
def test_matches_onnx_runtime(name, isa, threads, monkeypatch, check_against_ort):
    monkeypatch.setenv("LAMINA_ISA", isa)
    path, feeds = model_file(name), noise(SHAPES[name])
    session = lamina.Session(path, threads=threads, fallback=False)

    assert session.profile(feeds, warmup=0, runs=1)["machine"]["isa"] == isa
    check_against_ort(session, path, feeds)
