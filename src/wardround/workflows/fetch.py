"""`fetch`: copy a study's encoders, to carry them to the hospitals."""

import os
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.study.reading import Overrides, read_study
from wardround.encoders.pretrained import find_pretrained


def fetch(
    study: str | os.PathLike[str], out: str | os.PathLike[str], *, overrides: Overrides = ()
) -> list[Path]:
    """Copy the study's pretrained encoders into `out`, for machines without internet."""
    names = read_study(Path(study), overrides, deployed=True).options.encoders()
    if len({Path(name).name for name in names}) < len(set(names)):
        raise InputError(f"{' and '.join(names)} would share a folder. Rename a copy of one.")
    return [find_pretrained(name).copy_to(Path(out)) for name in names]
