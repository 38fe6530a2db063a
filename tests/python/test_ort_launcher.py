"""`python -m lamina.ort`, always in a process of its own, since other tests need the real one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lamina.ort
from python.tiny_models import identity

CLIENT = """
import multiprocessing, sys
import onnxruntime

def infer(path):
    session = onnxruntime.InferenceSession(path)
    return type(session).__module__, session.run(None, {"x": [1, 2]})[0].tolist()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(infer(sys.argv[1]), pool.apply(infer, [sys.argv[1]]), sys.argv[2:])
    sys.exit(7)
"""

IMPORTS = """
import importlib.metadata, importlib.util
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidProtobuf, NoSuchFile
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
import onnxruntime.capi._pybind_state
import lamina.ort

assert InferenceSession is lamina.ort.InferenceSession
assert onnxruntime.capi._pybind_state.get_device() == "CPU"
assert importlib.util.find_spec("onnxruntime")
assert not importlib.util.find_spec("onnxruntime.quantization")
print(importlib.metadata.version("onnxruntime"), onnxruntime.__version__)
"""


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("target", [["client.py"], ["-m", "client"]])
def test_a_client_and_its_workers_get_lamina(target, tmp_path):
    (tmp_path / "client.py").write_text(CLIENT)
    (tmp_path / "model.onnx").write_bytes(identity([2]))
    result = python("-m", "lamina.ort", *target, "model.onnx", "--help", "a b", cwd=tmp_path)
    answer = ("lamina.ort", [1.0, 2.0])
    assert (result.stdout, result.stderr) == (f"{answer} {answer} ['--help', 'a b']\n", "")
    assert result.returncode == 7


def test_the_real_package_need_not_be_installed(tmp_path):
    # Without site-packages, these are all that can be imported.
    site = Path(np.__file__).parents[1]
    for package in (Path(lamina.__file__).parent, site / "numpy", site / "numpy.libs"):
        (tmp_path / package.name).symlink_to(package)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "ModuleNotFoundError" in python("-S", "-c", IMPORTS, env=environment).stderr

    result = python("-S", "-m", "lamina.ort", "-c", IMPORTS, env=environment)
    assert (result.stdout.split(), result.stderr) == ([lamina.ort.__version__] * 2, "")


@pytest.mark.parametrize("start", [["-O", "-m", "lamina.ort"], ["-Omlamina.ort"]])
def test_the_interpreters_flags_are_kept(start):
    assert python(*start, "-c", "print(__debug__)").stdout == "False\n"


def test_a_copy_beside_the_script_is_reported(tmp_path):
    (tmp_path / "onnxruntime.py").touch()
    (tmp_path / "client.py").touch()
    result = python("-m", "lamina.ort", tmp_path / "client.py")
    assert result.returncode == 2
    assert "would be imported instead" in result.stderr


@pytest.mark.parametrize(("arguments", "status"), [([], 2), (["-I", "a.py"], 2), (["--help"], 0)])
def test_usage(arguments, status):
    result = python("-m", "lamina.ort", *arguments)
    assert result.returncode == status
    assert (result.stderr if status else result.stdout).startswith("usage:")
