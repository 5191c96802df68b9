"""The README.md in a model's folder. Like the model, it holds nothing of a single patient."""

import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version

from wardround.core.familiarity import moments_in
from wardround.core.figures import Measure
from wardround.core.markdown import as_text, table
from wardround.core.privacy.statements import privacy_statement
from wardround.core.study import Study
from wardround.core.task import Json, Task
from wardround.report.pages import capitalised, number
from wardround.report.plan_text import on_early_stop, on_sizing
from wardround.report.run_page import (
    on_earlier_models,
    on_missing_ids,
    on_set_aside,
    scores_section,
    trained_earlier,
)
from wardround.report.run_record import RunRecord, sites_in_order
from wardround.workflows.runs.outcome import StudyOutcome


def model_card(study: Study, task: Task, outcome: StudyOutcome) -> str:
    described = task.describe(study.options, outcome.plan.content, outcome.chosen.calibration)
    sections = {
        "Purpose": [described.purpose],
        "Sites and cases": _sites(study, outcome),
        "Scores on test data": [
            *_scores(study, task, outcome),
            *_scores_by_label(study, outcome, described.by_label),
        ],
        "Calibration": [_list([*described.calibration, _familiarity(outcome.chosen.calibration)])],
        "Limits": [_list([*described.limits, *_limits(study, outcome)])],
        "Privacy": _privacy(study, outcome),
        "Training": _training(study, outcome),
    }
    paragraphs = [
        f"# A `{study.task}` model",
        "**For research only. This is not a medical device, and must not guide a patient's care.**",
        *(text for title, texts in sections.items() for text in (f"## {title}", *texts)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _sites(study: Study, outcome: StudyOutcome) -> list[str]:
    rows = []
    for site, external in sites_in_order(study.settings()).items():
        counts = outcome.plan.cases.get(site), outcome.details.get(site, {}).get("patients")
        role = _external_role(site, study, outcome) if external else _training_role(site, outcome)
        rows.append([site, role, *(f"{n:,}" if n else "\N{EN DASH}" for n in counts)])
    paragraphs = [table(["Site", "Role", "Training cases", "Test patients"], rows)]
    paragraphs += map(as_text, on_set_aside(outcome.plan.set_aside, outcome.plan.restarts))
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


def _scores(study: Study, task: Task, outcome: StudyOutcome) -> list[str]:
    """The same table of test scores as in the run's report."""
    run = RunRecord({"study": study.settings()}, {}, [], outcome.metrics, outcome.details)
    (scores,) = scores_section(run, task.metrics).tables
    rows = [
        [row.name, *(f"{c.text} ({c.below})" if c.below else c.text for c in row.cells)]
        for row in scores.rows
    ]
    return [
        table(scores.columns, rows),
        "In brackets are 95% intervals, from resampling patients. A dash is undefined, or would "
        f"rest on fewer than {study.privacy.min_patients} patients. Test data was scored once.",
    ]


def _scores_by_label(
    study: Study, outcome: StudyOutcome, measures: Mapping[str, Measure]
) -> Iterator[str]:
    """A table for the training sites, and one for each external site. Empty rows are left out."""
    places = {"as a mean over the training sites that give one": outcome.metrics["mean"]}
    for site, scores in outcome.metrics["sites"].items():
        if site not in study.training_sites:
            places[f"at {as_text(site)}"] = scores
    columns = ["Label", *(capitalised(measure.title) for measure in measures.values())]
    for place, scores in places.items():
        known = (name.partition("/") for name, value in scores.items() if value is not None)
        labels = dict.fromkeys(label for metric, _, label in known if label and metric in measures)
        rows = [
            [label, *(number(scores.get(f"{name}/{label}"), m) for name, m in measures.items())]
            for label in labels
        ]
        if rows:
            yield from (f"Each label's scores, {place}:", table(columns, rows))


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
