"""Over many runs and loads, and over none, nothing builds up. Each case has a process to itself."""

import subprocess
import sys
from pathlib import Path

import pytest

START = """
import time
import numpy as np
import lamina
from python import tiny_models

def resident_kib():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * 4

def growth_kib(work, count):
    for index in range(count // 5):
        work(index)
    before = resident_kib()
    for index in range(count):
        work(index)
    return resident_kib() - before

model = tiny_models.convolutions(layers=3)
session = lamina.Session(model, threads=2)
def image(height, width):
    return {"x": np.ones((1, 4, height, width), np.float32)}
"""


def measure(code):
    command = [sys.executable, "-c", START + code]
    folder = Path(__file__).parents[1]
    return float(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(
    ("work", "count"),
    [
        ("session.run(image(4 + index % 3, 5))", 100_000),
        ("session.run(image(2 + index % 37, 2 + index % 41))", 10_000),
        ("lamina.Session(model).run(image(32, 32))", 1_000),
    ],
    ids=["runs", "new sizes", "loads"],
)
def test_memory_is_flat(work, count):
    # The smallest block that malloc gives, lost in each of the runs, would be three times this.
    assert measure(f"print(growth_kib(lambda index: {work}, {count}))") < 1024


def test_an_idle_session_uses_no_processor():
    seconds = measure("""
session.run(image(200, 200))
time.sleep(0.5)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before)
""")
    assert seconds < 0.01
