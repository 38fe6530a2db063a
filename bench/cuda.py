"""Times the cuda backend beside PyTorch with cuDNN, both in f16, and prints Markdown.

PyTorch has its channels last and replays a CUDA graph. Both take and give tensors on the device.
The exit status is 1 if Lamina drops a tile, or is further from f32 than f16 explains.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import copy
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

import lamina
from bench.architectures import conv1d, settled, style
from bench.models import export

Run = Callable[[], Tensor]

# What one step may be off by in f16, and how much more than PyTorch's a whole network's may be.
HALF_TOLERANCE = 5e-3
MOST_ERROR_RATIO = 2


@dataclass(frozen=True)
class Workload:
    name: str
    network: Callable[[], nn.Module]
    shape: tuple[int, ...]
    rehearsal_shape: tuple[int, ...]
    # PyTorch's time over Lamina's.
    target: float | None = None


WORKLOADS = [
    Workload(
        "resnet50, batch 1", torchvision.models.resnet50, (1, 3, 224, 224), (1, 3, 64, 64), 1.3
    ),
    Workload("resnet50, batch 32", torchvision.models.resnet50, (32, 3, 224, 224), (), 0.7),
    Workload("style", style, (1, 3, 256, 256), (1, 3, 16, 16)),
    Workload("conv1d", conv1d, (1, 1, 32000), (1, 1, 1024)),
]


def milliseconds(run: Run, device: str) -> float:
    """The median of rounds of runs back to back. It counts the host's part where that is longer."""
    rounds, runs = (9, 30) if device == "cuda" else (1, 1)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times = []
    for _ in range(rounds):
        wait()
        start = time.perf_counter()
        for _ in range(runs):
            run()
        wait()
        times.append((time.perf_counter() - start) * 1e3 / runs)
    return statistics.median(times)


def under_graph(run: Run, device: str) -> Run:
    if device != "cuda":
        return run
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def load_pytorch(network: nn.Module, x: Tensor, device: str) -> Run:
    network, x = copy.deepcopy(network).to(device).half(), x.half()
    if x.ndim == 4:
        network = network.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    return under_graph(lambda: network(x), device)


def load_lamina(path: Path, x: Tensor, like: Tensor, **options: Any) -> Run:
    session = lamina.Session(path, backend="cuda", precision="f16", fallback=False, **options)
    y = torch.full(like.shape, torch.nan, device=like.device)
    feeds, out = {"x": x}, {session.outputs[0].name: y}
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        runner = session.prepare({"x": tuple(x.shape)})
    if x.is_cuda:
        steps = session.profile(feeds, runs=5)["steps"]
        print(
            *(f"  {step['ms']:.4f} ms {step['kernel']} {step['nodes'][:1]}" for step in steps),
            sep="\n",
        )

    def run() -> Tensor:
        runner.run(feeds, out)
        return y

    return run


def race(workload: Workload, device: str, folder: Path) -> tuple[list[str], bool]:
    """The cells of its row, and whether Lamina is right."""
    shape = workload.shape if device == "cuda" else workload.rehearsal_shape
    torch.manual_seed(0)
    network = settled(workload.network(), shape)
    x = torch.randn(shape)
    path = folder / "model.onnx"
    export(network, {"x": x.numpy()}, path)
    x = x.to(device)
    want = copy.deepcopy(network).to(device)(x)
    has_batch_norm = any(
        isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in network.modules()
    )

    def measure(run: Run) -> tuple[float, float]:
        taken = milliseconds(run, device)
        return taken, float((run().float() - want).norm() / want.norm())

    theirs, their_error = measure(load_pytorch(network, x, device))
    folded = measure(load_pytorch(fuse(network), x, device))[0] if has_batch_norm else theirs
    print(f"{workload.name}, untuned")
    untuned, untuned_error = measure(load_lamina(path, x, want, cache_dir=""))
    print(f"{workload.name}, tuned")
    ours, error = measure(load_lamina(path, x, want, tune=device == "cuda"))
    allowed = max(HALF_TOLERANCE, MOST_ERROR_RATIO * their_error)
    verdict = ""
    if workload.target is not None:
        verdict = f"{workload.target}, {'met' if theirs / ours >= workload.target else 'missed'}"
    times = [f"{entry:.3f}" for entry in (theirs, folded, untuned, ours)]
    cells = [
        workload.name,
        *times,
        f"{theirs / ours:.2f}",
        verdict,
        f"{error:.0e}",
        f"{their_error:.0e}",
    ]
    return cells, error <= allowed and untuned_error <= allowed


def networks(device: str) -> Iterator[tuple[list[str], bool]]:
    yield (
        [
            "Network",
            "PyTorch, ms",
            "with BatchNorm folded",
            "Lamina untuned, ms",
            "tuned",
            "PyTorch / tuned",
            "Target",
            "Lamina's error",
            "PyTorch's",
        ],
        True,
    )
    yield ["---", *["---:"] * 8], True
    with tempfile.TemporaryDirectory() as folder:
        for workload in WORKLOADS:
            if device == "cuda" or workload.rehearsal_shape:
                yield race(workload, device, Path(folder))


# Each takes PyTorch's device, and yields the rows of a table with whether Lamina was right in them.
TABLES = [networks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearsal",
        action="store_true",
        help="small sizes, for the emulator, with PyTorch on the CPU",
    )
    device = "cpu" if parser.parse_args().rehearsal else "cuda"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    print(f"versions: PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    failed = False
    for table in TABLES:
        for cells, is_right in table(device):
            print("| " + " | ".join(cells) + (" |" if is_right else " | WRONG"), flush=True)
            failed = failed or not is_right
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
