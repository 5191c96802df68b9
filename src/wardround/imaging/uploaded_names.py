"""Undo what Label Studio and Roboflow do to a file's name."""

import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

# An upload gets eight hexadecimal digits and a dash. A file from a storage gets two underscores.
_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(?:-|__)(?=[^/]+$)")
# Roboflow exports a.png, and each augmented copy of it, as a_png.rf.HASH.jpg.
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-zA-Z]{20,32}\.\w+$")


def before_augmentation(name: str) -> str:
    """Return a name that Roboflow's copies of one image share."""
    return _ROBOFLOW.sub("", name)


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
