"""`compare`: set federated training beside local, personalised and pooled training."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.cases.patient_ids import count_patients
from wardround.core.errors import InputError
from wardround.core.files import holds_files, is_run, locked, make_folder, read_json, write_json
from wardround.core.progress import Progress, Silent
from wardround.core.registry import find_task
from wardround.core.study import Study
from wardround.core.study.reading import Overrides, read_study
from wardround.core.study.sizing import SCHEDULE_KEYS, Sizing, sized
from wardround.core.study.stored import (
    as_begun,
    changed_defaults,
    defaults_of,
    require_same_study,
    sizing_of,
)
from wardround.core.task import Json, SiteData
from wardround.federation.site.state import STATE_FILE, fingerprint_in
from wardround.report.comparison_page import (
    answers_of,
    read_details,
    write_comparison_page,
)
from wardround.workflows import StrPath
from wardround.workflows.comparison.arms import ALL_SITES, Arms
from wardround.workflows.comparison.contrasts import ArmScores, comparison_of
from wardround.workflows.comparison.cross_scoring import score_everywhere
from wardround.workflows.comparison.readings import Readings
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.local_sizing import reported_cases, sizing_here
from wardround.workflows.runs.run_folder import Run, open_run, refuse_inside
from wardround.workflows.write_report import report_if_missing

_LOCK = ".wardround-comparison"
_MAX_SEEDS = 100


@dataclass(frozen=True)
class Comparison:
    folder: Path

    @property
    def arms(self) -> Json:
        """For each arm (a way of training), its scores in the shape of metrics.json."""
        content: Json = read_json(self.folder / "comparison.json")
        return content

    @property
    def details(self) -> Json:
        """Intervals, paired differences, and each model at each site."""
        return read_details(self.folder)

    @property
    def answers(self) -> dict[str, str]:
        return {one.site: one.text for one in answers_of(self.details)}

    @property
    def report(self) -> Path:
        return self.folder / "report.html"


def compare(
    study: StrPath,
    out: StrPath,
    *,
    ablations: bool = False,
    seeds: int = 1,
    joined: StrPath | None = None,
    data: StrPath | None = None,
    overrides: Overrides = (),
    cache: StrPath | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Train and score each arm of the `study` file into `out`. Finished runs are reused.

    `seeds` is how many seeds to train, and `ablations` adds the task's variants. `overrides` and
    `cache` are as in `train`. At a hospital, give the folder that it `joined` with and its `data`,
    to compare only its local model with the federated one. Raises InputError for wrong input, or
    if the study or data changed since `out` was begun, and WardroundError if training fails.

        print(wardround.compare("study.toml", out="compared", seeds=3).answers)
    """
    progress, folder = progress or Progress(), Path(out)
    if not 1 <= seeds <= _MAX_SEEDS:
        raise InputError(f"--seeds is how many to train, from 1 to {_MAX_SEEDS}.")
    if bool(joined) != bool(data) or (joined and (ablations or seeds > 1)):
        raise InputError("--joined and --data go together, and without --ablations or --seeds.")
    read = partial(read_study, Path(study), overrides, deployed=bool(joined))
    settings = read()
    if settings.evaluated:
        raise InputError("This study only tests the models in `evaluate`. Run it with `train`.")
    lineage = Lineage.before(settings)
    if joined and data:
        settings = _of_joined_site(settings, Run(Path(joined)), Path(data))
    begun = _record_of_comparison(folder)
    kept = changed_defaults(settings, begun) if begun else {}
    settings = as_begun(settings, begun, progress) if begun else settings
    task = find_task(settings.task)
    if ablations and not task.ablations:
        raise task.lacks("be compared with variants", "ablations")
    if ablations and settings.privacy.epsilon:
        raise InputError("Each of the --ablations would spend privacy.epsilon anew. Remove one.")
    refuse_inside(settings.data_folders, folder, cache)
    with _open_comparison(folder, Path(cache) if cache else None) as features:
        sites = read_sites(settings, task, progress, lineage=lineage, planned=bool(begun))
        sizing = sizing_of(settings, begun) if begun else _sizing_for(settings, sites)
        defaults, settings = defaults_of(settings), _fixed(settings, sizing)
        arms = Arms(settings, sites, features, folder, progress)
        plain = _without_noise(read(private=False), arms) if settings.privacy.epsilon else settings
        # The kept and planned values go beneath each variant's own keys, which may replace them.
        beneath = [
            {table: values.get(table, {}) for table in ("federation", task.name)}
            for values in (kept, sizing.values if sizing else {})
        ]
        variants = {
            name: _fixed(read(*beneath, keys), None)
            for name, keys in task.ablations.items()
            if ablations
        }
        if not joined:  # a task that cannot pool says so before anything is trained
            task.pool([arms.data[site] for site in settings.training_sites])
        planned = {"defaults": defaults, "sizing": sizing and sizing.model_dump()}
        _require_same_study_and_data(arms, begun, planned)
        scores: dict[str, list[ArmScores]] = {}
        readings = Readings(task, settings, sites)
        numbers = list(range(settings.seed, settings.seed + seeds))
        for seed in numbers:
            seeded = replace(arms, study=replace(settings, seed=seed))
            if joined:
                trained = _joined_arms(Run(Path(joined)), seeded, plain)
            else:
                trained = _all_arms(seeded, plain, variants, readings)
            for arm, arm_scores in trained:
                scores.setdefault(arm, []).append(arm_scores)
        _write(arms, scores, numbers, has_run=not joined)
    return Comparison(folder)


def _sizing_for(study: Study, data: Mapping[str, SiteData]) -> Sizing | None:
    return sizing_here(study, {s: reported_cases(study, data[s]) for s in study.training_sites})


def _fixed(study: Study, sizing: Sizing | None) -> Study:
    """Plan once for all arms. One that planned for its own cases would differ in size and work.

    So would one that stopped early.
    """
    in_full = sized(study, sizing).with_values({"federation": {"stop_early": False}})
    return replace(in_full, sizable=False)


def _without_noise(study: Study, arms: Arms) -> Study:
    """Defaults tuned for noise would handicap the arms without it, so those have their own."""
    if begun := next(arms.folder.glob("sites/*/local-*/run.json"), None):
        return as_begun(study, read_json(begun), Silent())
    study = replace(study, sites=arms.study.sites, earlier_model=arms.study.earlier_model)
    return sized(study, _sizing_for(study, arms.data))


def _all_arms(
    arms: Arms, plain: Study, variants: Mapping[str, Study], readings: Readings
) -> Iterator[tuple[str, ArmScores]]:
    federated, trainers = arms.federated(), arms.study.training_sites
    report_if_missing(federated)
    for site, reason in read_json(federated.folder / "run.json").get("set_aside", {}).items():
        raise InputError(
            f"The federated run set aside the site '{site}': {reason}. Its data would spoil "
            "the other arms. Mend it or remove it from the study, and compare into a new --out."
        )
    plan = read_json(federated.model / "model.json")["plan"]
    unshared, own_plan = _with_options(arms, plan, plain)
    yield "local", {s: score_everywhere(unshared.local(s, own_plan), arms) for s in trainers}
    yield "federated", {None: score_everywhere(federated, arms)}
    yield "personalised", {s: score_everywhere(arms.personalised(s, plan), arms) for s in trainers}
    yield "pooled", {None: score_everywhere(unshared.pooled(own_plan), arms)}
    for name, variant in variants.items():
        study = replace(variant, seed=arms.study.seed)
        varied = replace(arms, study=study, data=readings.of(variant))
        same = varied.study.settings() == arms.study.settings()
        yield name, {None: score_everywhere(federated if same else varied.ablation(name), varied)}


def _joined_arms(joined: Run, arms: Arms, plain: Study) -> Iterator[tuple[str, ArmScores]]:
    (site,), plan = arms.study.sites, read_json(joined.model / "model.json")["plan"]
    # With other data, the test patients might have trained the model that the site received.
    if fingerprint_in(joined.site(site) / STATE_FILE) != arms.data[site].fingerprint:
        raise InputError(f"--data is not the data with which {joined.folder} took part.")
    unshared, own_plan = _with_options(arms, plan, plain)
    yield "local", {site: score_everywhere(unshared.local(site, own_plan), arms)}
    yield "federated", {None: score_everywhere(joined, arms)}


def _with_options(arms: Arms, plan: Json, plain: Study) -> tuple[Arms, Json]:
    schedule, options = plain.federation.model_dump(include=SCHEDULE_KEYS), plain.options
    study = replace(arms.study.with_values({"federation": schedule}), options=options)
    if options == arms.study.options:
        return replace(arms, study=study), plan
    summaries = {s: arms.data[s].summary(study.privacy.min_patients) for s in study.training_sites}
    new_plan = find_task(study.task).plan(options, summaries)
    # A comparison that an earlier release began keeps that release's kind of plan.
    return replace(arms, study=study), {key: new_plan[key] for key in new_plan if key in plan}


def _of_joined_site(study: Study, joined: Run, data: Path) -> Study:
    names = [name for name in study.sites if joined.site(name).is_dir()]
    if not (is_run(joined.folder) and joined.finished and len(names) == 1):
        raise InputError(f"{joined.folder} is not the --out of a `join` that has finished.")
    with open_run(joined.folder, study, Silent()) as writer:  # raises for another study
        (name,), study = names, writer.study
    if study.sites[name].role != "train":
        raise InputError(f"The site '{name}' is external, so it has no cases to train on alone.")
    site = study.with_data(name, data).sites[name]
    # The earlier model is at the coordinator, and is no part of working alone.
    return replace(study, sites={name: site}, earlier_model=None, sizable=False)


@contextmanager
def _open_comparison(folder: Path, caches: Path | None) -> Iterator[Cache]:
    ours = any((folder / name).exists() for name in (_LOCK, f"sites/{ALL_SITES}"))
    if holds_files(make_folder(folder)) and not ours:
        raise InputError(f"{folder} is not empty, and is not a comparison. Choose a new --out.")
    if (folder / "details.json").exists():
        read_details(folder)  # raises if a later release wrote it
    temporary = folder / "sites" / ALL_SITES / "cache"
    with locked(folder / _LOCK):
        make_folder(temporary.parent, private=True)
        with Cache(caches / ALL_SITES if caches else temporary) as cache:
            yield cache
        shutil.rmtree(temporary, ignore_errors=True)  # it holds copies of patients' images


def _record_of_comparison(folder: Path) -> Json:
    """Its "study", "defaults" and "sizing", as in a run.json. Empty until a run has begun."""
    if not [*folder.glob("federated-*/run.json"), *folder.glob("sites/*/*/run.json")]:
        return {}
    settings = read_json(folder / "study.json")
    beside = {key: settings.pop(key) for key in ("defaults", "sizing") if key in settings}
    return {"study": settings} | beside


def _require_same_study_and_data(arms: Arms, begun: Json, planned: Json) -> None:
    """Record the study and data, or refuse changes to them, so that the arms stay comparable."""
    if begun:
        require_same_study(arms.folder, begun["study"] | {"seed": arms.study.seed}, arms.study)
    else:
        write_json(arms.folder / "study.json", arms.study.settings() | planned)
    for site, data in arms.data.items():
        file = make_folder(arms.folder / "sites" / site, private=True) / "data.json"
        if not begun:
            write_json(file, data.fingerprint)
        elif read_json(file) != data.fingerprint:
            raise InputError(
                f"The data of the site '{site}' has changed since this comparison began. Put it "
                "back as it was, or choose a new folder for --out."
            )


def _write(
    arms: Arms, scores: Mapping[str, list[ArmScores]], seeds: list[int], *, has_run: bool
) -> None:
    study, task = arms.study, find_task(arms.study.task)
    counts = {site: count_patients(data.patients("test")) for site, data in arms.data.items()}
    patients = {site: n for site, n in counts.items() if n >= study.privacy.min_patients}
    details, by_arm = comparison_of(task, study, scores, patients, seeds)
    run = arms.federated_folder.name if has_run else None
    write_json(arms.folder / "details.json", details | {"run": run})
    write_json(arms.folder / "comparison.json", by_arm)
    write_comparison_page(arms.folder)
