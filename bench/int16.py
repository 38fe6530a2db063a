"""Times a frame on the int16 backend against the other engines in f32, and prints Markdown.

Each engine has its own process and one thread, and they take turns. The exit status is 1 if Lamina
fails, or is further than 40 dB from ONNX Runtime.
"""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bench.engines import ENGINES, Engine, Run, Task
from bench.models import CACHE, Feeds, cached
from bench.race import Race, race_engines

FEATURES, WIDTH, LAYERS = 440, 1024, 6
BANDS, HIDDEN = 80, 512


class Sketch:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def weight(self, fan: int, *shape: int) -> str:
        name = f"weight{len(self.weights)}"
        values = self.rng.normal(0, math.sqrt(2 / fan), shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def add(self, kind: str, inputs: list[str], outputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def save(self, feeds: Feeds, outputs: dict[str, list[int]], path: Path) -> None:
        def declare(name: str, shape: Any) -> Any:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        graph = helper.make_graph(
            self.nodes,
            path.stem,
            [declare(name, x.shape) for name, x in feeds.items()],
            [declare(name, shape) for name, shape in outputs.items()],
            self.weights,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        path.write_bytes(model.SerializeToString())


def write_acoustic(feeds: Feeds, path: Path) -> None:
    """Affine layers with ReLU between them."""
    sketch, x, width = Sketch(), "x", FEATURES
    for layer in range(LAYERS):
        is_last = layer == LAYERS - 1
        inputs = [x, sketch.weight(width, WIDTH, width), sketch.weight(200, WIDTH)]
        x, width = sketch.add("Gemm", inputs, ["y" if is_last else f"sums{layer}"], transB=1), WIDTH
        x = x if is_last else sketch.add("Relu", [x], [f"layer{layer}"])
    sketch.save(feeds, {"y": [1, WIDTH]}, path)


def write_lstm(feeds: Feeds, path: Path) -> None:
    """One step of two layers, which takes and gives their state, as PyTorch exports it."""
    sketch, x, width = Sketch(), "x", BANDS
    sketch.weights.append(numpy_helper.from_array(np.array([1]), "axes"))
    outputs = ["y"]
    for layer, name in enumerate(["between", "y"]):
        weights = [sketch.weight(2 * size, 1, 4 * HIDDEN, size) for size in (width, HIDDEN)]
        inputs = [x, *weights, sketch.weight(200, 1, 8 * HIDDEN), "", f"h{layer}", f"c{layer}"]
        outputs += [f"hidden{layer}", f"cell{layer}"]
        steps = sketch.add("LSTM", inputs, [f"steps{layer}", *outputs[-2:]], hidden_size=HIDDEN)
        x, width = sketch.add("Squeeze", [steps, "axes"], [name]), HIDDEN
    sketch.save(feeds, {name: [1, 1, HIDDEN] for name in outputs}, path)


def draw(shapes: dict[str, tuple[int, ...]], seed: int) -> Feeds:
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


MODELS: dict[str, tuple[Callable[[Feeds, Path], None], dict[str, tuple[int, ...]]]] = {
    "acoustic": (write_acoustic, {"x": (1, FEATURES)}),
    "lstm": (
        write_lstm,
        {"x": (1, 1, BANDS), **dict.fromkeys(["h0", "c0", "h1", "c1"], (1, 1, HIDDEN))},
    ),
}


def load_integers(task: Task, files: list[Path]) -> Run:
    """Calibrated on other frames than the one that is timed. Floats go in and come out."""
    import lamina

    scales = lamina.calibrate(
        files[0], [[draw(MODELS[task.name][1], seed) for seed in range(1, 33)]]
    )
    session = lamina.Session(files[0], backend="int16", scales=scales, threads=1, fallback=False)
    return lambda: session.run(task.feeds)[task.output]


RIVALS = {"int16": Engine("Lamina int16", "lamina", "lamina", load_integers), **ENGINES}


def row_of(race: Race) -> str:
    cells = [
        f"{1e3 * race.timings[name].run_ms:.0f}"
        if name in race.timings
        else race.failures[name].partition(":")[0]
        for name in RIVALS
    ]
    ours = race.timings["int16"]
    fastest = min(t.run_ms for name, t in race.timings.items() if RIVALS[name].package != "lamina")
    figures = [f"{fastest / ours.run_ms:.2f}", f"{-20 * math.log10(ours.error):.0f} dB"]
    return f"| {' | '.join([race.model, *cells, *figures])} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench int16", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="turns of each engine; default: 15")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    titles = ["Frame, µs", *(engine.title for engine in RIVALS.values()), "Lead", "SNR"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    for name, (write, shapes) in MODELS.items():
        feeds = draw(shapes, 0)
        path = cached(CACHE / f"{name}.onnx", partial(write, feeds))
        race = race_engines(Task(name, path, feeds, "y", 1), RIVALS, rounds)
        if "int16" in race.failures or race.timings["int16"].error > 0.01:
            sys.exit(f"{name}: Lamina {race.failures.get('int16', 'is too far from ONNX Runtime')}")
        print(row_of(race), flush=True)


if __name__ == "__main__":
    main()
