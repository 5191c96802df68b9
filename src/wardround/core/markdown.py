"""Write Markdown that shows users' text literally."""

import re
from collections.abc import Iterable, Sequence


def as_text(words: str) -> str:
    """Escape whatever a renderer would take for a tag, a link, a table cell or emphasis."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(words.split()))


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table, with every cell escaped."""
    lines = (map(as_text, row) for row in (columns, ["---"] * len(columns), *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
