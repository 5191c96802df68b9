"""Write a site's review.html, with its worst and best test cases. It never leaves the site."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from wardround.core.statistics.score_details import details_of
from wardround.core.task import Json, Review, Scores, Task, Tile
from wardround.imaging.drawing import colour_of
from wardround.imaging.tables import write_table
from wardround.report.commissioning_page import COMMISSIONING_WRITES, write_commissioning
from wardround.report.pages import TABLES, Article, embedded, write_page
from wardround.report.results import Results
from wardround.report.score_tables import answer, leading_answer, score_sections

_PAGE, _BY_CASE = "review.html", "scores-by-case.csv"
_TABLE_FILES = f"{TABLES}/scores.csv", f"{TABLES}/classes.csv"
SITE_PAGE_WRITES = (_PAGE, _BY_CASE, *_TABLE_FILES, *COMMISSIONING_WRITES)
_CASES_SHOWN = 4


def write_site_page(
    folder: Path,
    site: str,
    task: Task,
    scores: Scores,
    patients: Sequence[str],
    calibration: Json | None = None,
    min_patients: int = 1,
) -> Results:
    """Write the page and its tables. `min_patients` is the one that the `scores` were made with."""
    details = {site: details_of(scores, patients, minimum=1)}
    results = Results(task, {site: False}, {site: scores.metrics}, details, calibration)
    if scores.by_case:
        write_table(folder / _BY_CASE, [*scores.by_case[0]], scores.by_case)
    if scores.commissioning:
        write_commissioning(folder, site, scores.commissioning)
    groups: dict[str, list[Tile]] = {}
    if review := scores.review:
        worst, best = _worst_and_best(review, patients)
        groups["Worst cases"] = [*map(review.draw, worst)]
        groups["Best cases"] = [*map(review.draw, best)]
    labels = sorted({box.label for tiles in groups.values() for t in tiles for box in t.boxes})
    article = Article(
        f"Review of {site}",
        "The model's scores here, and the cases on which it did worst and best.",
        [leading_answer(results, answer(results, site))],
        score_sections(results, min_patients),
        TABLES,
    )
    write_page(
        folder / _PAGE,
        "review.html",
        private=True,
        articles=[article],
        notice=f"This page shows patients' images and file names. It stays at {site}: do not send "
        "it on.",
        legend={label: colour_of(label, labels) for label in labels},
        groups={title: [embedded(t, labels) for t in tiles] for title, tiles in groups.items()},
    )
    return results


def _worst_and_best(review: Review, patients: Sequence[str]) -> tuple[list[int], list[int]]:
    errors = review.errors()
    ranked = sorted((n for n, e in enumerate(errors) if not math.isnan(e)), key=errors.__getitem__)

    def of_different_patients(cases: Iterable[int]) -> list[int]:
        first: dict[str, int] = {}
        for case in cases:
            first.setdefault(patients[case], case)
        return list(first.values())[:_CASES_SHOWN]

    middle = len(ranked) // 2
    return of_different_patients(ranked[middle:][::-1]), of_different_patients(ranked[:middle])
