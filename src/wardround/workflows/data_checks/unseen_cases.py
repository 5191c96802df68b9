"""Which of a folder's cases `evaluate` scores. Those that trained the model would flatter it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from wardround.core.cases import SplitCases
from wardround.core.errors import InputError, some_of
from wardround.core.progress import Progress
from wardround.core.study import Site
from wardround.core.task import SiteData, Split
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.models.model_folder import LoadedModel

_OR_ALL = "--split all scores every case."


@dataclass(frozen=True)
class Chosen:
    data: SiteData
    split: Split
    #: The fingerprint of the whole folder, including cases that are not scored.
    fingerprint: str
    #: What the reader of the scores must know about the cases. It names no patient.
    note: str = ""


def choose_cases(
    model: Path,
    loaded: LoadedModel,
    site: Site,
    asked: Split | Literal["all"] | None,
    progress: Progress,
) -> Chosen:
    def read(role: str) -> SiteData:
        with_role = site.model_copy(update={"role": role})
        return cast(SiteData, loaded.task.read_site(loaded.options, with_role, progress))

    try:
        whole = read("train")
    except InputError:
        if asked not in (None, "all"):
            raise
        whole = read("external")  # the fault may be in splits, which are then not needed
    for note in whole.notes:
        progress.warn(note)

    lineage, name = Lineage.of(model), site.data.name
    seen = lineage.seen_patients(name, whole) if isinstance(whole, SplitCases) else set()
    seen = seen.intersection(p for split in ("train", "val", "test") for p in whole.patients(split))
    evidence = None if seen else _evidence_of_training(lineage, name, whole)
    split: Split = "test" if asked in (None, "all") else asked
    data, note = whole, ""
    if asked == "all" or (asked is None and not evidence):
        if isinstance(whole, SplitCases):
            data = cast(SiteData, whole.all_as_test())
        else:
            data = read("external")
    if asked in ("all", "train", "val"):
        note = "The model learnt from these patients, so this is no test." * bool(seen or evidence)
    elif evidence:
        note = f"{evidence}, so only its test split is scored. {_OR_ALL}"
    elif asked is None and not seen and (unknown := lineage.without_record()):
        sites = some_of(list(dict.fromkeys(one["site"] or "an unnamed site" for one in unknown)))
        note = (
            f"Every case is scored. The model was trained at {sites}, whose records are not beside "
            "it. If this is one of their folders, give --split test."
        )
    if isinstance(data, SplitCases):
        data, left_out = _without_seen(data, split, seen if asked in (None, "test") else set())
        if left_out:
            note = (
                f"The model learnt from this folder. Its {left_out} training and validation cases "
                f"are left out, and only the test split and any new patients are scored. {_OR_ALL}"
            )
    if not data.patients(split):
        raise InputError(f"{site.data} has no case in the {split} split. {note}".strip())
    if note:
        progress.warn(note)
    return Chosen(data, split, whole.fingerprint, note)


def _without_seen(data: SplitCases[Any], split: Split, seen: set[str]) -> tuple[SiteData, int]:
    """Return the split without the `seen` patients, and the number of cases that were dropped."""
    in_split = data.only(split)
    kept = in_split.where([case.patient not in seen for case in in_split.cases])
    return cast(SiteData, kept), len(in_split.cases) - len(kept.cases)


def _evidence_of_training(lineage: Lineage, name: str, data: SiteData) -> str | None:
    """Say why the folder seems to have trained the model, when no record lists its cases."""
    if lineage.trained_on(data):
        return "The model was trained on this folder"
    if not (trainer := lineage.named_like(name)):
        return None
    count, evidence = len(data.patients("train")), "A site of this folder's name trained the model"
    differ = (
        f" (with {trainer['cases']} training cases, against {count} now: if it had a "
        "patient_pattern, give it)"
    )
    return evidence if count == trainer["cases"] else evidence + differ
