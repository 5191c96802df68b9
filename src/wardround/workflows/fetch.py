"""`fetch`: copy a study's encoders, to carry them to the hospitals."""

from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder
from wardround.core.study import Study
from wardround.core.study.reading import Overrides, read_study
from wardround.encoders.pretrained import find_pretrained
from wardround.workflows import StrPath
from wardround.workflows.models.earlier_model import options_of_model


def fetch(study: StrPath, out: StrPath, *, overrides: Overrides = ()) -> list[Path]:
    """Copy the `study` file's pretrained encoders into `out`, for machines without internet.

    `overrides` replaces keys of the study. Raises InputError for a wrong study or missing encoder.

        folders = wardround.fetch("study.toml", out="encoders")
    """
    settings = read_study(Path(study), overrides, deployed=True)
    names = settings.options.encoders() or _encoders_of_named_models(settings)
    if len({Path(name).name for name in names}) < len(set(names)):
        raise InputError(f"{' and '.join(names)} would share a folder. Rename a copy of one.")
    make_folder(Path(out))
    return [find_pretrained(name).copy_to(Path(out)) for name in names]


def _encoders_of_named_models(study: Study) -> list[str]:
    """The models in `start_from` and `evaluate` keep their networks, whatever the recipe has."""
    names: list[str] = []
    for model in (study.earlier_model, *study.evaluated):
        # Only the coordinator must have the model in `start_from`.
        if model and model.exists() and (options := options_of_model(model, study)):
            names += options.encoders()
    return list(dict.fromkeys(names))
