"""Users' words in the Markdown that we write."""

import re


def as_text(words: str) -> str:
    """Escape whatever a renderer would take for a tag, a link, a table cell or emphasis."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(words.split()))
