"""Times Lamina under load, and prints Markdown: many callers at once, and very large graphs."""

import argparse
import os
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lamina
from bench.graphs import FORMS, SHAPE, large_model
from bench.models import FEEDS, Feeds, model_file
from bench.table import markdown

CALLERS = 8
MODELS = ("resnet18", "mobilenet_v2", "conv1d", "minilm", "silero_vad")
NODES = (10_000, 100_000, 400_000)


def runs_a_second(sessions: Sequence[lamina.Session], feeds: Feeds, seconds: float) -> float:
    """In all, with a thread calling each of them."""
    start = time.perf_counter()

    def call(session: lamina.Session) -> int:
        runs = 0
        while time.perf_counter() - start < seconds:
            session.run(feeds)
            runs += 1
        return runs

    with ThreadPoolExecutor(len(sessions)) as pool:
        runs = sum(pool.map(call, sessions))
    return runs / (time.perf_counter() - start)


def callers_row(name: str, rounds: int) -> list[str]:
    feeds = FEEDS[name]()
    sessions = [lamina.Session(model_file(name)) for _ in range(CALLERS)]
    ways = [sessions[:1], sessions[:1] * CALLERS, sessions]
    for way in ways:
        runs_a_second(way, feeds, 0.2)
    figures = [[runs_a_second(way, feeds, 0.5) for way in ways] for _ in range(rounds)]
    alone, shared, apart = map(statistics.median, zip(*figures, strict=True))
    return [name, f"{alone:,.0f}", f"{shared / alone:.0%}", f"{apart / alone:.0%}"]


def seconds_to_first_result(model: bytes) -> float:
    start = time.perf_counter()
    session = lamina.Session(model, threads=1)
    session.run({"x": np.ones(SHAPE, np.float32)})
    return time.perf_counter() - start


def graphs_row(form: str) -> list[str]:
    seconds = [seconds_to_first_result(large_model(form, count)) for count in NODES]
    return [
        form,
        *(f"{taken / count * 1e6:.0f}" for taken, count in zip(seconds, NODES, strict=True)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench load", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns of each way; default: 5")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"Throughput on {len(os.sched_getaffinity(0))} cores\n")
    titles = ["Runs a second, 1 caller", f"{CALLERS} on one session", f"{CALLERS} on one each"]
    print(markdown(["Model", *titles], [callers_row(name, rounds) for name in MODELS]), flush=True)
    print("\nMicroseconds a node, from the bytes to the first result\n")
    titles = [f"{count:,} nodes" for count in NODES]
    print(markdown(["Graph", *titles], [graphs_row(form) for form in FORMS]))


if __name__ == "__main__":
    main()
