"""The README.md in a model's folder. Like the model, it holds nothing of a single patient."""

import json
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from wardround.core.familiarity import moments_in
from wardround.core.markdown import as_text, table
from wardround.core.privacy.statements import privacy_statement
from wardround.core.study import Study
from wardround.core.task import Json, Task
from wardround.report.plan_text import on_early_stop, on_late_sites, on_sizing
from wardround.report.results import Results
from wardround.report.run_page import (
    on_earlier_models,
    on_missing_ids,
    on_set_aside,
    trained_earlier,
)
from wardround.report.run_record import sites_in_order
from wardround.report.score_tables import ON_FURTHER_INPUT, cautions, class_table, site_table
from wardround.report.tables import Cell, PageTable
from wardround.workflows.runs.outcome import StudyOutcome


def model_card(study: Study, task: Task, outcome: StudyOutcome) -> str:
    described = task.describe(study.options, outcome.plan.content, outcome.chosen.calibration)
    scores = outcome.metrics["sites"], outcome.details, outcome.chosen.calibration
    results = Results(task, sites_in_order(study.settings()), *scores)
    sections = {
        "Purpose": [described.purpose],
        "Sites and cases": _sites(study, outcome),
        "Scores on test data": [*_scores(study, results)],
        "Calibration": [_list([*described.calibration, _familiarity(outcome.chosen.calibration)])],
        "Limits": [_list([*described.limits, *_limits(study, outcome)])],
        "Privacy": _privacy(study, outcome),
        "Training": _training(study, outcome),
    }
    paragraphs = [
        f"# A `{study.task}` model",
        *_about(outcome.about),
        "**For research only. This is not a medical device, and must not guide a patient's care.**",
        *(text for title, texts in sections.items() for text in (f"## {title}", *texts)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _about(about: Json) -> list[str]:
    titles = {"name": "Study", "date": "Trained on", "owner": "Owner"}
    return (
        [_list(f"{title}: {as_text(about[key])}" for key, title in titles.items())] if about else []
    )


def _sites(study: Study, outcome: StudyOutcome) -> list[str]:
    rows = []
    for site, external in sites_in_order(study.settings()).items():
        counts = outcome.plan.cases.get(site), outcome.details.get(site, {}).get("patients")
        role = _external_role(site, study, outcome) if external else _training_role(site, outcome)
        rows.append([site, role, *(f"{n:,}" if n else "\N{EN DASH}" for n in counts)])
    paragraphs = [table(["Site", "Role", "Training cases", "Test patients"], rows)]
    paragraphs += map(as_text, on_set_aside(outcome.plan.set_aside, outcome.plan.restarts))
    if late := outcome.plan.late:
        dropped = outcome.chosen.round - outcome.participation[next(iter(late))]["of"]
        paragraphs += on_late_sites({}, dropped)
    if outcome.earlier_trainers:
        paragraphs.append(as_text(on_earlier_models(outcome.earlier_trainers)))
    return paragraphs


def _external_role(site: str, study: Study, outcome: StudyOutcome) -> str:
    if site in trained_earlier(study.settings(), outcome.earlier_trainers, outcome.details):
        return "trained an earlier model; tested here on its other patients"
    return "external: only tested on"


def _training_role(site: str, outcome: StudyOutcome) -> str:
    rounds, of = outcome.participation[site]["rounds"], outcome.participation[site]["of"]
    if site in outcome.plan.set_aside:
        return "set aside as faulty"
    if not rounds:
        return "none of its updates was used"
    if rounds == of:
        return "trained"
    joined = f"joined in round {first}; " if (first := outcome.plan.late.get(site)) else ""
    return f"{joined}trained in {rounds} of {of} rounds"


def _scores(study: Study, results: Results) -> Iterator[str]:
    """The same tables as in the run's report: by site, then by class overall and at each other."""
    yield from (f"**{as_text(text)}**" for text in cautions(results))
    yield _as_markdown(site_table(results))
    yield (
        "In brackets are 95% intervals, from resampling patients. A dash is undefined, or would "
        f"rest on fewer than {study.privacy.min_patients} patients. Test data was scored once."
        + f" {ON_FURTHER_INPUT}"
        * bool(results.task.common_suffix)
    )
    places = {"as a mean over the training sites that give one": study.training_sites}
    places |= {f"at {as_text(s)}": [s] for s in study.sites if s not in study.training_sites}
    for place, sites in places.items() if results.classes else ():
        yield f"Each {results.task.class_noun}'s scores, {place}:"
        yield _as_markdown(class_table(results, sites))


def _as_markdown(scores: PageTable) -> str:
    def text(cell: Cell) -> str:
        small_print = "; ".join(filter(None, [cell.below, cell.note]))
        return f"{cell.text} ({small_print})" if small_print else cell.text

    return table(scores.columns, [[row.name, *map(text, row.cells)] for row in scores.rows])


def _familiarity(calibration: Json) -> str:
    if (moments := moments_in(calibration)) is None:
        return (
            "It cannot flag an input that is unlike the training data: its task has no such check, "
            "validation patients were too few, or privacy.epsilon withheld them."
        )
    return (
        f"`predict` flags an input that is far from the {moments.patients:,} validation patients, "
        "such as another modality or body region. One that is not flagged may still be unsuitable."
    )


def _limits(study: Study, outcome: StudyOutcome) -> list[str]:
    limits = [
        "No score is broken down by age, sex or ethnicity. Score the model on your own patients "
        "with `wardround evaluate` before you use it."
    ]
    earlier = trained_earlier(study.settings(), outcome.earlier_trainers, outcome.details)
    if len(study.training_sites) + len(earlier) == len(study.sites):
        limits.append("It was tested at no hospital but those that trained it.")
    return [*limits, *map(as_text, on_missing_ids(outcome.details))]


def _privacy(study: Study, outcome: StudyOutcome) -> list[str]:
    plan = outcome.plan
    statement = privacy_statement(
        study.settings(), plan.unhidden, outcome.spent, plan.restarts, plan.unhidden_earlier
    )
    return [*map(as_text, statement), "This card holds nothing of a single patient."]


def _training(study: Study, outcome: StudyOutcome) -> list[str]:
    chosen, why = outcome.chosen, "did best on validation data"
    if not chosen.merits:
        why = "is the last, as no site could validate"
    elif chosen.round == outcome.rounds and study.federation.prefer_last_round:
        why = "is the last: no other did clearly better on validation data"
    plan = on_sizing(outcome.plan.sizing) + on_early_stop(outcome.rounds, study.federation.rounds)
    start = " It started from an earlier model." if study.earlier_model else ""
    settings = study.settings()
    rows = [
        [f"{name}.{key}", json.dumps(value, ensure_ascii=False)]
        for name in (study.task, "federation", "privacy")
        for key, value in settings[name].items()
        if value is not None
    ]
    return [
        f"Trained with wardround {version('wardround')}, the `{study.recipe}` recipe and seed "
        f"{study.seed}.{start} Of {outcome.rounds} rounds, this is round {chosen.round}, "
        f"which {why}. The SHA-256 of its tensors is `{chosen.model.sha256}`.",
        *map(as_text, plan),
        table(["Setting", "Value"], rows),
    ]


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
