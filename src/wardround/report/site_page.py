"""Write a site's review.html, with its worst and best test cases. It never leaves the site."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from wardround.core.task import Review, Scores, Task
from wardround.imaging.drawing import colour_of
from wardround.imaging.tables import write_table
from wardround.report.commissioning_page import COMMISSIONING_WRITES, write_commissioning
from wardround.report.pages import capitalised, embedded, number, write_page

_PAGE, _BY_CASE = "review.html", "scores-by-case.csv"
SITE_PAGE_WRITES = (_PAGE, _BY_CASE, *COMMISSIONING_WRITES)
_CASES_SHOWN = 4


def write_site_page(
    folder: Path, site: str, task: Task, scores: Scores, patients: Sequence[str]
) -> None:
    if scores.by_case:
        write_table(folder / _BY_CASE, [*scores.by_case[0]], scores.by_case)
    if scores.commissioning:
        write_commissioning(folder, site, scores.commissioning)
    if scores.review is None:
        return
    worst, best = _worst_and_best(scores.review, patients)
    groups = {
        "Worst cases": [*map(scores.review.draw, worst)],
        "Best cases": [*map(scores.review.draw, best)],
    }
    labels = sorted({box.label for tiles in groups.values() for t in tiles for box in t.boxes})
    write_page(
        folder / _PAGE,
        "review.html",
        private=True,
        site=site,
        scores={
            capitalised(measure.title): number(scores.metrics[name], measure)
            for name, measure in task.metrics.items()
            if scores.metrics.get(name) is not None
        },
        legend={label: colour_of(label, labels) for label in labels},
        groups={title: [embedded(t, labels) for t in tiles] for title, tiles in groups.items()},
    )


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
