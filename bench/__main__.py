"""Times Lamina and its peers on the same models, and prints the results as Markdown.

The exit status is 1 if Lamina fails on a model or differs from ONNX Runtime.
"""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path

from bench.chart import chart
from bench.engines import ENGINES
from bench.race import race
from bench.rows import ROWS, Group
from bench.shapes import SERIES, measure
from bench.table import report

NAMES = [*ROWS, *SERIES]


def one_of(names: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(names)}")
        return text

    return parse


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("models", nargs="*", type=one_of(NAMES), help=f"default: {' '.join(NAMES)}")
    parser.add_argument(
        "--engines",
        type=lambda text: [one_of(ENGINES)(name.strip()) for name in text.split(",")],
        default=",".join(ENGINES),
        help="default: %(default)s; ort always runs, since it gives the expected output",
    )
    parser.add_argument(
        "--threads",
        type=lambda text: [count(number.strip()) for number in text.split(",")],
        default="1,2",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--rounds", type=count, default=15, help="turns that each engine takes; default: 15"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw them here, as SVG")
    arguments = parser.parse_args()
    for flag, path in (("--json", arguments.json), ("--chart", arguments.chart)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"{flag}: {path} must name a file in a folder that exists")
    return arguments


def describe_machine() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    processor = facts.get("model name", platform.machine())
    # A virtual machine's processor often has a vague name, which these numbers pin down.
    if "cpu family" in facts:
        processor += f" (family {facts['cpu family']}, model {facts['model']})"
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    cores = len(os.sched_getaffinity(0))
    return f"{processor}, {cores} cores, {system}, Python {platform.python_version()}"


def usual_names() -> list[str]:
    """All that this processor can run."""
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    return [name for name in NAMES if has_bf16 or name in SERIES or ROWS[name].group != Group.BF16]


def main() -> int:
    arguments = parse_arguments()
    races, series = [], []
    for model in dict.fromkeys(arguments.models or usual_names()):
        for threads in dict.fromkeys(arguments.threads):
            print(f"Timing {model}, threads={threads}", file=sys.stderr)
            if model in SERIES:
                series.append(measure(model, arguments.engines, threads, arguments.rounds))
            else:
                races.append(race(model, arguments.engines, threads, arguments.rounds))

    machine = describe_machine()
    print(report(races, series, machine))
    if arguments.json:
        results = {
            "machine": machine,
            "races": [asdict(result) for result in races],
            "series": [asdict(result) for result in series],
        }
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    if arguments.chart:
        arguments.chart.write_text(chart(races))
    failures = [result.failures for result in races] + [result.failures for result in series]
    return int(any("lamina" in failed for failed in failures))


if __name__ == "__main__":
    sys.exit(main())
