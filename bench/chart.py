"""The results as a picture: Lamina's speed over the fastest peer's, for each row."""

from xml.sax.saxutils import escape

from bench.race import Race
from bench.table import PEERS, speedup

WIDTH, LABELS, TOP, ROW_HEIGHT, BAR_HEIGHT = 720, 140, 56, 24, 9
COLOURS = ("#1f6feb", "#8bb8f8", "#57606a", "#afb8c1")


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, series: int) -> str:
    colour = COLOURS[series % len(COLOURS)]
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_HEIGHT}" fill="{colour}"/>'
    )


def chart(races: list[Race]) -> str:
    """An SVG file, with a bar for each count of threads."""
    ratios = {
        (race.model, race.threads): ratio for race in races if (ratio := speedup(race, PEERS))
    }
    models = list(dict.fromkeys(model for model, _ in ratios))
    counts = sorted({threads for _, threads in ratios})
    scale = (WIDTH - LABELS - 50) / max([1.5, *ratios.values()])
    row_height = max(ROW_HEIGHT, (BAR_HEIGHT + 1) * len(counts) + 4)
    bottom = TOP + row_height * len(models)

    parts = [text(LABELS, 20, "Lamina's speed over the fastest peer's", 'font-weight="bold"')]
    for series, threads in enumerate(counts):
        x = LABELS + 100 * series
        parts += [
            bar(x, 32, 14, series),
            text(x + 20, 41, f"{threads} thread{'s' * (threads > 1)}"),
        ]
    level = LABELS + scale
    parts.append(f'<path d="M{level:.0f} {TOP - 4}V{bottom}" stroke="#cf222e"/>')
    parts.append(text(level, bottom + 14, "as fast", 'text-anchor="middle" fill="#cf222e"'))
    for row, model in enumerate(models):
        top = TOP + row * row_height
        parts.append(text(LABELS - 8, top + 13, model, 'text-anchor="end"'))
        for series, threads in enumerate(counts):
            if ratio := ratios.get((model, threads)):
                y, end = top + series * (BAR_HEIGHT + 1), LABELS + ratio * scale
                parts.append(bar(LABELS, y, end - LABELS, series))
                parts.append(text(max(end, level) + 4, y + 8, f"{ratio:.2f}", 'font-size="9"'))
    size = f'width="{WIDTH}" height="{bottom + 22}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
