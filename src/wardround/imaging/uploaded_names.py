"""Undo what Label Studio does to a file's name: a random prefix, and other characters."""

import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

# An upload gets eight hexadecimal digits and a dash. A file from a storage gets two underscores.
_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(?:-|__)(?=[^/]+$)")


def without_prefix(name: str) -> str:
    return _PREFIX.sub("", name)


def all_have_prefixes(names: Sequence[str]) -> bool:
    """Whether each name has a random prefix. A date or an id repeats, or has no letter."""
    prefixes = {match[0] for match in map(_PREFIX.search, names) if match}
    return len(prefixes) == len(names) and bool(re.search("[a-f]", "".join(prefixes)))


def as_uploaded(name: str) -> str:
    """Return a file's name without folders, in the few characters that survive an upload."""
    file = re.split(r"[/\\]", unquote(name.strip()))[-1]
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", file).casefold().replace(" ", "_"))
