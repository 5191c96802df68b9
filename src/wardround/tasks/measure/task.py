"""The `measure` task: what the federation core calls."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wardround.core.markdown import as_text
from wardround.core.task import Description, Json, Task
from wardround.imaging.fetal_phantom import SCANNERS
from wardround.imaging.label_names import agree_on_names
from wardround.imaging.reader_version import with_latest_reader
from wardround.tasks.measure import data, phantom
from wardround.tasks.measure.export import portable
from wardround.tasks.measure.intervals import factors_of, fit_intervals
from wardround.tasks.measure.learning import MeasureLearner
from wardround.tasks.measure.metrics import MAIN_QUANTITIES, MEASURES
from wardround.tasks.measure.options import (
    PRIVATE_DEFAULTS,
    RECIPES,
    MeasureOptions,
    MeasureSite,
    PredictOptions,
)
from wardround.tasks.measure.prediction import footprint_of, predict_files
from wardround.tasks.measure.sizing import sized_for

_DEMO_PATIENTS = 60


class MeasureTask(Task[MeasureOptions, MeasureSite, data.MeasureData]):
    options = MeasureOptions
    site_options = MeasureSite
    predict_options = PredictOptions
    recipes = with_latest_reader("measure", RECIPES)
    metrics = class_metrics = MEASURES
    class_noun = "structure"
    private_defaults = PRIVATE_DEFAULTS
    outputs_key = "classes"
    modalities = ("US", "MR")

    read_site = staticmethod(data.read_site)
    sized_for = staticmethod(sized_for)
    pool = staticmethod(data.pool)
    learner = staticmethod(MeasureLearner)
    predict = staticmethod(predict_files)
    footprint = staticmethod(footprint_of)
    export = staticmethod(portable)

    def plan(self, options: MeasureOptions, summaries: Mapping[str, Json]) -> Json:
        by_site = [summary["classes"] for summary in summaries.values()]
        return {"classes": agree_on_names(options.classes, by_site)}

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        return fit_intervals(evidence) | super().calibrate(evidence)

    def describe(self, options: MeasureOptions, plan: Json, calibration: Json) -> Description:
        return Description(
            f"It outlines and measures: {', '.join(map(as_text, plan['classes']))}.",
            list(_on_intervals(plan["classes"], calibration)),
            [
                "It measures the plane that it is given, and cannot tell whether that is the "
                "standard plane. It follows its training masks' convention for the edge.",
                "Errors and intervals are against the sites' own masks, where both show the "
                "structure. They leave out any error of the pixel size.",
                "The model knows only anatomy like its training data. It may outline a structure "
                "that is absent or malformed. A missing outline is no diagnosis.",
            ],
        )

    def write_phantoms(self, folder: Path) -> Path:
        for seed, (name, scanner) in enumerate(SCANNERS.items()):
            phantom.write_site(folder / name, scanner, _DEMO_PATIENTS, seed)
        return folder / "unseen" / "images"


def _on_intervals(classes: Sequence[str], calibration: Json) -> Iterator[str]:
    factors = factors_of(calibration)
    for name in classes:
        known = factors.get(name, {})
        if widths := [f"{q} {known[q] - 1:.1%}" for q in MAIN_QUANTITIES if q in known]:
            yield (
                f"For {as_text(name)}, the 90% intervals from validation patients reach this far "
                f"to either side: {', '.join(widths)}."
            )
        else:
            yield (
                f"{as_text(name)} has no intervals, as validation patients were too few or "
                "privacy.epsilon hid them."
            )
