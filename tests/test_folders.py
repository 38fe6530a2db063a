"""A folder includes only those above it in the architecture's table."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "lamina", "base", "graph", "ops", "onnx", "passes", "runtime", "backends", "inspect", "api"
]  # fmt: skip


def included(folder):
    """(file, first folder of the include) for each of the project's own includes."""
    files = [path for path in folder.rglob("*") if path.suffix in (".h", ".cpp")]
    assert files
    for path in files:
        for name in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE):
            yield str(path.relative_to(ROOT)), name


def test_the_table_lists_every_folder():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(LAYERS[1:])


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_above_it(layer):
    folder = ROOT / ("include" if layer == "lamina" else "src") / layer
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert [entry for entry in included(folder) if entry[1] not in allowed] == []


@pytest.mark.parametrize("front_end", ["cli", "python", "examples"])
def test_a_front_end_includes_only_public_headers(front_end):
    assert [entry for entry in included(ROOT / front_end) if entry[1] in LAYERS[1:]] == []
