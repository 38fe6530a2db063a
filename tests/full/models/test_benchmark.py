"""The benchmark itself: it drives every engine, and gives no time for a wrong answer."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from bench.chart import chart
from bench.engines import ENGINES, EngineError, reference_share
from bench.models import cached
from bench.race import Race, Timing, checked_error
from bench.shapes import Series, check_output
from bench.table import report


def race_of(model, failures=None, **milliseconds):
    timings = {name: Timing("1.0", 0.0, ms, 1.0, 2**20) for name, ms in milliseconds.items()}
    return Race(model, 1, timings, failures or {}, *([0.012, 0.8] if "lamina" in timings else []))


def row(text, title):
    line = next(line for line in text.splitlines() if line.startswith(f"| {title}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def benchmark(folder, *arguments):
    command = [sys.executable, "-m", "bench", *arguments, "--threads=1", "--rounds=2"]
    command += ["--json", folder / "results.json"]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True)
    return json.loads((folder / "results.json").read_text())


def test_every_engine_is_timed(tmp_path):
    (race,) = benchmark(tmp_path, "mobilenet_v2")["races"]
    assert (race["failures"], race["reference_share"]) == ({}, 0)
    assert race["timings"].keys() == ENGINES.keys()
    for timing in race["timings"].values():
        assert timing["run_ms"] > 0
        # The weights alone take 14 MB.
        assert timing["peak_bytes"] > 14e6


def test_a_peer_that_cannot_take_a_model_is_named(tmp_path):
    (race,) = benchmark(tmp_path, "silero_vad", "--engines=lamina,ncnn")["races"]
    assert race["timings"].keys() == {"lamina", "ort"}
    assert race["failures"]["ncnn"].startswith("skipped")


def test_a_capped_row_has_only_the_engines_that_can_be_capped(tmp_path):
    (race,) = benchmark(tmp_path, "mobilenet_v2_avx2")["races"]
    assert (race["timings"].keys(), race["failures"]) == ({"lamina", "openvino"}, {})
    assert 0.1 < race["ceiling_share"] < 1.5


def test_each_group_of_rows_has_its_own_mean():
    text = report(
        [race_of("minilm", lamina=1, ort=2), race_of("minilm_bf16", lamina=1, openvino=3)], [], ""
    )
    in_f32, in_bf16 = text.split("in bf16")
    assert row(in_f32, "Geometric mean")[2:4] == ["2.00x", "2.00x"]
    assert row(in_bf16, "Geometric mean")[2] == "3.00x"
    assert row(text, "Over ONNX Runtime") == ["", "1.00x", "1.00x"]


def test_the_chart_has_a_bar_for_each_ratio():
    races = [race_of("a<b", lamina=1, ort=2), race_of("c", lamina=2, ort=1)]
    picture = ElementTree.fromstring(chart(races))
    assert {"a<b", "2.00", "c", "0.50"} <= set(picture.itertext())
    *_, won, lost = [float(part.get("width")) for part in picture if part.tag.endswith("rect")]
    assert won / lost == pytest.approx(4, rel=0.02)


def test_both_series_of_new_shapes_are_timed(tmp_path):
    lengths, decoder = benchmark(tmp_path, "new_lengths", "decoder")["series"]
    for engine in ("lamina", "ort"):
        assert min(lengths["run_ms"][engine]["new"], lengths["run_ms"][engine]["repeat"]) > 0
        assert decoder["run_ms"][engine]["token"] > 0


def test_the_series_show_their_ratios():
    series = [
        Series("new_lengths", 1, {"lamina": {"new": 11, "repeat": 10}}, {}),
        Series("decoder", 1, {"ort": {"token": 0.6}, "lamina": {"token": 0.4}}, {}),
        Series("decoder", 2, {"ort": {"token": 0.5}}, {"lamina": "differs: why"}),
    ]
    text = report([], series, "machine")
    assert row(text, "Lamina") == ["1", "11.00", "10.00", "1.10x"]
    assert row(text, "1") == ["0.400", "0.600", "1.50x"]
    assert row(text, "2") == ["differs", "0.500", ""]


def test_a_wrong_token_is_refused():
    with pytest.raises(EngineError, match="token 1"):
        check_output("lamina", np.array([5, 100000]), np.array([5, 100001]))


def test_the_share_of_reference_kernels_is_by_time():
    steps = [{"backend": "cpu", "ms": 3}, {"backend": "reference", "ms": 1}]
    assert reference_share({"steps": steps}) == 0.25


@pytest.mark.parametrize("got", [[1.0, 1.01], [1.0, np.nan], [1.0, np.inf], [1.0]])
def test_a_wrong_answer_is_refused(got):
    with pytest.raises(EngineError, match="differs"):
        checked_error("lamina", np.array(got), np.ones(2))


def test_ratios_and_their_geometric_mean():
    races = [race_of("a", lamina=1, ort=2, ncnn=4), race_of("b", lamina=2, ort=16, ncnn=1)]
    text = report(races, [], "machine")
    assert row(text, "b") == ["2.0", "16.0", "1.0", "8.00x", "0.50x", "80%", "1.2%"]
    assert row(text, "Geometric mean")[-4:] == ["4.00x", "1.00x", "", ""]


def test_a_failure_is_named_and_leaves_no_mean():
    races = [race_of("a", lamina=1, ort=2), race_of("b", {"lamina": "fails: why"}, ort=2)]
    text = report(races, [], "machine")
    assert row(text, "b") == ["fails", "2.0", "", "", "", ""]
    assert row(text, "Geometric mean") == [""] * 6
    assert "Lamina fails: why" in text


def test_an_interrupted_export_leaves_nothing(tmp_path):
    def write(path):
        path.write_text("half")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        cached(tmp_path / "model.onnx", write)
    assert list(tmp_path.iterdir()) == []
