"""Each page's examples run as they are written, in the page's order."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from full.docs import stand_ins
from full.docs.pages import PAGES, ROOT, blocks_of

pytestmark = pytest.mark.usefixtures("_workplace")

# Each of these builds Lamina anew, installs packages or trains, which together takes an hour.
LONG_COMMANDS = (
    "cmake ", "build/dev/", "PYTHONPATH=build/dev/", "scripts/", "sudo apt-get", "python3 -m venv",
    "pip install", "~/.cache/lamina/bench-venv/bin/python examples/upscale/train.py",
)  # fmt: skip
# Blocks that need a cluster or a GPU, and the tests that run them.
ELSEWHERE = {
    "import ray": "tests/full/ray/test_cluster.py",
    "torch.from_dlpack": "tests/full/cuda/test_beside_pytorch.py",
}

# What a page's Python takes for granted, and what should hold after it.
GIVEN = {
    "camera": "frame = np.zeros((1, 720, 1280, 4), 'uint8')",
    "deform-conv": """import torch
x, offset, mask = torch.ones(1, 4, 8, 8), torch.zeros(1, 18, 8, 8), torch.ones(1, 9, 8, 8)
weight, bias = torch.ones(2, 4, 3, 3), torch.ones(2)""",
    "inspect": """import json
from pathlib import Path
session, feeds = lamina.Session('model.onnx'), {'x': np.ones((1, 3, 224, 224), 'f')}""",
    "int16": "frames = np.random.default_rng(0).uniform(-1, 1, (4, 1, 512)).astype('f')",
    "python": """from python.tiny_models import identity
encoder = lamina.Session(identity(names=[('x', 'features')]))
decoder = lamina.Session(identity(names=[('features', 'mask')]))""",
}
THEN = {
    "camera": "styled.shape == frame.shape and styled.dtype == 'uint8'",
    "cuda": "abs(session.run({'x': np.ones((1, 3, 224, 224), 'f')})['y'] - 3).max() < 0.01",
    "deform-conv": "y[0, 0, 3, 3] == 37",
    "inspect": "json.loads(Path('trace.json').read_text())['traceEvents']",
    "int16": "stream.run({'input': frames[0]})['output'].shape == (1, 1)",
    "python": "mask.shape == image.shape and y.shape == (1, 1000) and y.min() == 0",
    "streams": "len(results) == 8",
}
PRINTS = {
    "README": "Egyptian cat",
    "c": "320x240",
    "command": "class ",
    "cpu": "matmul_bf16",
    "ort": "lamina.ort",
    "quantized": "quantized_matmul",
    "streams": "(1, 4, 22, 64)",
}


def commands_of(code):
    return code.replace("\\\n", "").splitlines()


def examples_of(page):
    examples = []
    for language, code in blocks_of(page):
        if language == "sh":
            short = [line for line in commands_of(code) if not line.startswith(LONG_COMMANDS)]
            code = "\n".join(short)
        if code and not any(words in code for words in ELSEWHERE):
            examples.append((language, code))
    return examples


def run(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_shell(blocks):
    # Whether one run is slower than another is chance here, so that verdict may go either way.
    script = re.sub(r"--max-slowdown.*", r"\g<0> || (($? == 1))", "\n".join(blocks))
    return run("bash", "-e", "-c", script)


def run_python(name, blocks):
    lines = ["import lamina", "import numpy as np", GIVEN.get(name, ""), *blocks]
    if name in THEN:
        lines.append(f"assert {THEN[name]}")
    return run(sys.executable, "-c", "\n".join(lines))


def run_program(name, language, blocks):
    """A program in programs/ includes the blocks, and fails if their results are wrong."""
    source = Path(__file__).with_name("programs") / f"{name}.{language}"
    for number, code in enumerate(blocks, 1):
        assert f'#include "example_{number}.h"' in source.read_text()
        Path(f"example_{number}.h").write_text(code)
    flags = {
        "c": "-std=c99 firmware/vad.c -Ifirmware",
        "cpp": "-std=c++17 -I$HOME/.local/include -L$HOME/.local/lib -llamina -lEGL -lGLESv2"
        " $LAMINA_NVRTC -lstdc++ -lm",
    }
    build = f"cc {shlex.quote(str(source))} -I. {flags[language]} -o program"
    return run("bash", "-c", f"{build} && ./program")


def run_on_a_processor_with_bfloat16(monkeypatch):
    words = [ROOT / "scripts/emulate-avx512", "--amx", "--with", "model.onnx"]
    words.append(shutil.which("lamina"))
    Path("model.onnx").write_bytes(stand_ins.linear(rows=64, inputs=256, outputs=256))
    Path("lamina").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    Path("lamina").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page)])
def test_a_page(page, monkeypatch):
    name = Path(page).stem if "examples" not in page else Path(page).parent.name
    if name == "cpu":
        run_on_a_processor_with_bfloat16(monkeypatch)
    if name == "quantized":
        Path("model.onnx").write_bytes(stand_ins.linear(rows="rows", inputs=16, outputs=64))

    by_language = {}
    for language, code in examples_of(page):
        by_language.setdefault(language, []).append(code)
    printed = ""
    for language, blocks in by_language.items():
        if language == "sh":
            printed += run_shell(blocks)
        elif language == "python":
            printed += run_python(name, blocks)
        else:
            printed += run_program(name, language, blocks)
    assert PRINTS.get(name, "") in printed


def test_the_lists_name_only_what_the_pages_have():
    blocks = [code for page in PAGES for _, code in blocks_of(page)]
    commands = [command for code in blocks for command in commands_of(code)]
    for start in LONG_COMMANDS:
        assert any(command.startswith(start) for command in commands), start
    for words, test in ELSEWHERE.items():
        assert sum(words in code for code in blocks) == 1
        assert re.search(rf'block_with\(.*"{words}"\)', (ROOT / test).read_text())
