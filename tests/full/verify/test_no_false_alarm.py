"""verify on every model of the benchmark."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[3]))

from bench.models import FEEDS, decoder_file, model_file, prompt

import lamina

# The exporters and the models' own packages warn of much.
pytestmark = pytest.mark.filterwarnings("ignore")


def check(path, feeds):
    report = lamina.Session(path).verify(feeds)
    assert report["ok"], [step for step in report["steps"] if not step["ok"]][:3]
    assert all(step["checked"] for step in report["steps"] if step["flops"] > 1e6)


@pytest.mark.parametrize("name", FEEDS)
def test_a_model_of_the_benchmark(name):
    check(model_file(name), FEEDS[name]())


def test_the_decoder():
    check(decoder_file(), prompt(3, past=20))
