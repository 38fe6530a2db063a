"""A folder with the files that the manual's examples speak of."""

import shutil
import subprocess
import sys

import pytest

from full.docs import stand_ins
from full.docs.pages import ROOT

sys.path.append(str(ROOT))

from bench.models import CACHE, decoder_file, model_file


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    install = ["cmake", "--install", ROOT / "build/release", "--component", "library"]
    subprocess.run([*install, "--prefix", home / ".local"], check=True)
    return home


@pytest.fixture(scope="session")
def props(tmp_path_factory):
    folder = tmp_path_factory.mktemp("props")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples/photos/cat.png", folder)
    shutil.copy(ROOT / "examples/photos/rocket.jpg", folder / "cat.jpg")
    for name in ("silero_vad", "resnet18"):
        shutil.copy(model_file(name), folder / f"{name}.onnx")
    shutil.copy(decoder_file(), folder / "decoder.onnx")
    (folder / "model.onnx").write_bytes(stand_ins.classifier())
    (folder / "style.onnx").write_bytes(stand_ins.blur())
    (folder / "labels.txt").write_text("".join(f"class {n}\n" for n in range(1000)))
    for name in ("build", "package"):
        (folder / name).mkdir()
    for name in ("app.py", "package/module.py"):
        (folder / name).write_text("import onnxruntime\nprint(onnxruntime.InferenceSession)\n")
    for name in ("talk", "one", "two"):
        say = f"espeak-ng --stdout 'This is the file {name}' | sox - -r 16000 {name}.wav"
        subprocess.run(say, shell=True, check=True, cwd=folder)
    return folder


@pytest.fixture
def _workplace(props, home, tmp_path, monkeypatch):
    """Examples run in a copy of `props`, with the library in ~/.local and CUDA's emulator."""
    monkeypatch.chdir(shutil.copytree(props, tmp_path, dirs_exist_ok=True))
    monkeypatch.setenv("XDG_CACHE_HOME", str(CACHE.parents[1]))
    monkeypatch.setenv("HOME", str(home))
    emulator = ROOT / "build/release/tests/cuda_emulator"
    monkeypatch.setenv("LAMINA_NVRTC", str(emulator / "libcuda.so.1"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{emulator}:{home}/.local/lib")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
