"""The benchmark itself: it drives every engine, and gives no time for a wrong answer."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bench.engines import ENGINES
from bench.models import cached
from bench.race import Race, Timing, checked_error
from bench.table import report
from bench.worker import EngineError


def race_of(model, failures=None, **milliseconds):
    timings = {name: Timing("1.0", 0.0, ms, 1.0, 2**20) for name, ms in milliseconds.items()}
    return Race(model, 1, timings, failures or {})


def row(text, title):
    line = next(line for line in text.splitlines() if line.startswith(f"| {title}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_every_engine_is_timed(tmp_path):
    command = [sys.executable, "-m", "bench", "mobilenet_v2", "--threads=1", "--rounds=2"]
    command += ["--json", tmp_path / "results.json"]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True)

    (race,) = json.loads((tmp_path / "results.json").read_text())["races"]
    assert race["failures"] == {}
    assert race["timings"].keys() == ENGINES.keys()
    for timing in race["timings"].values():
        assert timing["run_ms"] > 0
        # The weights alone take 14 MB.
        assert timing["peak_bytes"] > 14e6


@pytest.mark.parametrize("got", [[1.0, 1.01], [1.0, np.nan], [1.0, np.inf], [1.0]])
def test_a_wrong_answer_is_refused(got):
    with pytest.raises(EngineError, match="differs"):
        checked_error("lamina", np.array(got), np.ones(2))


def test_ratios_and_their_geometric_mean():
    races = [race_of("a", lamina=1, ort=2, ncnn=4), race_of("b", lamina=2, ort=16, ncnn=1)]
    text = report(races, "machine")
    assert row(text, "b") == ["2.0", "16.0", "1.0", "8.00x", "0.50x"]
    assert row(text, "Geometric mean")[-2:] == ["4.00x", "1.00x"]


def test_a_failure_is_named_and_leaves_no_mean():
    races = [race_of("a", lamina=1, ort=2), race_of("b", {"lamina": "fails: why"}, ort=2)]
    text = report(races, "machine")
    assert row(text, "b") == ["fails", "2.0", "", ""]
    assert row(text, "Geometric mean") == [""] * 4
    assert "Lamina fails: why" in text


def test_an_interrupted_export_leaves_nothing(tmp_path):
    def write(path):
        path.write_text("half")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        cached(tmp_path / "model.onnx", write)
    assert list(tmp_path.iterdir()) == []
