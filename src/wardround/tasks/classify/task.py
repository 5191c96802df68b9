"""`classify`, as the core sees it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.markdown import as_text
from wardround.core.portable import Portable
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.runtime import Runtime
from wardround.core.task import Description, Json, Predictions, Task
from wardround.encoders.pretrained import find_pretrained
from wardround.imaging.label_names import agree_on_names, plain_name
from wardround.tasks.classify import data, phantom
from wardround.tasks.classify.conformal import IMAGE_ONLY, WAYS, Limits, choose_limits
from wardround.tasks.classify.export import portable
from wardround.tasks.classify.image_encoder import image_width
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.metrics import MEASURES
from wardround.tasks.classify.options import (
    ABLATIONS,
    PRIVATE_DEFAULTS,
    RECIPES,
    ClassifyOptions,
    ClassifySite,
    PredictOptions,
)
from wardround.tasks.classify.prediction import footprint_of, own_columns, predict_files
from wardround.tasks.classify.reports.text_encoder import can_read_stances, text_width

_DEMO_PATIENTS = 60
_DEMO_REPORTS = {"north": True, "south": False, "west": False, "unseen": True}


class ClassifyTask(Task[ClassifyOptions, ClassifySite, data.ClassifyData]):
    options = ClassifyOptions
    site_options = ClassifySite
    predict_options = PredictOptions
    recipes = RECIPES
    metrics = MEASURES
    ablations = ABLATIONS
    private_defaults = PRIVATE_DEFAULTS
    outputs_key = "labels"

    def privacy_faults(self, options: ClassifyOptions) -> Iterator[str]:
        if options.feature_scaling != "direction":
            yield 'classify.feature_scaling must be "direction": it needs no bound on the features.'

    def read_site(
        self, options: ClassifyOptions, site: ClassifySite, progress: Progress
    ) -> data.ClassifyData:
        return data.read_site(options, site, progress)

    def pool(self, sites: Sequence[data.ClassifyData]) -> data.ClassifyData:
        return data.pool(sites)

    def plan(self, options: ClassifyOptions, summaries: Mapping[str, Json]) -> Json:
        labels = agree_on_names(
            options.labels, (summary["labels"] for summary in summaries.values())
        )
        columns = {plain_name(name) for name in ("image", *own_columns(labels))}
        if taken := [label for label in labels if plain_name(label) in columns]:
            raise InputError(f"Rename the label '{taken[0]}': predictions.csv has such a column.")
        image = find_pretrained(options.image_encoder)
        text = (
            find_pretrained(options.text_encoder, reads_text=True)
            if options.reads_reports
            else None
        )
        return {
            "labels": labels,
            "image_sha256": image.sha256,
            "image_width": image_width(image, options),
            "text_sha256": text.sha256 if text else None,
            "text_width": text_width(text, options, len(labels)) if text else 1,
            "stances": bool(text and can_read_stances(text, options)),
        }

    def learner(self, options: ClassifyOptions, plan: Json, runtime: Runtime) -> ClassifyLearner:
        return ClassifyLearner(options, plan, runtime)

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        return choose_limits(evidence) | super().calibrate(evidence)

    def predict(
        self,
        learner: ClassifyLearner,
        calibration: Json,
        source: Path,
        out: Path,
        options: PredictOptions,
        progress: Progress,
    ) -> Predictions:
        return predict_files(learner, calibration, source, out, options, progress)

    def footprint(self, source: Path) -> Footprint:
        return footprint_of(source)

    def export(self, learner: ClassifyLearner, calibration: Json) -> Portable:
        return portable(learner, calibration)

    def describe(self, options: ClassifyOptions, plan: Json, calibration: Json) -> Description:
        encoders, labels = options.encoders(), plan["labels"]
        ways = list(WAYS) if options.reads_reports else [IMAGE_ONLY]
        limits = Limits(calibration, labels, options.error_rate)
        return Description(
            "It gives a probability, and the answer present, absent or unsure, for each of: "
            f"{', '.join(map(as_text, labels))}. "
            f"It needs {' and '.join(as_text(Path(name).name) for name in encoders)}, known by "
            "the hashes in model.json.",
            [limits.promise(), *(as_text(gap) for way in ways for gap in limits.gaps(way))],
            [
                "Labels are often mined from reports, so a score with reports is partly leakage. "
                "The image-only scores are what the model sees in the image.",
                "An imputed report holds nothing that the image does not.",
                "The probabilities reflect how common each finding was at the training sites.",
            ],
        )

    def write_phantoms(self, folder: Path) -> Path:
        for seed, (name, reports) in enumerate(_DEMO_REPORTS.items()):
            phantom.write_site(folder / name, _DEMO_PATIENTS, seed, reports=reports)
        return folder / "unseen"
