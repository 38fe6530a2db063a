"""Checks each engine's output against ONNX Runtime's, then times the engines in turns."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.engines import ENGINES, Engine, EngineError, Task, profile_lamina, reference_share
from bench.models import FEEDS, QUANTIZED, model_file
from bench.worker import FirstResult, Turn, Worker, in_new_process, take_turns

# Relative L2 errors. A peer may approximate and still be timed, and rounding to 8 bits magnifies
# any difference.
TIGHT_TOLERANCE = 5e-4
LOOSE_TOLERANCE = 1e-1


@dataclass(frozen=True)
class Timing:
    version: str
    error: float
    run_ms: float
    load_ms: float
    peak_bytes: int


@dataclass(frozen=True)
class Race:
    """Each engine is in either `timings` or `failures`, which says why it has no time."""

    model: str
    threads: int
    timings: dict[str, Timing]
    failures: dict[str, str]
    # The part of Lamina's time that is spent in reference kernels, if it has a time.
    reference_share: float | None = None


def checked_error(
    engine: str, got: NDArray[np.float64], want: NDArray[np.float64], quantized: bool = False
) -> float:
    if got.size != want.size:
        raise EngineError(f"differs: {got.size} values instead of {want.size}")
    error = float(np.linalg.norm(got - want) / np.linalg.norm(want))
    # Written so that a NaN fails.
    if not error <= (TIGHT_TOLERANCE if engine == "lamina" and not quantized else LOOSE_TOLERANCE):
        raise EngineError(f"differs: relative error {error:.1e}")
    return error


def summarise(first: FirstResult, error: float, turns: list[Turn]) -> Timing:
    # Noise only ever adds time, so the lower quartile is steadier than the median.
    run_ms = float(np.percentile([turn.run_ms for turn in turns], 25))
    return Timing(first.version, error, run_ms, first.load_ms, turns[-1].peak_bytes)


def race(model: str, engines: list[str], threads: int, rounds: int) -> Race:
    path = model_file(model)
    task = Task(model, path, FEEDS[model](), onnx.load(path).graph.output[0].name, threads)
    return race_engines(task, {name: ENGINES[name] for name in engines}, rounds)


def race_engines(task: Task, engines: dict[str, Engine], rounds: int) -> Race:
    """ONNX Runtime always takes part, since it gives the expected output."""
    workers: dict[str, Worker] = {}
    firsts: dict[str, FirstResult] = {}
    errors: dict[str, float] = {}
    failures: dict[str, str] = {}

    with ExitStack() as stack:
        for engine, driver in ({"ort": ENGINES["ort"]} | engines).items():
            worker = stack.enter_context(closing(Worker(take_turns, driver, task)))
            try:
                firsts[engine] = worker.receive()
                got, want = firsts[engine].output, firsts["ort"].output
                errors[engine] = checked_error(engine, got, want, task.name in QUANTIZED)
                workers[engine] = worker
            except EngineError as failure:
                if engine == "ort":
                    raise SystemExit(f"{task.model}: ONNX Runtime {failure}") from None
                failures[engine] = str(failure)

        # Many short rounds, so that a slow spell of the machine falls on all engines alike.
        turns: dict[str, list[Turn]] = {engine: [] for engine in workers}
        for _ in range(rounds):
            for engine, worker in list(workers.items()):
                try:
                    turns[engine].append(worker.turn())
                except EngineError as failure:
                    failures[engine] = str(failure)
                    del workers[engine]

    timings = {name: summarise(firsts[name], errors[name], turns[name]) for name in workers}
    share = None
    if "lamina" in timings:
        try:
            share = reference_share(in_new_process(profile_lamina, task))
        except EngineError as failure:
            failures["lamina"] = f"{failure} (in profile)"
            del timings["lamina"]
    return Race(task.name, task.threads, timings, failures, share)
