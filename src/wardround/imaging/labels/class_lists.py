"""Read classes.txt as a legend: which number or colour in a mask stands for which class."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wardround.core.errors import InputError, suggest
from wardround.core.files import read_text
from wardround.imaging.images import Files
from wardround.imaging.label_names import plain_name
from wardround.imaging.labels.annotations import check_class_names

#: A mask's value is a number or, from here on, a colour. A grey counts as its number.
COLOURS = 1 << 24

# The last three are what CVAT, labelme and Roboflow write beside the masks that they export.
_FILE_NAMES = ("classes.txt", "labelmap.txt", "class_names.txt", "_classes.csv")
_NO_CLASS = re.compile(r"__ignore__$|#(\s|$)|Pixel Value, *Class$")
_MAX_BYTES = 2**20
_MAX_LINE = 500
_BACKGROUNDS = {"background", "bg", "unlabeled", "unlabelled", "clear_label", "none"}
_COLOUR = r"#[0-9a-fA-F]{6}|\(?\d{1,3}[ ,]+\d{1,3}[ ,]+\d{1,3}\)?"
_VALUE_FIRST = re.compile(rf"(?P<value>{_COLOUR}|\d{{1,5}})(?:\s*[:=,;]|\.?\s)\s*(?P<name>\S.*)")
# After a mere space, a number is part of the name, as in "vertebra 1".
_NAME_FIRST = (
    re.compile(rf"(?P<name>.*?\S)[\s:=,;]+(?P<value>{_COLOUR})(?::.*)?"),
    re.compile(r"(?P<name>.*?\S)\s*[:=,;\t]\s*(?P<value>\d{1,5})"),
)


@dataclass(frozen=True)
class Legend:
    path: Path
    #: The class of each value. The background is not among them.
    names: dict[int, str]
    background: int = 0
    #: Whether the file gives the values. Otherwise the classes count from 1.
    is_explicit: bool = False

    @property
    def classes(self) -> list[str]:
        return list(self.names.values())

    def class_named(self, written: str) -> str:
        """Return this file's spelling of a class. Raise ValueError if it has no such class."""
        for name in self.names.values():
            if plain_name(name) == plain_name(written):
                return name
        hint = suggest(written, self.classes).rstrip(".")
        raise ValueError(f"'{written}' is no class in {self.path.name}. {hint}")


def is_background(name: str) -> bool:
    return plain_name(name).strip("_") in _BACKGROUNDS


def colour_value(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOURS | red << 16 | green << 8 | blue


def value_text(value: int) -> str:
    return f"#{value - COLOURS:06x}" if value >= COLOURS else str(value)


def find_legend(files: Files) -> Legend | None:
    for wanted in _FILE_NAMES:
        paths = [files[name] for name in files if name.rpartition("/")[2].lower() == wanted]
        if legends := [_read_legend(path) for path in paths]:
            for other in legends:
                if other.names != legends[0].names:
                    raise InputError(
                        f"{paths[0]} and {other.path} list different classes. Keep one."
                    )
            return legends[0]
    return None


def _read_legend(path: Path) -> Legend:
    lines = [line.strip() for line in read_text(path, _MAX_BYTES).strip().splitlines()]
    if any(len(line) > _MAX_LINE for line in lines):
        raise InputError(f"{path} has a line past the limit of {_MAX_LINE} characters.")
    lines = [line for line in lines if not _NO_CLASS.match(line)]
    entries = _stated_values(lines, path)
    is_explicit = bool(entries)
    if not is_explicit:
        if any(map(is_background, lines[1:])):
            raise InputError(
                f"{path} names the background after a class, so their numbers are unclear. Put "
                "it first, or give each line its value, as in '1: liver'."
            )
        entries = list(enumerate(lines, 0 if lines and is_background(lines[0]) else 1))
    check_class_names([name for _, name in entries if not is_background(name)], path)
    background = next((value for value, name in entries if is_background(name)), 0)
    names: dict[int, str] = {}
    for value, name in entries:
        if is_background(name):
            continue
        if value in names or value == background:
            raise InputError(
                f"{path} gives {value_text(value)} to both '{name}' and "
                f"'{names.get(value, 'the background')}'. Give each the value that the masks have."
            )
        names[value] = name
    return Legend(path, names, background, is_explicit)


def _stated_values(lines: list[str], path: Path) -> list[tuple[int, str]]:
    """Return each line's value and name, or nothing if the lines are plain names."""
    entries, plain, has_value = [], [], False
    for line in filter(None, lines):
        name_first = next(filter(None, (form.fullmatch(line) for form in _NAME_FIRST)), None)
        if match := name_first or _VALUE_FIRST.fullmatch(line):
            entries.append((_value_of(match["value"], path), match["name"].strip('"')))
            # A name may begin with a number, as "4 chamber view" does.
            has_value |= not re.match(r"\d+ +[^\W\d]", line)
        elif not is_background(line):
            plain.append(line)
    if plain and has_value:
        raise InputError(f"{path} gives values to some classes, but not to '{plain[0]}'. Add it.")
    return [] if plain else entries


def _value_of(text: str, path: Path) -> int:
    if text.startswith("#"):
        return colour_value(*bytes.fromhex(text[1:]))
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if len(numbers) == 1:
        return numbers[0]
    if max(numbers) > 255:
        raise InputError(f"{path} has the colour {text}. Red, green and blue run from 0 to 255.")
    return colour_value(*numbers)


class DrawnNames:
    """The classes of a format that names each drawing: those in classes.txt, or else any."""

    def __init__(self, files: Files, classes: list[str]) -> None:
        """`classes` is filled as names come up."""
        self._legend, self._classes, self._folder = find_legend(files), classes, files.folder
        self._spellings: dict[str, str] = {}
        classes += self._legend.classes if self._legend else []

    def has_any(self, written: Iterable[str]) -> bool:
        return not set(map(plain_name, written)).isdisjoint(map(plain_name, self._classes))

    def spelling_of(self, written: str) -> str:
        key = plain_name(written)
        if key not in self._spellings:
            if self._legend:
                self._spellings[key] = self._legend.class_named(written)
            else:
                check_class_names([*self._classes, written], self._folder)
                self._spellings[key] = written.strip()
                self._classes.append(written.strip())
        return self._spellings[key]
