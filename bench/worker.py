"""One engine with one model, in a process of its own that is frozen between its turns.

An idle pool of threads spins, and would take a core from the engine that is being timed.
"""

import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import distribution
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.engines import Engine, EngineError, Task

TURN_SECONDS = 0.1
PATIENCE_SECONDS = 240

Result = TypeVar("Result")


@dataclass(frozen=True)
class FirstResult:
    output: NDArray[np.float64]
    version: str
    load_ms: float


@dataclass(frozen=True)
class Turn:
    run_ms: float
    peak_bytes: int


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def take_turns(pipe: Connection, engine: Engine, task: Task) -> None:
    """Sends a FirstResult, then a Turn for each request."""
    task.set_environment()
    files = engine.convert(task)
    module = import_module(engine.module)
    version = getattr(module, "__version__", None) or distribution(engine.package).version
    # Every engine finds its files in the page cache, not only those after the first.
    for file in files:
        file.read_bytes()
    # Lowers the recorded peak to what is resident now.
    Path("/proc/self/clear_refs").write_text("5")
    baseline = peak_resident_bytes()

    start = time.perf_counter()
    run = engine.load(task, files)
    output = run()
    load_ms = 1e3 * (time.perf_counter() - start)
    pipe.send(FirstResult(np.array(output, np.float64).ravel(), version.split("-")[0], load_ms))

    while pipe.recv():
        # The other engines have had the caches since the last turn.
        run()
        seconds: list[float] = []
        end = time.perf_counter() + TURN_SECONDS
        while (start := time.perf_counter()) < end or not seconds:
            run()
            seconds.append(time.perf_counter() - start)
        pipe.send(Turn(1e3 * statistics.median(seconds), peak_resident_bytes() - baseline))


def send_result(pipe: Connection, function: Callable[..., object], *arguments: object) -> None:
    pipe.send(function(*arguments))


def serve(pipe: Connection, job: Callable[..., None], *arguments: object) -> None:
    """Does the job in silence, and sends an EngineError if it fails."""
    with Path(os.devnull).open("w") as quiet:
        os.dup2(quiet.fileno(), 1)
        os.dup2(quiet.fileno(), 2)
    try:
        job(pipe, *arguments)
    except EngineError as error:
        pipe.send(error)
    except Exception as error:
        pipe.send(EngineError(f"fails: {error}"))


class Worker:
    """Runs `job(pipe, *arguments)`. `receive` and `turn` raise EngineError."""

    def __init__(self, job: Callable[..., None], *arguments: object) -> None:
        # Spawned rather than forked, so that it inherits no memory and no libraries.
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=serve, args=(far_end, job, *arguments))
        self._process.start()
        far_end.close()

    def turn(self) -> Turn:
        self._pipe.send(True)
        self._signal(signal.SIGCONT)
        result: Turn = self.receive()
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def receive(self) -> Any:
        try:
            if not self._pipe.poll(PATIENCE_SECONDS):
                raise EngineError(f"hangs: no answer in {PATIENCE_SECONDS} seconds")
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise EngineError("crashes: its process ended") from None
        finally:
            self._signal(signal.SIGSTOP)
        if isinstance(message, EngineError):
            raise message
        return message

    def _signal(self, number: signal.Signals) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Raises EngineError if the function fails, crashes or hangs."""
    with closing(Worker(send_result, function, *arguments)) as worker:
        result: Result = worker.receive()
        return result
