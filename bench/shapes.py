"""What a new shape costs: MiniLM at lengths that it has never seen, and a decoder's growing cache.

Every sample has a new process and a new session, so that no plan is left from an earlier one.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.engines import EngineError, ort_session
from bench.models import DECODER_STATE, Feeds, decoder_file, model_file, prompt, sentence
from bench.race import checked_error
from bench.worker import in_new_process

WARM_UP_LENGTH = 16
LENGTHS = range(24, 97)
PROMPT_LENGTH = 8
TOKENS = 200

# From the next tokens to their logits. It keeps the cache.
Step = Callable[[NDArray[np.int64]], NDArray[np.float32]]


@dataclass(frozen=True)
class Sample:
    # For each figure, the time of each of its runs.
    seconds: dict[str, list[float]]
    output: NDArray[Any]


@dataclass(frozen=True)
class Series:
    """Each engine is in either `run_ms`, with its figures, or `failures`."""

    name: str
    threads: int
    run_ms: dict[str, dict[str, float]]
    failures: dict[str, str]


def load_encoder(engine: str, path: Path, threads: int) -> Callable[[Feeds], Any]:
    if engine == "ort":
        peer = ort_session(path, threads)
        return lambda feeds: peer.run(None, feeds)[0]

    import lamina

    session = lamina.Session(path, threads=threads)
    return lambda feeds: session.run(feeds)["last_hidden_state"]


def sample_new_lengths(engine: str, path: Path, threads: int) -> Sample:
    """A length is repeated at once: later, its plan might be gone, and the ratio would flatter."""
    run = load_encoder(engine, path, threads)
    for _ in range(3):
        run(sentence(WARM_UP_LENGTH))

    seconds: dict[str, list[float]] = {"new": [], "repeat": []}
    outputs = []
    for length in np.random.default_rng(0).permutation(LENGTHS):
        feeds = sentence(length)
        for times in seconds.values():
            start = time.perf_counter()
            output = run(feeds)
            times.append(time.perf_counter() - start)
            outputs.append(output.ravel())
    return Sample(seconds, np.concatenate(outputs))


def load_decoder(engine: str, path: Path, threads: int) -> Callable[[], Step]:
    """Gives a function that starts a text, with an empty cache."""
    empty = {name: prompt(0)[name] for name in DECODER_STATE.values()}
    if engine == "ort":
        peer = ort_session(path, threads)

        def start_loop() -> Step:
            feeds = dict(empty)

            def step(ids: NDArray[np.int64]) -> Any:
                feeds["input_ids"] = ids
                logits, *cache = peer.run(None, feeds)
                feeds.update(zip(empty, cache, strict=True))
                return logits

            return step

        return start_loop

    import lamina

    session = lamina.Session(path, threads=threads, state=DECODER_STATE)

    def start_stream() -> Step:
        stream = session.stream(initial=empty)
        return lambda ids: stream.run({"input_ids": ids})["logits"]

    return start_stream


def generate(step: Step, prompt_length: int, count: int) -> Sample:
    ids = prompt(prompt_length)["input_ids"]
    seconds, tokens = [], []
    for _ in range(count):
        start = time.perf_counter()
        ids = step(ids)[:, -1:].argmax(-1)
        seconds.append(time.perf_counter() - start)
        tokens.append(ids.item())
    return Sample({"token": seconds}, np.array(tokens))


def sample_decoder(engine: str, path: Path, threads: int) -> Sample:
    start_text = load_decoder(engine, path, threads)
    # Packs the weights, at shapes that the timed text does not have.
    generate(start_text(), 2, 3)
    return generate(start_text(), PROMPT_LENGTH, TOKENS)


def check_output(engine: str, got: NDArray[Any], want: NDArray[Any]) -> None:
    if got.dtype.kind == "f":
        checked_error(engine, got, want)
    elif not np.array_equal(got, want):
        raise EngineError(f"differs: from token {np.argmax(got != want)} on")


def mean_ms(samples: list[Sample]) -> dict[str, float]:
    """A run counts with its lower quartile over the samples, which keeps any cost that all have."""
    return {
        figure: 1e3 * float(np.percentile([s.seconds[figure] for s in samples], 25, axis=0).mean())
        for figure in samples[0].seconds
    }


SERIES: dict[str, tuple[Callable[[], Path], Callable[[str, Path, int], Sample]]] = {
    "new_lengths": (lambda: model_file("minilm"), sample_new_lengths),
    "decoder": (decoder_file, sample_decoder),
}


def measure(name: str, engines: list[str], threads: int, rounds: int) -> Series:
    """Only ONNX Runtime and Lamina take part. A sample is long, and counts as three rounds."""
    locate, sample = SERIES[name]
    path = locate()
    samples: dict[str, list[Sample]] = {"ort": []}
    if "lamina" in engines:
        samples["lamina"] = []
    failures = {}
    for _ in range(0, rounds, 3):
        for engine, taken in list(samples.items()):
            try:
                taken.append(in_new_process(sample, engine, path, threads))
                check_output(engine, taken[-1].output, samples["ort"][0].output)
            except EngineError as failure:
                if engine == "ort":
                    raise SystemExit(f"{path}: ONNX Runtime {failure}") from None
                failures[engine] = str(failure)
                del samples[engine]
    run_ms = {engine: mean_ms(taken) for engine, taken in samples.items()}
    return Series(name, threads, run_ms, failures)
