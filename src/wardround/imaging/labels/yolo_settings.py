"""A YOLO folder's data.yaml or classes.txt, which names the classes."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from wardround.core.errors import InputError, some_of
from wardround.core.files import odd_space_hint, read_text
from wardround.imaging.images import names_at_top
from wardround.imaging.label_names import plain_name
from wardround.imaging.labels.annotations import check_class_names

NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")
# A thousand class names take a twentieth of this, and YAML is slow to parse.
_MAX_YAML_BYTES = 2**20


def _read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path, _MAX_YAML_BYTES)
    try:
        # Read all values as text: plain YAML reads a class called `no` as False, and `01` as 1.
        content = yaml.load(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}{odd_space_hint(text)}") from error
    entries = content.items() if isinstance(content, dict) else ()
    return {key.casefold(): value for key, value in entries}


def read_settings(folder: Path, files: Mapping[str, Path]) -> tuple[Path, dict[str, Any]]:
    yaml_files = [name for name in names_at_top(files) if name.lower().endswith((".yaml", ".yml"))]
    candidates = {
        files[name]: settings
        for name in [name for name in yaml_files if "/" not in name] or yaml_files
        if "names" in (settings := _read_yaml(files[name])) or Path(name).stem.lower() == "data"
    }
    chosen = [path for path in candidates if path.stem.lower() == "data"] or list(candidates)
    if len(chosen) > 1:
        listed = some_of([path.name for path in chosen])
        raise InputError(f"{folder} holds {listed}. Name the one to read data.yaml.")
    if chosen:
        return chosen[0], candidates[chosen[0]]
    lists = {
        files[name]: read_text(files[name]).strip().splitlines()
        for name in files
        if name.rpartition("/")[2].lower() in NAME_LISTS
    }
    if not lists and (exports := [name for name in files if name.endswith("/data.yaml")]):
        raise InputError(
            f"{folder} holds several exports: {some_of(exports)}. If they number their classes "
            "alike, copy one data.yaml to the top. Otherwise give each a site of its own."
        )
    if not lists:
        raise InputError(
            f"{folder} does not name its classes. Add data.yaml with a line such as "
            "names: [thalami, midbrain], in the order of their numbers."
        )
    path, names = next(iter(lists.items()))
    for other, other_names in lists.items():
        if other_names != names:
            raise InputError(f"{path} and {other} list different classes. Keep one.")
    return path, {"names": names}


def require_one_numbering(
    source: Path, names: Mapping[int, str], files: Mapping[str, Path], labels: Iterable[str]
) -> None:
    """Refuse label files from another export, whose own data.yaml has other classes."""
    folders = {folder for label in labels for folder in PurePosixPath(label).parents}
    for other in filter(None, (files.get(f"{folder}/data.yaml") for folder in sorted(folders))):
        own = class_names(other, raw) if (raw := _read_yaml(other).get("names")) else {}
        if any(plain_name(name) != plain_name(names.get(n, "")) for n, name in own.items()):
            raise InputError(
                f"{source} and {other} number the classes differently. Give each export a site of "
                "its own, or remove the file that is wrong."
            )


def class_names(source: Path, raw: Any) -> dict[int, str]:
    if isinstance(raw, list):
        raw = {str(number): name for number, name in enumerate(raw)}
    if not isinstance(raw, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in raw.items()
    ):
        raise InputError(
            f"{source} needs a list of class names, such as names: [thalami, midbrain]."
        )
    names = dict(sorted((int(number), name.strip()) for number, name in raw.items()))
    check_class_names(list(names.values()), source)
    return names
