"""A run's report.html."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from wardround.core.figures import Plot
from wardround.core.privacy.statements import budgets_spent, privacy_statement
from wardround.core.statistics.like_with_like import main_metric
from wardround.core.study.sizing import Sizing
from wardround.core.task import Json
from wardround.report.charts import SiteCharts
from wardround.report.pages import TABLES, Answer, Article, PageSection, capitalised, write_page
from wardround.report.plan_text import on_early_stop, on_late_sites, on_sizing, work_of_a_round
from wardround.report.run_record import RunRecord, participation, sites_in_order
from wardround.report.score_tables import answer, leading_answer, score_sections
from wardround.report.tables import Cell, PageRow, PageTable, count_cell

_ON_AGREEMENT = (
    " In a Bland-Altman plot, a point is the mean of a group of patients of similar size, since no "
    "single patient's values leave a site. The limits are those of single measurements: about 95% "
    "of the differences lie between them."
)


def write_run_page(path: Path, runs: Sequence[Path], notice: str = "") -> None:
    """Write one page for the `runs`, which are its own folder or lie within it."""
    articles = [_article(RunRecord.read(run), run.relative_to(path.parent)) for run in runs]
    write_page(path, "report.html", articles=articles, notice=notice)


def _article(run: RunRecord, folder: Path) -> Article:
    study, results = run.study, run.results
    first, *others = (_answer(run, row) for row in results.groups)
    return Article(
        f"How well does the {study['task']} model do?",
        f"{on_study(run)}The {study['recipe']} recipe, scored once on each site's test patients.",
        [leading_answer(results, first), *others],
        [
            *score_sections(results, study["privacy"]["min_patients"]),
            *training_sections(run),
            privacy_section(run),
            method_section(run),
        ],
        (folder / TABLES).as_posix(),
    )


def on_study(run: RunRecord) -> str:
    about = run.begun.get("about")
    return f"{about['name']}, trained on {about['date']}. " if about else ""


def _answer(run: RunRecord, site: str) -> Answer:
    plain = answer(run.results, site)
    text = plain.text
    if site in run.metrics.get("missing", ()):
        text = "It was not connected for the test."
    took_part = participation(run.begun["cases"], run.rounds, run.model["round"])
    if reason := run.begun.get("set_aside", {}).get(site):
        text = f"It was set aside as faulty, and neither trained nor tested the model: {reason}."
    elif site in took_part and not took_part[site]["rounds"]:
        text += " It did not train the model, as none of its updates was used."
    elif (first := run.begun.get("late", {}).get(site, 1)) > 1:
        text += f" It joined in round {first}."
    if site in trained_earlier(run.study, run.model.get("earlier_trainers", ()), run.details):
        text += " It trained an earlier model, whose patients are left out here."
    return replace(plain, text=text)


def training_sections(run: RunRecord) -> list[PageSection]:
    external, task = sites_in_order(run.study), run.results.task
    main = main_metric(task)
    charts, trainers = SiteCharts(external), [site for site in external if not external[site]]

    def by_round(title: str, label: str, *keys: str, kept: int = 0) -> list[str]:
        lines = {site: curve for site in trainers if (curve := run.curve(site, *keys))[0]}
        return [charts.by_round(title, label, lines, kept)] if lines else []

    plots: dict[str, dict[str, Plot]] = {}
    for site in external:
        for plot in map(Plot.model_validate, run.details.get(site, {}).get("plots", ())):
            if any(value is not None for value in plot.y):
                plots.setdefault(plot.title, {})[site] = plot
    title = capitalised(task.metrics[main].title)
    curves = by_round("Validation", title, "validation", main, kept=run.model["round"])
    return [
        PageSection("Learning curves", charts=curves + by_round("Training", "Loss", "loss")),
        PageSection(
            "Weight and traffic",
            "A site's weight is its share in the average of the updates.",
            [_traffic(run, trainers)],
            by_round("Weight", "Share in the average", "weight") if _weights_vary(run) else [],
        ),
        PageSection(
            "On the test patients",
            "These are of the federated model. What would rest on too few patients is left out."
            + _ON_AGREEMENT * any(p.differences for of in plots.values() for p in of.values()),
            charts=[charts.of_task(by_site) for by_site in plots.values()],
        ),
    ]


def _weights_vary(run: RunRecord) -> bool:
    return any(len(set(run.curve(site, "weight")[1])) > 1 for site in run.study["sites"])


def _traffic(run: RunRecord, trainers: Sequence[str]) -> PageTable:
    rows = []
    for site in trainers:
        weights, up, down = (run.curve(site, k)[1] for k in ("weight", "bytes_up", "bytes_down"))
        rounds = {"": len(weights), "of": len(run.rounds)}
        cells = [
            count_cell(run.begun["cases"][site]),
            Cell(" of ".join(map(str, rounds.values())), values=rounds),
            _cell(100 * fmean(weights or [0]), ".1f"),
            *(_megabytes(amount) for amount in (fmean(up or [0]), sum(up), sum(down))),
        ]
        rows.append(PageRow(site, cells))
    amounts = (f"{amount} (MB)" for amount in ("Sent a round", "Sent", "Received"))
    columns = ["Site", "Training cases", "Rounds", "Mean weight (%)", *amounts]
    return PageTable(columns, rows, "traffic")


def _megabytes(count: float) -> Cell:
    return _cell(count / 1e6, ",.2f" if count < 1e7 else ",.0f")


def _cell(value: float, form: str) -> Cell:
    return Cell(format(value, form), values={"": value})


def privacy_section(run: RunRecord) -> PageSection:
    spent = budgets_spent(run.rounds)
    rows = [
        PageRow(site, [_cell(budget["epsilon"], ".2f"), _cell(budget["delta"], "g")])
        for site, budget in sorted(spent.items())
    ]
    return PageSection(
        "Privacy",
        " ".join(
            privacy_statement(
                run.study,
                run.begun["unhidden"],
                spent,
                run.begun.get("restarts", 0),
                run.begun.get("unhidden_earlier"),
            )
        ),
        [PageTable(["Site", "Epsilon spent", "Delta"], rows, "privacy")] if rows else [],
        stands_alone=True,
    )


def method_section(run: RunRecord) -> PageSection:
    study, federation = run.study, run.study["federation"]
    work, rounds, sizing = (
        work_of_a_round(federation),
        run.rounds[-1]["round"],
        run.begun.get("sizing"),
    )
    late = run.begun.get("late", {})
    rule = "FedProx" if federation["algorithm"] == "fedprox" else "FedAvg"
    minutes = sum(line["seconds"] for line in run.rounds) / 60
    sentences = [
        f"Each of {len(run.rounds)} rounds was {work} at each site, with {rule} and weights "
        f"by {federation['weighting'].replace('-', ' ')}. They took {minutes:.1f} minutes.",
        *on_late_sites(late, rounds - len(run.rounds) if late else 0),
        *on_sizing(Sizing.model_validate(sizing) if sizing else None),
        *on_early_stop(rounds, federation["rounds"]),
        f"Round {run.model['round']} was kept, before any test case was scored.",
        "Intervals are from resampling each site's test patients, with all of their images.",
    ]
    if study["start_from"]:
        sentences.insert(0, on_earlier_models(run.model.get("earlier_trainers", ())))
    sentences += on_set_aside(run.begun.get("set_aside", {}), run.begun.get("restarts", 0))
    sentences += on_missing_ids(run.details)
    return PageSection("Method", " ".join(sentences), stands_alone=True)


def on_set_aside(set_aside: Mapping[str, str], restarts: int) -> list[str]:
    sentences = [f"The site {site} was set aside: {reason}." for site, reason in set_aside.items()]
    return [*sentences, *["Training then started again, from the beginning."] * bool(restarts)]


def trained_earlier(study: Json, earlier_trainers: Sequence[Json], details: Json) -> set[str]:
    """The external sites that trained an ancestor of the model."""
    external = {site for site, is_external in sites_in_order(study).items() if is_external}
    by_data = {site for site, entry in details.items() if entry.get("trained_earlier")}
    return external & by_data.union(trainer["site"] for trainer in earlier_trainers)


def on_earlier_models(earlier_trainers: Sequence[Json]) -> str:
    by_model: dict[str, list[str]] = {}
    for trainer in earlier_trainers:
        site = trainer["site"] or "sites that it does not name"
        by_model.setdefault(trainer["model"], []).append(site)
    named = "; ".join(f"{model}, trained by {', '.join(who)}" for model, who in by_model.items())
    return "The study started from an earlier model." + (named and f" Its ancestors: {named}.")


def on_missing_ids(details: Json) -> list[str]:
    """Return a warning sentence if any site was tested on cases without a patient id."""
    if not (unnamed := [site for site, entry in details.items() if entry["cases_as_patients"]]):
        return []
    return [
        f"At {', '.join(unnamed)}, cases without a patient's id count as a patient each. If "
        "several are of one patient, the scores may be too good and the intervals too narrow."
    ]
