"""`fetch`: copy a study's encoders, to carry them to the hospitals."""

from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.study.reading import Overrides, read_study
from wardround.encoders.pretrained import find_pretrained
from wardround.workflows import StrPath


def fetch(study: StrPath, out: StrPath, *, overrides: Overrides = ()) -> list[Path]:
    """Copy the `study` file's pretrained encoders into `out`, for machines without internet.

    `overrides` replaces keys of the study. Raises InputError for a wrong study or missing encoder.

        folders = wardround.fetch("study.toml", out="encoders")
    """
    names = read_study(Path(study), overrides, deployed=True).options.encoders()
    if len({Path(name).name for name in names}) < len(set(names)):
        raise InputError(f"{' and '.join(names)} would share a folder. Rename a copy of one.")
    return [find_pretrained(name).copy_to(Path(out)) for name in names]
