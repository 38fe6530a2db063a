"""Each of the benchmark's models on an emulated processor with AVX-512, through the command."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT))

from bench.models import SHAPES, model_file, noise  # noqa: E402


def emulate(options, *arguments):
    command = [ROOT / "scripts/emulate-avx512", *options, shutil.which("lamina"), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_emulated_processor_gets_the_avx512_kernels():
    assert "(avx512)" in emulate([], "devices")


@pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", SHAPES)
def test_matches_onnx_runtime(name, tmp_path):
    path, feeds = model_file(name), noise(SHAPES[name])
    given, result = tmp_path / "x.npy", tmp_path / "out" / "y.npy"
    np.save(given, feeds["x"])
    result.parent.mkdir()

    emulate(
        ["--with", path, "--with", given, "--out", result.parent],
        *["run", path, "-i", given, "-o", result, "--no-fallback"],
    )

    (want,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert np.linalg.norm(np.load(result) - want) / np.linalg.norm(want) <= 5e-4
