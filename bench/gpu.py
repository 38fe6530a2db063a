"""Times Lamina's vulkan backend beside ncnn's, on the same device, and prints Markdown.

The exit status is 1 if Lamina fails on a model or differs from ONNX Runtime.
"""

# The linters run without the other engines.
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike

import lamina
from bench.__main__ import count, describe_machine, one_of
from bench.engines import ENGINES, EngineError, Run, Task
from bench.models import FEEDS, SHAPES, model_file
from bench.race import Timing, checked_error, summarise
from bench.worker import Worker, take_turns

MODELS = ["resnet18", "mobilenet_v2", "unet", "style", "conv1d"]


def load_lamina(precision: str, device: int, tune: bool, task: Task, files: list[Path]) -> Run:
    session = lamina.Session(
        files[0], backend="vulkan", device=device, precision=precision, fallback=False, tune=tune
    )
    return lambda: session.run(task.feeds)[task.output]


def load_ncnn(precision: str, device_name: str, task: Task, files: list[Path]) -> Run:
    """With f16 storage or none, and always with sums in f32, as Lamina has them."""
    import ncnn

    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(names.index(device_name))
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = precision == "f16"
    net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = net.opt.use_bf16_packed = False
    if net.load_param(str(files[0])) or net.load_model(str(files[1])):
        raise RuntimeError("the converted model does not load")
    image = ncnn.Mat(task.feeds["x"][0]).clone()

    def run() -> ArrayLike:
        with net.create_extractor() as extractor:
            extractor.input("in0", image)
            return np.array(extractor.extract("out0")[1])

    return run


def race(
    model: str, precision: str, device_name: str, settings: argparse.Namespace
) -> list[Timing | str]:
    """Lamina's timing and ncnn's, or why there is none."""
    path = model_file(model)
    task = Task(model, path, FEEDS[model](), onnx.load(path).graph.output[0].name, 1)
    with closing(Worker(take_turns, ENGINES["ort"], task)) as oracle:
        want = oracle.receive().output
    loaders = {
        "lamina": partial(load_lamina, precision, settings.device, settings.tune),
        "ncnn": partial(load_ncnn, precision, device_name),
    }
    results: dict[str, Timing | str] = {}
    with ExitStack() as stack:
        entrants = {}
        for name, load in loaders.items():
            engine = replace(ENGINES[name], load=load)
            worker = stack.enter_context(closing(Worker(take_turns, engine, task)))
            try:
                first = worker.receive()
                error = checked_error(name, first.output, want, quantized=precision == "f16")
                entrants[name] = (worker, first, error)
            except EngineError as failure:
                results[name] = str(failure).partition(":")[0]
        rounds = [
            {name: worker.turn() for name, (worker, _, _) in entrants.items()}
            for _ in range(settings.rounds)
        ]
        for name, (_, first, error) in entrants.items():
            results[name] = summarise(first, error, [turns[name] for turns in rounds])
    return [results[name] for name in loaders]


def row(model: str, precision: str, ours: Timing | str, theirs: Timing | str) -> str:
    both = (ours, theirs)
    times = [entry if isinstance(entry, str) else f"{entry.run_ms:,.1f}" for entry in both]
    errors = ["" if isinstance(entry, str) else f"{entry.error:.0e}" for entry in both]
    ratio = ""
    if isinstance(ours, Timing) and isinstance(theirs, Timing):
        ratio = f"{theirs.run_ms / ours.run_ms:.2f}"
    return "| " + " | ".join([model, precision, *times, ratio, *errors]) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench gpu", description=__doc__)
    names = [*SHAPES, "conv1d"]
    parser.add_argument(
        "models", nargs="*", type=one_of(names), help=f"default: {' '.join(MODELS)}"
    )
    parser.add_argument("--device", type=int, default=0, help="as `lamina devices` counts them")
    parser.add_argument("--rounds", type=count, default=5, help="turns that each engine takes")
    parser.add_argument("--tune", action="store_true", help="have Lamina time its tiles first")
    settings = parser.parse_args()
    devices = [device for device in lamina.devices() if device["backend"] == "vulkan"]
    if not devices[0]["available"] or settings.device not in range(len(devices)):
        parser.error(devices[0]["reason"] or f"there is no vulkan device {settings.device}")
    device = devices[settings.device]

    kind = ", a software renderer: this says nothing of a GPU" if device["software"] else ""
    print(f"Vulkan on {device['name']}{kind}. {describe_machine()}.\n")
    print("| Model | Precision | Lamina, ms | ncnn, ms | ncnn / Lamina | Lamina's error | ncnn's |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    failed = False
    for model in settings.models or MODELS:
        for precision in ("f32", "f16"):
            ours, theirs = race(model, precision, device["name"], settings)
            print(row(model, precision, ours, theirs), flush=True)
            failed = failed or isinstance(ours, str)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
