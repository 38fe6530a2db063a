"""Times deformable convolution against ONNX Runtime and torchvision, and prints Markdown.

Each engine has its own process, and they take turns. The exit status is 1 if their results differ.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import lamina

Arrays = dict[str, NDArray[np.float32]]
# Each gives its results, of which the first is compared between engines.
Operations = dict[str, Callable[[], Any]]

FEEDS = ("input", "offset", "mask")
# The products that each operation has.
PRODUCTS = {
    "forward": 1,
    "filter gradient": 1,
    "data gradients": 1,
    "backward": 2,
    "forward and backward": 3,
}


@dataclass(frozen=True)
class Layer:
    """3x3 with a padding of 1, a mask, a bias, and offsets that are uniform in [-10, 10]."""

    batch: int
    inputs: int
    outputs: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"N {self.batch}, C {self.inputs}, OC {self.outputs}, {self.height}x{self.width}"

    @property
    def flops(self) -> int:
        return 2 * 9 * self.batch * self.inputs * self.outputs * self.height * self.width

    def draw(self) -> Arrays:
        rng = np.random.default_rng(0)

        def uniform(reach: float, *shape: int) -> NDArray[np.float32]:
            return (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(2 * reach)

        size = (self.height, self.width)
        return {
            "input": uniform(1, self.batch, self.inputs, *size),
            "offset": uniform(10, self.batch, 18, *size),
            "mask": uniform(1, self.batch, 9, *size),
            "weight": uniform(0.1, self.outputs, self.inputs, 3, 3),
            "bias": uniform(1, self.outputs),
            "output": uniform(1, self.batch, self.outputs, *size),
        }


LAYERS = [Layer(64, 64, 256, 56, 56), Layer(1, 256, 256, 50, 76)]


def onnx_file(arrays: Arrays) -> bytes:
    def declare(name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, arrays[name].shape)

    inputs = ["input", "weight", "offset", "bias", "mask"]
    graph = helper.make_graph(
        [helper.make_node("DeformConv", inputs, ["output"], pads=[1] * 4)],
        "deform",
        [declare(name) for name in FEEDS],
        [declare("output")],
        [numpy_helper.from_array(arrays[name], name) for name in ("weight", "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)
    return bytes(model.SerializeToString())


def lamina_session(arrays: Arrays, threads: int, device: str) -> Operations:
    session = lamina.Session(onnx_file(arrays), threads=threads, fallback=False)
    runner = session.prepare()
    feeds = {name: arrays[name] for name in FEEDS}
    return {"forward": lambda: list(runner.run(feeds, out={"output": arrays["output"]}).values())}


def ort_session(arrays: Arrays, threads: int, device: str) -> Operations:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx_file(arrays), options)
    binding = session.io_binding()
    for name in FEEDS:
        binding.bind_cpu_input(name, arrays[name])
    output = arrays["output"]
    binding.bind_output("output", "cpu", 0, np.float32, output.shape, output.ctypes.data)

    def forward() -> Any:
        session.run_with_iobinding(binding)
        return [output]

    return {"forward": forward}


def through_pytorch(function: Any, arrays: Arrays, threads: int, device: str) -> Operations:
    import torch

    torch.set_num_threads(threads)
    tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    gradient = tensors.pop("output")

    def finished(results: Any) -> Any:
        if device == "cuda":
            torch.cuda.synchronize()
        return results

    def forward(*learned: str) -> tuple[Any, list[Any]]:
        own = {name: t.detach().requires_grad_(name in learned) for name, t in tensors.items()}
        return function(**own, padding=1), [own[name] for name in learned]

    def backward(output: Any, leaves: list[Any]) -> Any:
        return finished(torch.autograd.grad(output, leaves, gradient, retain_graph=True))

    operations: Operations = {
        "forward": lambda: finished(forward()),
        "forward and backward": lambda: backward(*forward(*tensors)),
    }
    if device == "cuda":
        for_all = forward(*tensors)
        operations["backward"] = lambda: backward(*for_all)
    # torchvision always computes every gradient.
    if function.__module__.startswith("lamina"):
        for_filter, for_data = forward("weight", "bias"), forward(*FEEDS)
        operations["filter gradient"] = lambda: backward(*for_filter)
        operations["data gradients"] = lambda: backward(*for_data)
    return operations


def lamina_torch(arrays: Arrays, threads: int, device: str) -> Operations:
    from lamina.torch import deform_conv2d

    return through_pytorch(deform_conv2d, arrays, threads, device)


def torchvision_ops(arrays: Arrays, threads: int, device: str) -> Operations:
    from torchvision.ops import deform_conv2d

    return through_pytorch(deform_conv2d, arrays, threads, device)


ENGINES = {
    "Lamina": lamina_session,
    "ONNX Runtime": ort_session,
    "lamina.torch": lamina_torch,
    "torchvision": torchvision_ops,
}

# A worker's own.
_operations: Operations = {}


def load(engine: str, layer: Layer, threads: int, device: str) -> dict[str, NDArray[Any]]:
    """In a worker: warms each operation up, and gives a sample of its first result."""
    _operations.update(ENGINES[engine](layer.draw(), threads, device))
    firsts = {name: operation()[0] for name, operation in _operations.items()}
    return {name: np.array(first.reshape(-1)[::101].tolist()) for name, first in firsts.items()}


def take_turn() -> dict[str, float]:
    """In a worker: each operation's median seconds, over at least a third of a second."""
    medians = {}
    for name, operation in _operations.items():
        times: list[float] = []
        while sum(times) < 0.3:
            start = time.perf_counter()
            operation()
            times.append(time.perf_counter() - start)
        medians[name] = statistics.median(times)
    # Until its idle threads have stopped spinning.
    time.sleep(0.3)
    return medians


def race(layer: Layer, engines: list[str], arguments: Any) -> dict[tuple[str, str], float]:
    """The median seconds of each operation on each engine."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in engines}
        expected: dict[str, NDArray[Any]] = {}
        for engine, worker in workers.items():
            samples = worker.submit(load, engine, layer, arguments.threads, arguments.device)
            for name, got in samples.result().items():
                want = expected.setdefault(name, got)
                if not np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want):
                    sys.exit(f"{layer}: {engine} differs from the others in the {name}")
        times: dict[tuple[str, str], list[float]] = {}
        for _ in range(arguments.rounds):
            for engine, worker in workers.items():
                for name, seconds in worker.submit(take_turn).result().items():
                    times.setdefault((name, engine), []).append(seconds)
    return {key: statistics.median(values) for key, values in times.items()}


def working_bytes(layer: Layer, threads: int) -> int:
    """The forward plan's arena and its threads' scratch."""
    arrays = layer.draw()
    session = lamina.Session(onnx_file(arrays), threads=threads)
    return int(session.explain({name: arrays[name] for name in FEEDS})["arena_bytes"])


def report(layer: Layer, seconds: dict[tuple[str, str], float]) -> None:
    print(f"\n| {layer} | Engine | ms | GFLOP/s | Lamina's lead |")
    print("| --- | --- | --- | --- | --- |")
    for name, products in PRODUCTS.items():
        for engine, ours in zip(ENGINES, (None, "Lamina", None, "lamina.torch"), strict=True):
            if (own := seconds.get((name, engine))) is not None:
                rate = products * layer.flops / own / 1e9
                lead = f"{own / seconds[name, ours]:.2f}" if ours else ""
                print(f"| {name} | {engine} | {own * 1e3:.4g} | {rate:.1f} | {lead} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench deform", description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each engine; default: 3")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda races only torchvision"
    )
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    on_cpu = arguments.device == "cpu"
    for layer in LAYERS:
        report(layer, race(layer, list(ENGINES)[0 if on_cpu else 2 :], arguments))
        if on_cpu:
            megabytes = working_bytes(layer, arguments.threads) / 1e6
            print(f"\nWorking memory of Lamina's forward pass: {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
