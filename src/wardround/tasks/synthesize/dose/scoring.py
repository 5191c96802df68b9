"""Compare the doses of a site's cases, and add the results to the site's scores."""

from collections.abc import Callable
from dataclasses import replace

from wardround.core.case_scores import scores_of_cases
from wardround.core.commissioning import Chapter, Commissioning
from wardround.core.figures import Measure
from wardround.core.progress import Progress
from wardround.core.task import Json, Metrics, Scores, Split
from wardround.tasks.synthesize.data import SynthesizeData
from wardround.tasks.synthesize.dose import chapters
from wardround.tasks.synthesize.dose.comparison import RADIATIONS, compare_doses
from wardround.tasks.synthesize.dose.figures import metrics_of
from wardround.tasks.synthesize.learning import Synthetic
from wardround.tasks.synthesize.scans import ConeBeamScan

_MAIN_METRIC = {"gamma/photon": Measure("Gamma")}


def with_doses(
    scores: Scores,
    result_of: Callable[[int, ConeBeamScan], Synthetic],
    data: SynthesizeData,
    split: Split,
    min_patients: int,
    model_sha256: str,
    progress: Progress,
) -> Scores:
    assert data.dose_curves is not None
    cases, of_cases = data.of(split), []
    by_case: dict[str, Metrics] = {}
    figures: list[Json] = []
    with progress.bar("Calculating dose", len(cases)) as advance:
        for index, case in enumerate(cases):
            scan, ct = case.read(deformable=data.deformable)
            doses = compare_doses(result_of(index, scan).hu, scan, ct, case.files, data.dose_curves)
            for note in doses.notes:
                progress.warn(f"{case.name}: {note}")
            rows = chapters.structure_rows(doses)
            by_case[case.name] = metrics_of(doses)
            figures += [{"case": case.name} | row for row in rows]
            of_cases.append(chapters.case_chapter(case.name, doses, rows))
            advance(1)

    rows = [{"case": case.name, "patient": case.patient} | by_case[case.name] for case in cases]
    # The site's own report has the means however few the patients are.
    shared, own = (scores_of_cases(rows, _MAIN_METRIC, n).metrics for n in (min_patients, 1))
    registration = (
        "Each CT was registered deformably, and its structures rigidly."
        if data.deformable
        else "A CT in another frame of reference was registered rigidly."
    )
    report = Commissioning(
        {f"{r.capitalize()}s": chapters.verdict(r, by_case) for r in RADIATIONS},
        [
            *(chapters.summary(radiation, by_case, own) for radiation in RADIATIONS),
            chapters.method(model_sha256, data.dose_curves, registration),
            chapters.LIMITS,
            Chapter("Remarks on the data", data.only(split).notes or ["None."]),
            *of_cases,
        ],
        figures,
    )
    return replace(
        scores,
        metrics=scores.metrics | shared,
        by_case=[image | dose for image, dose in zip(scores.by_case, rows, strict=True)],
        commissioning=report,
    )
