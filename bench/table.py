"""The results as Markdown."""

from collections.abc import Callable
from statistics import geometric_mean
from textwrap import shorten

from bench.engines import ENGINES
from bench.race import Race, Timing
from bench.rows import ROWS, Group
from bench.shapes import LENGTHS, TOKENS, Series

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


def milliseconds(value: float) -> str:
    return f"{value:.3f}" if value < 1 else f"{value:.1f}"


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


def entrants(races: list[Race]) -> list[str]:
    return [name for name in ENGINES if name in races[0].timings or name in races[0].failures]


def percent(share: float | None, digits: int) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def speed_table(races: list[Race]) -> str:
    engines = entrants(races)
    header = ["Model", *titles(engines)]
    rows = [
        [race.model, *cells(race, engines, lambda timing: milliseconds(timing.run_ms))]
        for race in races
    ]
    if "lamina" in engines:
        rivals = {title: group for title, group in RIVALS.items() if set(group) & set(engines)}
        header += [*rivals, "Of ceiling", "In reference"]
        for row, race in zip(rows, races, strict=True):
            row += [times(speedup(race, group)) for group in rivals.values()]
            row += [percent(race.ceiling_share, 0), percent(race.reference_share, 1)]
        means = [times(mean_speedup(races, group)) for group in rivals.values()]
        rows.append(["Geometric mean", *[""] * len(engines), *means, "", ""])
    return markdown(header, rows)


def cost_table(races: list[Race], cost: Callable[[Timing], float]) -> str:
    """Its last row has each engine's cost over ONNX Runtime's, if it has one for every model."""
    engines = entrants(races)
    rows = [
        [race.model, str(race.threads), *cells(race, engines, lambda timing: f"{cost(timing):.0f}")]
        for race in races
    ]
    means = [
        times(
            geometric_mean(cost(race.timings[engine]) / cost(race.timings["ort"]) for race in races)
        )
        if all({engine, "ort"} <= race.timings.keys() for race in races)
        else ""
        for engine in engines
    ]
    rows.append(["Over ONNX Runtime, geometric mean", "", *means])
    return markdown(["Model", "Threads", *titles(engines)], rows)


def group_of(race: Race) -> Group:
    return ROWS[race.model].group if race.model in ROWS else Group.F32


def race_sections(races: list[Race]) -> list[str]:
    versions = {name: timing.version for race in races for name, timing in race.timings.items()}
    named = [f"{ENGINES[name].title} {versions[name]}" for name in ENGINES if name in versions]
    parts = [f"{', '.join(named)}."]

    for group in Group:
        alike = [race for race in races if group_of(race) == group]
        for threads in sorted({race.threads for race in alike}):
            parts += [
                f"### Milliseconds a run, {threads} thread{'s' * (threads > 1)}, {group.value}",
                speed_table([race for race in alike if race.threads == threads]),
            ]
    if with_ort := [race for race in races if "ort" in race.timings]:
        parts += [
            "### Milliseconds from the file to the first result",
            cost_table(with_ort, lambda timing: timing.load_ms),
            "### Peak memory in MiB, above the process after its imports",
            cost_table(with_ort, lambda timing: timing.peak_bytes / 2**20),
        ]
    return parts


def new_lengths_section(results: list[Series]) -> list[str]:
    rows = [
        [
            ENGINES[engine].title,
            str(result.threads),
            f"{ms['new']:.2f}",
            f"{ms['repeat']:.2f}",
            times(ms["new"] / ms["repeat"]),
        ]
        for result in results
        for engine, ms in reversed(result.run_ms.items())
    ]
    return [
        f"### Milliseconds a run of MiniLM, at each length from {LENGTHS[0]} to {LENGTHS[-1]}",
        markdown(["Engine", "Threads", "Never seen", "Repeated", "Ratio"], rows),
    ]


def decoder_section(results: list[Series]) -> list[str]:
    rows = []
    for result in results:
        theirs = result.run_ms["ort"]["token"]
        ours = result.run_ms.get("lamina", {}).get("token")
        failure = result.failures.get("lamina", "").partition(":")[0]
        shown = [f"{ours:.3f}" if ours else failure, f"{theirs:.3f}"]
        rows.append([str(result.threads), *shown, times(theirs / ours if ours else None)])
    return [
        f"### Milliseconds a token of the decoder, over {TOKENS} tokens",
        markdown(["Threads", *titles(["lamina", "ort"]), "vs ONNX Runtime"], rows),
    ]


def report(races: list[Race], series: list[Series], machine: str) -> str:
    parts = [f"{machine}.", *(race_sections(races) if races else [])]
    for name, section in (("new_lengths", new_lengths_section), ("decoder", decoder_section)):
        if results := [result for result in series if result.name == name]:
            parts += section(results)

    outcomes = [(race.model, race.threads, race.failures) for race in races]
    outcomes += [(result.name, result.threads, result.failures) for result in series]
    lines = [
        f"- {name}, threads={threads}: {ENGINES[engine].title} {shorten(why, 300)}"
        for name, threads, failures in outcomes
        for engine, why in failures.items()
    ]
    if lines:
        parts += ["### Not timed", "\n".join(lines)]
    return "\n\n".join(parts)
