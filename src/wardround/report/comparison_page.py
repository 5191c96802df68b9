"""Write a comparison's report.html, which opens with the overall answer, and then each site's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wardround.core.figures import Measure
from wardround.core.files import read_json, read_versioned
from wardround.core.statistics.like_with_like import in_common_order, main_metric
from wardround.core.task import Json
from wardround.report.charts import Point, forest
from wardround.report.compared import ARMS, KINDS, Compared, Kind, ends_of
from wardround.report.pages import TABLES, Answer, Article, PageSection, capitalised, write_page
from wardround.report.results import Results, class_count_cell
from wardround.report.run_page import method_section, on_study, privacy_section, training_sections
from wardround.report.run_record import RunRecord, evaluated_results
from wardround.report.score_tables import (
    ON_FURTHER_INPUT,
    by_class_and_site,
    cautions,
    marks,
    on_class_patients,
    score_sections,
    worst_sites,
)
from wardround.report.tables import Cell, PageRow, PageTable, count_cell, number

COMPARISON_FORMAT = 1
_ON_ARMS = {
    "local": "Local is a site alone.",
    "personalised": "Personalised is the federated run with its last fifth at one site alone.",
    "pooled": "Pooled is all training data in one place, which hospitals may not do.",
}


def read_details(folder: Path) -> Json:
    details: Json = read_versioned(folder / "details.json", COMPARISON_FORMAT)
    return details


def answers_of(details: Json) -> list[Answer]:
    """Return each site's answer. `Compared.answers` has the overall one too."""
    compared = Compared(details)
    return compared.answers()[-len(compared.external) :]


def write_comparison_page(folder: Path) -> None:
    compared = Compared(details := read_details(folder))
    study, seeds, judged = details["study"], len(details["seeds"]), compared.measures.items()
    by_arm, answers = read_json(folder / "comparison.json"), compared.answers()
    about = f"{name}. " if (name := details.get("name")) else ""
    warnings = details.get("cautions", [])
    sections = [_arms_section(compared, *pair, by_arm) for pair in judged]
    sections += _class_sections(compared)
    sections += [_ablations_section(compared, *pair) for pair in judged]
    if details["run"]:
        run = RunRecord.read(folder / details["run"])
        sections += [_matrix_section(compared, *pair) for pair in judged]
        sections += _in_full("the federated model", run.results, study)
        sections += [*training_sections(run), privacy_section(run), method_section(run)]
        about, warnings = on_study(run), cautions(run.results)
    if details.get("tested"):
        results = evaluated_results(details, by_arm[compared.leading])
        sections += _in_full(compared.leading, results, study)
    answers[0] = replace(answers[0], text="\n".join([answers[0].text, *warnings]))
    title, subject = _question(compared)
    if "local" in compared.arms and (epsilon := study["privacy"]["epsilon"]):
        sections.append(_outside_epsilon_section(epsilon, seeds))
    sections.append(_reading_section(compared))
    # An evaluated model was trained by a recipe of its own.
    recipe = "" if study.get("evaluate") else f", with the {study['recipe']} recipe"
    subtitle = f"{about}{study['task'].capitalize()}{recipe}: {subject}"
    article = Article(title, subtitle, answers, sections, TABLES)
    write_page(folder / "report.html", "report.html", articles=[article], notice="")


def _in_full(model: str, results: Results, study: Json) -> Iterator[PageSection]:
    """One model's tables, as in a run's report."""
    for section in score_sections(results, study["privacy"]["min_patients"]):
        title = f"{capitalised(model)}: {section.title[0].lower()}{section.title[1:]}"
        yield replace(section, title=title)


def _question(compared: Compared) -> tuple[str, str]:
    """Return the page's title, and what it sets side by side."""
    if not compared.arms or "local" in compared.rivals:
        seeds = len(compared.details["seeds"])
        return "Was it worth joining?", (
            "each site's own model against the federated one, on test patients. "
            f"{seeds} seed{'s' * (seeds > 1)}."
        )
    if not compared.rivals:
        return "How well does the model do?", f"{compared.leading}, on test patients."
    rivals = " and ".join(compared.rivals)
    return "Which model is better?", f"{compared.leading} against {rivals}, on test patients."


def _columns(compared: Compared, rivals: Sequence[str]) -> dict[str, tuple[Kind, str]]:
    columns: dict[str, tuple[Kind, str]] = {capitalised(a): ("figures", a) for a in compared.arms}
    return columns | {f"Gain over {arm}": ("lead", arm) for arm in rivals}


def _arms_section(compared: Compared, metric: str, measure: Measure, by_arm: Json) -> PageSection:
    task, columns, rows = compared.task, _columns(compared, compared.rivals), []
    worst: list[str] = []
    remark = ON_FURTHER_INPUT * bool(task.common_suffix)
    if metric == main_metric(task):
        worst, remark = worst_sites(task, by_arm[compared.leading]["sites"], metric)
    for row in compared.groups:
        scored = compared.sites_in(metric, row)
        if scored or not measure.optional:
            count = sum(compared.details["patients"].get(site, 0) for site in scored)
            cells = [compared.cell(metric, measure, *column, row) for column in columns.values()]
            row_marks = marks(row, compared.external, worst)
            rows.append(PageRow(row.strip(), [count_cell(count or None), *cells], row_marks))
    title, better = capitalised(measure.title), "Lower" if measure.lower_is_better else "Higher"
    gains = f"A gain is that of {compared.leading} over another arm. A clear one is coloured. "
    return PageSection(
        f"{title} by site",
        f"{better} is better. {gains * bool(compared.rivals)}Small print and lines are 95% "
        f"intervals. {remark}",
        [PageTable(["Site", "Patients", *columns], rows, f"arms-{metric}")],
        [*_forests(compared, metric, measure)],
    )


def _forests(compared: Compared, metric: str, measure: Measure) -> Iterator[str]:
    def points(kind: Kind, arm: str) -> dict[str, Point]:
        figures = {row: compared.figure(metric, kind, arm, row) for row in rows}
        bounded = measure if kind == "figures" else None
        return {row: (f["value"], ends_of(f, bounded)) for row, f in figures.items() if f}

    if rows := [row for row in compared.groups if compared.sites_in(metric, row)]:
        each = {arm: points("figures", arm) for arm in compared.arms}
        yield forest("Each arm", capitalised(measure.title), rows, each)
        if gains := {arm: points("lead", arm) for arm in compared.rivals}:
            title = f"Gain of {compared.leading} over"
            yield forest(title, f"Gain in {measure.title}", rows, gains, zero=True)


def _class_sections(compared: Compared) -> Iterator[PageSection]:
    task, first = compared.task, next(iter(compared.groups))
    for metric, measure in in_common_order(task, task.class_metrics).items():
        names = [name for name in compared.results if name.startswith(f"{metric}/")]
        if not any(map(compared.scored_at, names)):
            continue
        by_row = {row: _class_table(compared, names, measure, row) for row in compared.groups}
        tables, whose = [by_row[first]], ""
        if len(by_row) > 1:
            scoring = {site for name in names for site in compared.scored_at(name)}
            by_site = {site: by_row[site] for site in compared.external if site in scoring}
            tables.append(by_class_and_site(by_site, compared.external))
            where = f"at {first}" if first in compared.external else "as the mean of the sites"
            whose = f"First {where}, and then at each site. "
        title = f"{capitalised(measure.title)} of each {task.class_noun}"
        yield PageSection(title, whose + on_class_patients(task, tables[-1]), tables)


def _class_table(compared: Compared, names: Sequence[str], measure: Measure, row: str) -> PageTable:
    columns, counts = _columns(compared, compared.rivals[:1]), compared.details.get("counts", {})
    rows = []
    for name in names:
        label, sites = name.partition("/")[2], compared.sites_in(name, row)
        patients = class_count_cell([counts.get(site, {}) for site in sites], label)
        cells = [compared.cell(name, measure, *column, row) for column in columns.values()]
        rows.append(PageRow(label, [patients, *cells]))
    headings = [compared.task.class_noun.capitalize(), "Patients", *columns]
    return PageTable(headings, rows, f"arms-{names[0].partition('/')[0]}-classes")


def _ablations_section(compared: Compared, metric: str, measure: Measure) -> PageSection:
    first, *others = compared.groups
    shown = [first, *(row for row in others if compared.external[row])]
    rows = [
        PageRow(arm, [compared.cell(metric, measure, k, arm, row) for row in shown for k in KINDS])
        for arm in compared.results[metric]["figures"]
        if arm not in compared.arms
    ]
    names = [row.strip() for row in shown]
    columns = ["Variant", *(text for name in names for text in (name, f"{name}: the study's gain"))]
    tables = [PageTable(columns, rows, f"ablations-{metric}")] if rows else []
    return PageSection(f"Ablations: {measure.title}", tables=tables)


def _matrix_section(compared: Compared, metric: str, measure: Measure) -> PageSection:
    models = [model for model in compared.results[metric]["matrix"] if model["arm"] in ARMS]
    sites = [site for site in compared.external if site in compared.scored_at(metric)]

    def cell(model: Json, site: str) -> Cell:
        value, shade = model["sites"][site], None
        scores = [other["sites"][site] for other in models if other["sites"][site] is not None]
        if value is not None and max(scores) > min(scores):
            worst = max(scores) if measure.lower_is_better else min(scores)
            shade = abs(value - worst) / (max(scores) - min(scores))
        own = model["owner"] == site
        return Cell(number(value, measure), shade=shade, outlined=own, values={"": value})

    rows = [
        PageRow(
            ", ".join(filter(None, [capitalised(model["arm"]), model["owner"]])),
            [cell(model, site) for site in sites],
        )
        for model in models
    ]
    return PageSection(
        f"Every model at every site: {measure.title}",
        "In each column, darker is better. A frame marks a model at its own site.",
        [PageTable(["Model", *sites], rows, f"matrix-{metric}")] if rows and sites else [],
    )


def _outside_epsilon_section(epsilon: float, seeds: int) -> PageSection:
    text = (
        "Only the federated arm has differential privacy. The other arms trained without noise, "
        "so their models and their scores on this page are outside it."
    )
    if seeds > 1:
        text += f" Each of the {seeds} seeds is a run of its own, with an epsilon of {epsilon:g}."
    return PageSection("What epsilon does not cover here", text, stands_alone=True)


def _reading_section(compared: Compared) -> PageSection:
    seeds = compared.details["seeds"]
    sentences = [text for arm, text in _ON_ARMS.items() if arm in compared.arms]
    if sentences:
        sentences.append("Each arm trains on as many examples.")
        if compared.details["run"] and any(compared.external.values()):
            sentences.append(
                "At an external site, an arm with a model for each site has their mean."
            )
    sentences += [
        f"The SHA-256 of {'the federated model' if arm in ARMS else arm} begins with {sha256[:12]}."
        for arm, sha256 in compared.details.get("models", {}).items()
    ]
    if compared.rivals:
        sentences.append(
            "Gains are paired: both models are scored on the same resampled patients. Of twenty "
            "true ties, about one is called clear."
        )
    sentences.append(
        "Figures are means over the seeds, ± their standard deviation, and intervals include the "
        f"seeds' part. Curves, plots and the federated model's tables are of seed {seeds[0]}."
        if len(seeds) > 1
        else "Intervals are from resampling patients, and leave out the chance in training itself."
    )
    return PageSection("How to read this", " ".join(sentences), stands_alone=True)
