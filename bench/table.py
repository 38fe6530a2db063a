"""The results as Markdown."""

from collections.abc import Callable
from statistics import geometric_mean

from bench.engines import ENGINES
from bench.race import Race, Timing

PEERS = [engine for engine in ENGINES if engine != "lamina"]
RIVALS = {"vs ONNX Runtime": ["ort"], "vs fastest peer": PEERS}


def speedup(race: Race, rivals: list[str]) -> float | None:
    """The best time among the rivals, divided by Lamina's."""
    times = [race.timings[rival].run_ms for rival in rivals if rival in race.timings]
    ours = race.timings.get("lamina")
    return min(times) / ours.run_ms if ours and times else None


def mean_speedup(races: list[Race], rivals: list[str]) -> float | None:
    """None if a model is missing, since a mean of the rest would flatter."""
    ratios = [ratio for race in races if (ratio := speedup(race, rivals))]
    return geometric_mean(ratios) if len(ratios) == len(races) else None


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def cells(race: Race, engines: list[str], figure: Callable[[Timing], str]) -> list[str]:
    return [
        figure(race.timings[engine])
        if engine in race.timings
        else race.failures[engine].partition(":")[0]
        for engine in engines
    ]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """The first column is aligned left and the others right, in a terminal too."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for first, *rest in (header, rule, *rows):
        padded = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def titles(engines: list[str]) -> list[str]:
    return [ENGINES[engine].title for engine in engines]


def speed_table(races: list[Race], engines: list[str]) -> str:
    rivals = RIVALS if "lamina" in engines else {}
    rows = [
        [
            race.model,
            *cells(race, engines, lambda timing: f"{timing.run_ms:.1f}"),
            *(times(speedup(race, group)) for group in rivals.values()),
        ]
        for race in races
    ]
    if rivals:
        means = [times(mean_speedup(races, group)) for group in rivals.values()]
        rows.append(["Geometric mean", *[""] * len(engines), *means])
    return markdown(["Model", *titles(engines), *rivals], rows)


def cost_table(races: list[Race], engines: list[str], figure: Callable[[Timing], str]) -> str:
    rows = [[race.model, str(race.threads), *cells(race, engines, figure)] for race in races]
    return markdown(["Model", "Threads", *titles(engines)], rows)


def report(races: list[Race], machine: str) -> str:
    engines = [name for name in ENGINES if name in races[0].timings or name in races[0].failures]
    versions = {name: timing.version for race in races for name, timing in race.timings.items()}
    named = [f"{ENGINES[name].title} {versions[name]}" for name in engines if name in versions]
    parts = [f"{machine}.", f"{', '.join(named)}; all in f32."]

    for threads in sorted({race.threads for race in races}):
        parts += [
            f"### Milliseconds a run, {threads} thread{'s' if threads > 1 else ''}",
            speed_table([race for race in races if race.threads == threads], engines),
        ]
    parts += [
        "### Milliseconds from the file to the first result",
        cost_table(races, engines, lambda timing: f"{timing.load_ms:.0f}"),
        "### Peak memory in MiB, above the process after its imports",
        cost_table(races, engines, lambda timing: f"{timing.peak_bytes / 2**20:.0f}"),
    ]

    failures = [
        f"- {race.model}, threads={race.threads}: {ENGINES[name].title} {' '.join(why.split())}"
        for race in races
        for name, why in race.failures.items()
    ]
    if failures:
        parts += ["### Not timed", "\n".join(failures)]
    return "\n\n".join(parts)
