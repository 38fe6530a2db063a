"""Each way to install, in a new environment and from outside the checkout."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
MODEL = ROOT / "examples/upscale/upscale.onnx"
RUNTIMES = r"(linux-vdso|ld-linux[\w-]*|lib(c|m|mvec|dl|z|pthread|gcc_s|stdc\+\+))\.so"
RUN = f"""
import numpy as np
session = lamina.Session({str(MODEL)!r})
feeds = {{session.inputs[0].name: np.random.default_rng(0).random((1, 3, 20, 30), np.float32)}}
(got,) = session.run(feeds).values()
"""


def run(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run("/usr/bin/python3", "-m", "venv", folder)
    (wheel,) = (ROOT / "build/wheel").glob("*.whl")
    run(folder / "bin/pip", "install", wheel if request.param == "wheel" else f"git+file://{ROOT}")
    return folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def package_in(environment):
    (package,) = environment.glob("lib/python*/site-packages/lamina")
    return package


def test_the_module_and_its_types(environment):
    printed = run(environment / "bin/python", "-c", f"import lamina{RUN}print(got.shape)")
    assert printed == "(1, 3, 40, 60)\n"
    assert {"py.typed", "_native.pyi"} <= {path.name for path in package_in(environment).iterdir()}


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_the_command(environment, backend):
    words = ["-i", ROOT / "examples/photos/cat.png", "--resize", "32", "-o", "cat.jpg"]
    run(environment / "bin/lamina", "run", MODEL, *words, "--backend", backend, "--no-fallback")
    assert Path("cat.jpg").read_bytes().startswith(b"\xff\xd8")


@pytest.mark.parametrize("environment", ["wheel"], indirect=True)
def test_the_wheel_needs_only_the_runtimes(environment):
    files = [path for path in package_in(environment).parent.glob("lamina*/**/*") if path.is_file()]
    # The libraries that it carries are found through these.
    programs = [p for p in files if p.read_bytes()[:4] == b"\x7fELF" and p.parent.suffix != ".libs"]
    assert len(programs) == 3
    for program in programs:
        for line in run("ldd", program).splitlines():
            assert str(environment) in line or re.search(RUNTIMES, line), (program, line)


@pytest.mark.parametrize(
    "order", ["lamina, torch, onnx, onnxruntime", "onnxruntime, onnx, torch, lamina"]
)
def test_one_process_holds_it_and_its_peers(environment, order):
    script = f"""
import sys
sys.path.append({sysconfig.get_path("purelib")!r})
import {order}{RUN}
assert lamina.__file__.startswith({str(environment)!r})
onnx.checker.check_model({str(MODEL)!r})
(want,) = onnxruntime.InferenceSession({str(MODEL)!r}).run(None, feeds)
(again,) = session.run({{name: torch.from_numpy(x) * 1 for name, x in feeds.items()}}).values()
print(np.allclose(got, want, atol=1e-4), np.array_equal(got, again))
"""
    assert run(environment / "bin/python", "-c", script) == "True True\n"
