"""The code that the manual shows."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
    for path in ROOT.glob(pattern)
)


def blocks_of(page):
    """(language, code) in order. A block without a language is a synopsis, or output."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def block_with(page, words):
    (code,) = [code for _, code in blocks_of(page) if words in code]
    return code
