"""The tables and sentences about a model's test scores: overall, by class and by site."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from wardround.core.statistics.like_with_like import main_metric
from wardround.core.task import Metrics, Task
from wardround.report.pages import NO_SCORE, Answer, PageSection, capitalised
from wardround.report.results import Results, main_class_metric
from wardround.report.tables import DASH, Cell, PageRow, PageTable, number

ON_FURTHER_INPUT = (
    "A score that only some sites can give, such as one with reports, is averaged over those alone."
)


def answer(results: Results, row: str) -> Answer:
    """Give the scores of a row of `results.groups` in a sentence."""
    sites, clauses = results.groups[row], []
    measures = results.shown(results.task.metrics)
    for name in [name for name in measures if measures[name].judged] or list(measures)[:1]:
        if results.scored(sites, name):
            cell = results.cell(sites, name, measures[name])
            clause = f"{measures[name].title} is {cell.text}{cell.note and f' at {cell.note}'}"
            clauses.append(f"{clause} (95% interval {cell.below})" if cell.below else clause)
    text = NO_SCORE
    if clauses:
        patients = results.patients(sites)
        count = patients.values[""]
        basis = f", on {patients.text} patient{'s' * (count != 1)}" if count else ""
        basis += " in all" * bool(count and len(sites) > 1)
        text = f"{capitalised(' and '.join(clauses))}{basis}."
    return Answer(row.strip(), results.external.get(row, False), text)


def class_range(results: Results, sites: Sequence[str]) -> str:
    """Name the classes with the best and the worst score, if two have one."""
    name, means = main_class_metric(results.task), results.mean(sites)
    scored = {c: v for c in results.classes if (v := means.get(f"{name}/{c}")) is not None}
    if len(set(scored.values())) < 2:
        return ""
    measure = results.task.class_metrics[name]
    low, high = (
        f"{number(scored[c], measure)} for {c}"
        for c in (pick(scored, key=scored.__getitem__) for pick in (min, max))
    )
    return f"By {results.task.class_noun}, {measure.title} runs from {low} to {high}."


def cautions(results: Results) -> list[str]:
    """Say why the model is not fit for use: overall, or else at single sites."""
    if results.calibration is None:
        return []
    first, *others = results.groups
    texts = {
        row: results.task.caution(results.calibration, results.mean(sites))
        for row, sites in results.groups.items()
    }
    return [texts[first]] if texts[first] else [f"At {s}: {texts[s]}" for s in others if texts[s]]


def site_table(results: Results) -> PageTable:
    measures = results.shown(results.task.metrics)
    worst, _ = worst_sites(results.task, results.scores, main_metric(results.task))
    rows = [
        PageRow(
            row.strip(),
            [results.patients(sites), *(results.cell(sites, *pair) for pair in measures.items())],
            marks(row, results.external, worst),
        )
        for row, sites in results.groups.items()
    ]
    titles = (capitalised(measure.title) for measure in measures.values())
    return PageTable(["Site", "Patients", *titles], rows, "scores")


def class_table(results: Results, sites: Sequence[str]) -> PageTable:
    """Return each class's scores, as means over those of the `sites` that give one."""
    measures = results.shown(results.task.class_metrics, [f"/{c}" for c in results.classes])
    rows = []
    for name in results.classes:
        scores = (results.cell(sites, f"{metric}/{name}", m) for metric, m in measures.items())
        rows.append(PageRow(name, [results.class_patients(sites, name), *scores]))
    titles = (capitalised(measure.title) for measure in measures.values())
    return PageTable([results.task.class_noun.capitalize(), "Patients", *titles], rows, "classes")


def by_class_and_site(tables: Mapping[str, PageTable], external: Mapping[str, bool]) -> PageTable:
    """Join the sites' tables of classes into one, by class. Empty rows are left out."""
    first = next(iter(tables.values()))
    rows = [
        PageRow(row.name, [_site_cell(site, external[site]), *row.cells])
        for same_class in zip(*(table.rows for table in tables.values()), strict=True)
        for site, row in zip(tables, same_class, strict=True)
        if any(cell.text != DASH for cell in row.cells)
    ]
    columns = [first.columns[0], "Site", *first.columns[1:]]
    return PageTable(columns, rows, f"{first.name}-by-site", names=2)


def _site_cell(site: str, is_external: bool) -> Cell:
    if not is_external:
        return Cell(site)
    return Cell(site, note="external", values={"": site, "role": "external"})


def score_sections(results: Results, min_patients: int) -> list[PageSection]:
    """Return the tables of classes and of sites, with the overall figures first."""
    task, (first, sites) = results.task, next(iter(results.groups.items()))
    several = len(results.external) > 1
    dash = f", or would rest on fewer than {min_patients} patients" * (min_patients > 1)
    remarks = [f"Under a score is its 95% interval. A dash is undefined{dash}."]
    if several:
        remarks += ["An external site did not train in this study."] * any(
            results.external.values()
        )
        remarks += [ON_FURTHER_INPUT] * bool(task.common_suffix)
        remarks.append(worst_sites(task, results.scores, main_metric(task))[1])
    sections = [PageSection("Scores", " ".join(remarks).strip(), [site_table(results)])]
    if not results.classes:
        return sections
    whose = f"These are the scores of {first}. " * several
    if len(sites) > 1:
        kind = "sites" if all(results.external.values()) else "training sites"
        whose = f"Means and counts are over the {kind} that give a score. "
    overall = class_table(results, sites)
    text = whose + on_class_patients(task, overall)
    sections.append(PageSection(f"Each {task.class_noun}", text, [overall]))
    if several:
        tables = {site: class_table(results, [site]) for site in results.external}
        for site in (site for site in tables if results.external[site] and site != first):
            title, own = f"Each {task.class_noun} at {site}", tables[site]
            own = replace(own, name=f"classes-at-{site}")
            sections.append(PageSection(title, "This site did not train in this study.", [own]))
        table = by_class_and_site(tables, results.external)
        title = f"Each {task.class_noun} at each site"
        sections.append(PageSection(title, on_class_patients(task, table), [table]))
    return sections


def on_class_patients(task: Task, table: PageTable) -> str:
    text = f"The patients are those who have the {task.class_noun}."
    if any("at least" in cell.values for row in table.rows for cell in row.cells):
        text += " A lower bound stands where the exact count would tell of a few other patients."
    return text


def marks(row: str, external: Mapping[str, bool], worst: Sequence[str]) -> list[str]:
    return ["external"] * external.get(row, False) + ["worst"] * (row in worst)


def worst_sites(task: Task, scores: Mapping[str, Metrics], metric: str) -> tuple[list[str], str]:
    """Return the sites with the worst figure, and a sentence on what they were ranked by.

    A mean over other classes is another figure. So if the sites score different classes, they are
    ranked on those that they all score.
    """
    measure, by_class = task.metrics[metric], f"{main_class_metric(task)}/"
    values = {site: v for site, own in scores.items() if (v := own.get(metric)) is not None}
    classes = [
        {name for name, v in scores[site].items() if name.startswith(by_class) and v is not None}
        for site in values
    ]
    remark = f"The worst site is marked by its {measure.title}."
    if any(own != classes[0] for own in classes):
        unlike = f"Not every site scores every {task.class_noun}, so"
        if common := sorted(set.intersection(*classes)):
            values = {site: fmean(scores[site][name] or 0 for name in common) for site in values}
            names = ", ".join(name.removeprefix(by_class) for name in common)
            remark = f"{unlike} the worst is marked by its {measure.title} for {names} alone."
        elif all(classes):
            return [], f"{unlike} none is marked as the worst."
        else:  # a small site withholds all classes, and nothing tells which it has
            remark += f" {unlike} their means may be over different ones."
    if len(set(values.values())) < 2:
        return [], ""
    worst = (max if measure.lower_is_better else min)(values.values())
    return [site for site, value in values.items() if value == worst], remark


def leading_answer(results: Results, first: Answer) -> Answer:
    """Add the range of the classes, and any caution, to the answer that a page opens with."""
    warnings = cautions(results)
    lines = [first.text, class_range(results, next(iter(results.groups.values()))), *warnings]
    tone = "bad" if warnings else first.tone
    return Answer(first.site, first.external, "\n".join(filter(None, lines)), tone)
