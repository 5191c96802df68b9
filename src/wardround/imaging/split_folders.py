"""Read the split from folder names such as train/, and strip those folders from a path."""

import re
from functools import lru_cache

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.task import Split
from wardround.imaging.images import plain_path, without_suffix

_FILLER_WORDS = {"obj", "data", "dataset", "set", "split", "images", "image", "imgs", "img", "zip"}


@lru_cache(maxsize=256)
def _split_of_folder(folder: str) -> Split | None:
    """Recognise `val`, `Valid`, `train2017`, `test_set`, `obj_train_data`, not `stress_test`."""
    words = [word for word in re.findall(r"[a-z]+", folder.lower()) if word not in _FILLER_WORDS]
    return SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def split_in_path(name: str) -> Split | None:
    return next(filter(None, map(_split_of_folder, name.split("/")[:-1])), None)


def without_layout(name: str) -> str:
    *folders, file = name.split("/")
    kept = [f for f in folders if f.lower() != "images" and not _split_of_folder(f)]
    return "/".join([*kept, file])


def case_key(name: str) -> str:
    """Return a name that stays the same if the file changes its split folder or its format."""
    return without_suffix(plain_path(without_layout(name)))
