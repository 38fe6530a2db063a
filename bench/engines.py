"""How to drive each engine: on the CPU, through its Python module.

An engine's module is imported only in the process that runs it.
"""

# The linters run without the other engines.
# mypy: disable-error-code="import-not-found, import-untyped"

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bench.models import CACHE, Feeds, cached

Run = Callable[[], ArrayLike]

# Below the time that a worker is given, so that a converter that hangs is ended, not orphaned.
CONVERTER_SECONDS = 180


class EngineError(Exception):
    """Why an engine has no time. The word before the colon stands in the table."""


@dataclass(frozen=True)
class Task:
    """What every engine is asked to do."""

    name: str
    model: Path
    feeds: Feeds
    output: str
    threads: int
    is_quantized: bool = False
    # Only Lamina and OpenVINO heed these two.
    precision: str = "f32"
    only_avx2: bool = False

    def set_environment(self) -> None:
        """Comes before an engine is imported."""
        if self.only_avx2:
            os.environ.update(LAMINA_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2")


def keep_onnx(task: Task) -> list[Path]:
    return [task.model]


@dataclass(frozen=True)
class Engine:
    title: str
    package: str
    module: str
    # From the files that `convert` gave, to a function that computes the output.
    load: Callable[[Task, list[Path]], Run]
    convert: Callable[[Task], list[Path]] = keep_onnx


def load_lamina(task: Task, files: list[Path]) -> Run:
    import lamina

    session = lamina.Session(files[0], threads=task.threads, precision=task.precision)
    return lambda: session.run(task.feeds)[task.output]


def reference_share(profile: dict[str, Any]) -> float:
    """Of the time in all steps of one of Lamina's profiles, the part in reference kernels."""
    slow = sum(step["ms"] for step in profile["steps"] if step["backend"] == "reference")
    return float(slow / sum(step["ms"] for step in profile["steps"]))


def least_ms(profile: dict[str, Any]) -> float:
    """What its steps would take if each ran at the machine's ceiling for arithmetic or memory."""
    return float(sum(step["ms"] * step["ceiling_share"] for step in profile["steps"]))


def profile_lamina(task: Task) -> dict[str, Any]:
    import lamina

    task.set_environment()
    session = lamina.Session(task.model, threads=task.threads, precision=task.precision)
    return session.profile(task.feeds, warmup=1, runs=5)


def ort_session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def load_ort(task: Task, files: list[Path]) -> Run:
    session = ort_session(files[0], task.threads)
    return lambda: session.run([task.output], task.feeds)[0]


def load_openvino(task: Task, files: list[Path]) -> Run:
    import openvino

    core = openvino.Core()
    if task.precision == "bf16" and "BF16" not in core.get_property(
        "CPU", "OPTIMIZATION_CAPABILITIES"
    ):
        raise EngineError("skipped: the processor has no bf16")
    settings = {
        "INFERENCE_NUM_THREADS": task.threads,
        # The default is bf16 where the processor has it.
        "INFERENCE_PRECISION_HINT": task.precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = core.read_model(files[0])
    # It is fastest when it compiles for one shape.
    model.reshape({name: list(x.shape) for name, x in task.feeds.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(task.feeds, share_inputs=True, share_outputs=True)[0]


def converted_path(task: Task, package: str, suffix: str) -> Path:
    folder = f"{package}-{distribution(package).version}"
    return CACHE / folder / (task.name + suffix)


def run_converter(command: list[str], folder: str, result: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=CONVERTER_SECONDS)
    except subprocess.TimeoutExpired:
        raise EngineError(f"hangs: its converter takes over {CONVERTER_SECONDS} seconds") from None
    if done.returncode != 0 or not result.exists():
        raise EngineError(f"fails: its converter gives no model (status {done.returncode})")


def convert_for_ncnn(task: Task) -> list[Path]:
    if "x" not in task.feeds or len(task.feeds["x"]) > 1:
        raise EngineError("skipped: the benchmark can feed it only floats in a batch of one")

    def write(weights: Path) -> None:
        pnnx = str(distribution("pnnx").locate_file("pnnx/pnnx"))
        shapes = ",".join(f"[{','.join(map(str, x.shape))}]" for x in task.feeds.values())
        # pnnx leaves many other files beside its input.
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.onnx").symlink_to(task.model.absolute())
            command = [pnnx, "model.onnx", f"inputshape={shapes}", "fp16=0"]
            command += [f"ncnnbin={weights}", f"ncnnparam={weights.with_suffix('.param')}"]
            run_converter(command, folder, weights)

    weights = cached(converted_path(task, "pnnx", ".bin"), write)
    return [weights.with_suffix(".param"), weights]


def load_ncnn(task: Task, files: list[Path]) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = task.threads
    net.opt.use_vulkan_compute = False
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = net.opt.use_bf16_packed = False
    if net.load_param(str(files[0])) or net.load_model(str(files[1])):
        raise RuntimeError("the converted model does not load")
    inputs = [ncnn.Mat(x[0]).clone() for x in task.feeds.values()]

    def run() -> ArrayLike:
        with net.create_extractor() as extractor:
            for index, x in enumerate(inputs):
                extractor.input(f"in{index}", x)
            return np.array(extractor.extract("out0")[1])

    return run


def convert_for_mnn(task: Task) -> list[Path]:
    def write(path: Path) -> None:
        # The converter itself, because its `mnnconvert` wrapper also uploads a usage log.
        command = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)"]
        command += ["-f", "ONNX", "--modelFile", str(task.model.absolute())]
        command += ["--MNNModel", str(path)]
        with tempfile.TemporaryDirectory() as folder:
            run_converter(command, folder, path)

    return [cached(converted_path(task, "mnn", ".mnn"), write)]


def load_mnn(task: Task, files: list[Path]) -> Run:
    import MNN

    settings = {"precision": "high", "backend": 0, "numThread": task.threads}
    runtime = MNN.nn.create_runtime_manager((settings,))
    net = MNN.nn.load_module_from_file(
        str(files[0]), list(task.feeds), [task.output], runtime_manager=runtime
    )
    inputs = [
        # Its converter narrows integers to 32 bits.
        MNN.expr.const(x.astype(np.int32), list(x.shape), MNN.expr.NCHW, MNN.expr.int)
        if x.dtype.kind == "i"
        else MNN.expr.const(x, list(x.shape), MNN.expr.NCHW)
        for x in task.feeds.values()
    ]

    def run() -> ArrayLike:
        # What `read` gives is a view, valid only while `output` lives.
        output = MNN.expr.convert(net.forward(inputs)[0], MNN.expr.NCHW)
        return np.array(output.read())

    return run


def load_opencv(task: Task, files: list[Path]) -> Run:
    import cv2

    cv2.setNumThreads(task.threads)
    net = cv2.dnn.readNetFromONNX(str(files[0]))

    def run() -> ArrayLike:
        for name, x in task.feeds.items():
            net.setInput(x, name)
        return np.asarray(net.forward())

    return run


ENGINES = {
    "lamina": Engine("Lamina", "lamina", "lamina", load_lamina),
    "ort": Engine("ONNX Runtime", "onnxruntime", "onnxruntime", load_ort),
    "openvino": Engine("OpenVINO", "openvino", "openvino", load_openvino),
    "ncnn": Engine("ncnn", "ncnn", "ncnn", load_ncnn, convert_for_ncnn),
    "mnn": Engine("MNN", "mnn", "MNN", load_mnn, convert_for_mnn),
    "opencv": Engine("OpenCV", "opencv-python-headless", "cv2", load_opencv),
}
