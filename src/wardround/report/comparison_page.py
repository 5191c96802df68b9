"""Write a comparison's report.html, which opens with whether joining helped each site."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wardround.core.figures import Measure
from wardround.core.files import read_versioned
from wardround.core.registry import find_task
from wardround.core.task import Json
from wardround.report.charts import Point, forest
from wardround.report.pages import (
    MEAN,
    NO_SCORE,
    Answer,
    Article,
    Cell,
    PageRow,
    PageSection,
    PageTable,
    Tone,
    capitalised,
    ends,
    interval,
    number,
    site_marks,
    write_page,
)
from wardround.report.run_page import (
    method_section,
    privacy_section,
    scores_section,
    training_sections,
)
from wardround.report.run_record import RunRecord, sites_in_order

COMPARISON_FORMAT = 1
_ARMS = ("local", "federated", "personalised", "pooled")
_VERDICTS: dict[Tone, tuple[str, str]] = {
    "good": ("Joining helped", "The federated model is better"),
    "bad": ("Better alone", "One site's model is better"),
    "plain": ("No clear difference", "No clear difference"),
}


def read_details(folder: Path) -> Json:
    details: Json = read_versioned(folder / "details.json", COMPARISON_FORMAT)
    return details


def write_comparison_page(folder: Path) -> None:
    details = read_details(folder)
    study, seeds = details["study"], len(details["seeds"])
    measures, external = find_task(study["task"]).metrics, sites_in_order(study)
    judged = [
        (results, measures[name])
        for name, results in details["metrics"].items()
        if not measures[name].optional
        or any(any(arm["sites"].values()) for arm in results["figures"].values())
    ]
    sections = [_arms_section(*pair, external) for pair in judged]
    if details["run"]:
        run = RunRecord.read(folder / details["run"])
        sections += [_ablations_section(*pair, external) for pair in judged]
        sections += [_matrix_section(*pair, external) for pair in judged]
        sections += [scores_section(run, measures), *training_sections(run, measures)]
        sections += [privacy_section(run), method_section(run)]
    if epsilon := study["privacy"]["epsilon"]:
        sections.append(_outside_epsilon_section(epsilon, seeds))
    sections.append(_reading_section(details["seeds"]))
    subtitle = (
        f"{study['task'].capitalize()}, with the {study['recipe']} recipe: each site's own model "
        f"against the federated one, on test patients. {seeds} seed{'s' * (seeds > 1)}."
    )
    answers, trainers = answers_of(details), [*external.values()].count(False)
    if trainers > 1:
        answers.insert(trainers, _answer(details, measures, None, external=False))
    article = Article("Was it worth joining?", subtitle, answers, sections)
    write_page(folder / "report.html", "report.html", articles=[article], notice="")


def answers_of(details: Json) -> list[Answer]:
    measures = find_task(details["study"]["task"]).metrics
    return [_answer(details, measures, *site) for site in sites_in_order(details["study"]).items()]


def _answer(
    details: Json, measures: Mapping[str, Measure], site: str | None, external: bool
) -> Answer:
    """Say whether joining helped `site`, or the training sites on average if it is None."""

    # Keyed by the gain, so that a metric that only repeats another is left out.
    sentences: dict[float, tuple[str, Tone]] = {}
    for name, results in details["metrics"].items():
        figures = results["figures"]
        tables = results["lead"]["local"], figures.get("federated"), figures.get("local")
        lead, federated, alone = (t["sites"].get(site) if site else t["mean"] for t in tables)
        if lead and federated and alone:
            text = _sentence(federated, alone, lead, measures[name], external)
            sentences.setdefault(round(lead["value"], 9), (text, _tone(lead)))
    texts, tones = zip(*sentences.values() or [(NO_SCORE, "plain")], strict=True)
    return Answer(site or MEAN, external, "\n".join(texts), tones[0])


def _sentence(federated: Json, alone: Json, lead: Json, measure: Measure, external: bool) -> str:
    figures = (
        f"{measure.title} is {number(federated['value'], measure)} federated and "
        f"{number(alone['value'], measure)} {'on average for one site' if external else 'alone'}"
    )
    if lead["half_width"] is None:
        return f"Too few patients to judge by: {figures}."
    gain = f"gain {number(lead['value'], measure, '+')}"
    gain += f", 95% interval {_gain_ends(lead, measure)}" if lead["half_width"] else ""
    return f"{_VERDICTS[_tone(lead)][external]}: {figures} ({gain})."


def _tone(lead: Json) -> Tone:
    if lead["half_width"] is None or abs(lead["value"]) <= lead["half_width"]:
        return "plain"
    return "good" if lead["value"] > 0 else "bad"


def _gain_ends(lead: Json, measure: Measure) -> str:
    if not lead["half_width"]:
        return ""
    low, high = (lead["value"] + sign * lead["half_width"] for sign in (-1, 1))
    return f"{number(low, measure, '+')} to {number(high, measure, '+')}"


def _by_row(table: Json, external: Mapping[str, bool]) -> dict[str, Json | None]:
    """Order a table's rows: the training sites, their mean if several, the external sites."""
    trainers, others = ([s for s in external if external[s] == flag] for flag in (False, True))
    rows = {site: table["sites"].get(site) for site in trainers}
    # The leading space keeps this key apart from any site's name.
    rows |= {f" {MEAN}": table["mean"]} if len(trainers) > 1 else {}
    return rows | {site: table["sites"].get(site) for site in others}


def _figure_cell(figure: Json | None, measure: Measure) -> Cell:
    if figure is None:
        return Cell(number(None, measure))
    spread = "" if figure["spread"] is None else f" ± {number(figure['spread'], measure)}"
    below = interval(figure["value"], figure["half_width"], measure)
    return Cell(number(figure["value"], measure) + spread, below)


def _lead_cell(lead: Json | None, measure: Measure) -> Cell:
    if lead is None:
        return Cell(number(None, measure))
    return Cell(number(lead["value"], measure, "+"), _gain_ends(lead, measure), _tone(lead))


def _arms_section(results: Json, measure: Measure, external: Mapping[str, bool]) -> PageSection:
    figures, leads = (
        {arm: _by_row(results[kind][arm], external) for arm in _ARMS if arm in results[kind]}
        for kind in ("figures", "lead")
    )
    federated = {row: figure and figure["value"] for row, figure in figures["federated"].items()}
    marks = site_marks({site: federated[site] for site in external}, external, measure)  # type: ignore[misc]
    rows = [
        PageRow(
            row.strip(),
            [_figure_cell(by_row[row], measure) for by_row in figures.values()]
            + [_lead_cell(by_row[row], measure) for by_row in leads.values()],
            marks.get(row, ()),
        )
        for row in federated
    ]
    columns = ["Site", *map(capitalised, figures), *(f"Gain over {arm}" for arm in leads)]
    title, better = capitalised(measure.title), "Lower" if measure.lower_is_better else "Higher"
    points = {arm: _points(by_row, measure) for arm, by_row in figures.items()}
    gains = {arm: _points(by_row, None) for arm, by_row in leads.items()}
    names, x_label = list(federated), f"Gain in {measure.title}"
    charts = []
    if points["federated"]:
        charts.append(forest("Each arm", title, names, points))
        charts.append(forest("The federated model's gain over", x_label, names, gains, zero=True))
    return PageSection(
        f"{title} by site",
        f"{better} is better. A gain is the federated model's, and is coloured if it is clear. "
        "Small print and lines are 95% intervals.",
        [PageTable(columns, rows)],
        charts,
    )


def _points(by_row: Mapping[str, Json | None], bounded: Measure | None) -> dict[str, Point]:
    points: dict[str, Point] = {}
    for row, figure in by_row.items():
        if figure:
            value, width = figure["value"], figure["half_width"]
            span = None
            if width:
                span = ends(value, width, bounded) if bounded else (value - width, value + width)
            points[row] = (value, span)
    return points


def _ablations_section(
    results: Json, measure: Measure, external: Mapping[str, bool]
) -> PageSection:
    sites = list(_by_row(results["figures"]["federated"], external))
    if len(sites) > len(external):  # the mean stands for the training sites
        sites = [row for row in sites if external.get(row, True)]
    rows = []
    for arm in (arm for arm in results["figures"] if arm not in _ARMS):
        figures, leads = (_by_row(results[kind][arm], external) for kind in ("figures", "lead"))
        pairs = ((_figure_cell(figures[s], measure), _lead_cell(leads[s], measure)) for s in sites)
        rows.append(PageRow(arm, [cell for pair in pairs for cell in pair]))
    columns = [text for site in sites for text in (site.strip(), "The study's gain over it")]
    tables = [PageTable(["Variant", *columns], rows)] if rows else []
    return PageSection(f"Ablations: {measure.title}", tables=tables)


def _matrix_section(results: Json, measure: Measure, external: Mapping[str, bool]) -> PageSection:
    models = [model for model in results["matrix"] if model["arm"] in _ARMS]
    columns = {site: [m["sites"][site] for m in models] for site in external}

    def cell(model: Json, site: str) -> Cell:
        value, scores = model["sites"][site], [v for v in columns[site] if v is not None]
        shade = None
        if value is not None and max(scores) > min(scores):
            worst = max(scores) if measure.lower_is_better else min(scores)
            shade = abs(value - worst) / (max(scores) - min(scores))
        return Cell(number(value, measure), shade=shade, outlined=model["owner"] == site)

    rows = [
        PageRow(
            ", ".join(filter(None, [capitalised(model["arm"]), model["owner"]])),
            [cell(model, site) for site in external],
        )
        for model in models
    ]
    return PageSection(
        f"Every model at every site: {measure.title}",
        "In each column, darker is better. A frame marks a model at its own site.",
        [PageTable(["Model", *external], rows)],
    )


def _outside_epsilon_section(epsilon: float, seeds: int) -> PageSection:
    text = (
        "Only the federated arm has differential privacy. The other arms trained without noise, "
        "so their models and their scores on this page are outside it."
    )
    if seeds > 1:
        text += f" Each of the {seeds} seeds is a run of its own, with an epsilon of {epsilon:g}."
    return PageSection("What epsilon does not cover here", text, stands_alone=True)


def _reading_section(seeds: Sequence[int]) -> PageSection:
    chance = (
        "Figures are means over the seeds, ± their standard deviation, and intervals include the "
        f"seeds' part. Curves, plots and the federated model's table are of seed {seeds[0]}."
        if len(seeds) > 1
        else "With one seed, intervals leave out the chance in training itself."
    )
    return PageSection(
        "How to read this",
        "Local is a site alone. Personalised is the federated run with its last fifth at one site "
        "alone. Pooled is all training data in one place, which hospitals may not do. Each "
        "trains on as many examples. At an external site, local and personalised are means "
        "over the sites' models. Gains are paired: both models are scored on the same resampled "
        f"patients. {chance} Of twenty true ties, about one is called clear.",
        stands_alone=True,
    )
