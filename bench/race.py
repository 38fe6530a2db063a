"""Checks each engine's output against ONNX Runtime's, then times the engines in turns."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.engines import (
    ENGINES,
    Engine,
    EngineError,
    Task,
    least_ms,
    profile_lamina,
    reference_share,
)
from bench.rows import ROWS, Group
from bench.worker import FirstResult, Turn, Worker, in_new_process, take_turns

# Relative L2 errors. A peer may approximate and still be timed, and rounding to 8 bits or to bf16
# magnifies any difference.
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
    # The time that Lamina's steps would take at the machine's ceilings, over the time they took.
    ceiling_share: float | None = None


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
    row = ROWS[model]
    path = row.file()
    output = onnx.load(path).graph.output[0].name
    precision = "bf16" if row.group == Group.BF16 else "f32"
    task = Task(
        model,
        path,
        row.feeds(),
        output,
        threads,
        row.is_quantized,
        precision,
        row.group == Group.AVX2,
    )
    entrants = {name: ENGINES[name] for name in ("ort", *engines) if row.takes(name)}
    return race_engines(task, entrants, rounds)


def race_engines(task: Task, engines: dict[str, Engine], rounds: int) -> Race:
    """ONNX Runtime gives the expected output, whether or not it is among the engines."""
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
                is_coarse = task.is_quantized or task.precision != "f32"
                errors[engine] = checked_error(engine, got, want, is_coarse)
                if engine in engines:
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
    shares = []
    if "lamina" in timings:
        try:
            profile = in_new_process(profile_lamina, task)
            shares = [reference_share(profile), least_ms(profile) / timings["lamina"].run_ms]
        except EngineError as failure:
            failures["lamina"] = f"{failure} (in profile)"
            del timings["lamina"]
    return Race(task.name, task.threads, timings, failures, *shares)
