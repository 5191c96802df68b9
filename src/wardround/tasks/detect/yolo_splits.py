"""The splits that a YOLO folder lists: in data.yaml, or in train.txt, val.txt and test.txt."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wardround.core.errors import InputError, raise_problems, some_of
from wardround.core.files import read_text
from wardround.core.splits import SPLIT_WORDS
from wardround.core.task import Split
from wardround.imaging.images import NameIndex, plain_path


def listed_splits(
    settings: Mapping[str, Any], files: Mapping[str, Path], images: Sequence[str]
) -> dict[str, Split]:
    plain_files, index = {plain_path(name): path for name, path in files.items()}, NameIndex(images)
    # Beside an image called test.png, test.txt holds its boxes.
    lists = {word: f"{word}.txt" for word in SPLIT_WORDS if not index.matches(word)}
    places = lists | dict(settings)
    members: dict[Split, set[str]] = {}
    for word, split in SPLIT_WORDS.items():
        written = places.get(word) or []
        for place in written if isinstance(written, list) else [written]:
            if found := _images_at(str(place), plain_files, images, index):
                members.setdefault(split, set()).update(found)

    # `train: images` with `val: images` is how people say that they made no split.
    if repeats := [s for s in members if s != "train" and members[s] == members.get("train")]:
        members = {s: names for s, names in members.items() if s != "train" and s not in repeats}
    if "test" in members and members["test"] == members.get("val"):
        del members["test"]
    splits: dict[str, Split] = {}
    for split, names in members.items():
        if twice := sorted(names & splits.keys()):
            raise InputError(f"{some_of(twice)}: listed for both {splits[twice[0]]} and {split}.")
        splits |= dict.fromkeys(names, split)
    return splits


def _images_at(
    place: str, plain_files: Mapping[str, Path], images: Sequence[str], index: NameIndex
) -> list[str]:
    """The path is often another machine's, so its longest ending that exists here is meant."""
    parts = posixpath.normpath(plain_path(place)).split("/")
    for ending in ("/".join(parts[start:]) for start in range(len(parts))):
        if ending in plain_files:
            return _images_in_list(plain_files[ending], index)
        if inside := [name for name in images if plain_path(name).startswith(f"{ending}/")]:
            return inside
    return []


def _images_in_list(path: Path, index: NameIndex) -> list[str]:
    found, problems = [], []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            matches = index.matches_loosely(line)
            found += matches
            if len(matches) != 1:
                problems.append(f"{path}, line {number}: {len(matches)} images match '{line}'.")
    raise_problems(problems)
    return found
