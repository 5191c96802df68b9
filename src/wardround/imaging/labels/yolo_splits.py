"""The splits that a YOLO folder lists: in data.yaml, or in train.txt, val.txt and test.txt."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.errors import Problems, Remarks, some_of
from wardround.core.files import read_text
from wardround.core.task import Split
from wardround.imaging.images import Files, names_at_top, plain_path
from wardround.imaging.name_index import NameIndex
from wardround.imaging.split_folders import split_in_path

_MAX_PATHS = 1000


def listed_splits(
    settings: Mapping[str, Any], files: Files, images: Files, remarks: Remarks
) -> dict[str, Split]:
    index, problems = NameIndex(images), remarks.problems
    at_top = {posixpath.basename(plain_path(name)) for name in names_at_top(files)}
    # Beside an image called test.png, test.txt holds its boxes.
    lists = {
        word: f"{word}.txt"
        for word in SPLIT_WORDS
        if f"{word}.txt" in at_top and not index.matches(word)
    }
    locations = lists | dict(settings)
    members: dict[Split, set[str]] = {}
    empty: list[str] = []
    for word, split in SPLIT_WORDS.items():
        raw = locations.get(word) or []
        paths = raw if isinstance(raw, list) else [raw]
        # Through YAML's aliases, a few lines of nested lists can stand for billions of entries.
        if len(paths) > _MAX_PATHS or not all(isinstance(path, str) for path in paths):
            problems.append(
                f"{files.folder}: in the YAML file, '{word}' must be a path, or a plain list of at "
                f"most {_MAX_PATHS:,}."
            )
            continue
        for location in dict.fromkeys(paths):
            with problems.gathered():
                if found := _images_at(location, files, images, index, problems):
                    members.setdefault(split, set()).update(found)
                elif word in settings and location not in ("null", "~"):
                    empty.append(f"'{word}: {location}'")
    # Labelling tools often name splits that are empty. But if images are left without a split, the
    # path may be a typo, which would put test cases into training.
    if members and empty and (left := _without_split(images, members)):
        problems.append(
            f"{files.folder}: the YAML file has {some_of(empty)}, where there is no image, and "
            f"gives no split to {some_of(left)}. Mend the path, or remove the line."
        )
    else:
        remarks.count(empty, "Splits in the YAML file that hold no image, and are passed over")

    # `train: images` with `val: images` is how people say that they made no split.
    if repeats := [s for s in members if s != "train" and members[s] == members.get("train")]:
        members = {s: names for s, names in members.items() if s != "train" and s not in repeats}
    if "test" in members and members["test"] == members.get("val"):
        del members["test"]
    splits: dict[str, Split] = {}
    for split, names in members.items():
        if twice := sorted(names & splits.keys()):
            problems.append(
                f"{some_of(twice)}: listed for both {splits[twice[0]]} and {split}. Choose one."
            )
        splits |= dict.fromkeys(names, split)
    return splits


def _without_split(images: Files, members: Mapping[Split, set[str]]) -> list[str]:
    listed = set().union(*members.values())
    return [name for name in images if name not in listed and not split_in_path(name)]


def _images_at(
    location: str, files: Files, images: Files, index: NameIndex, problems: Problems
) -> list[str]:
    """Find the images at a path. It is often from another machine, so its suffixes are tried."""
    parts = posixpath.normpath(plain_path(location)).split("/")
    tops = sorted({"", *(posixpath.dirname(plain_path(name)) for name in names_at_top(files))})
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    for suffix in (posixpath.join(top, ending) for ending in endings for top in tops):
        if listing := next((name for name in files if plain_path(name) == suffix), None):
            return _images_in_list(files[listing], index, problems)
        if inside := [name for name in images if plain_path(name).startswith(f"{suffix}/")]:
            return inside
    return []


def _images_in_list(path: Path, index: NameIndex, problems: Problems) -> list[str]:
    found = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            matches = index.matches_loosely(line)
            found += matches
            if len(matches) != 1:
                problems.append(
                    f"{path}, line {number}: {len(matches)} images match '{line}'. "
                    "Give the path of one, or remove the line."
                )
    return found
