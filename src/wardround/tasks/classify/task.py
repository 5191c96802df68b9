"""The `classify` task: what the federation core calls."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.markdown import as_text
from wardround.core.task import Description, Json, Task
from wardround.encoders.pretrained import find_pretrained
from wardround.encoders.vit_weights import is_plain_vit
from wardround.imaging.label_names import agree_on_names, plain_name
from wardround.imaging.reader_version import with_latest_reader
from wardround.tasks.classify import data, phantom, report_parts
from wardround.tasks.classify.conformal import (
    IMAGE_ONLY,
    MODES,
    Limits,
    caution_if_unsure,
    choose_limits,
)
from wardround.tasks.classify.export import portable
from wardround.tasks.classify.image_encoder import image_width
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.metrics import LABEL_MEASURES, MEASURES
from wardround.tasks.classify.operating_points import OperatingPoints, choose_points
from wardround.tasks.classify.options import (
    ABLATIONS,
    PRIVATE_DEFAULTS,
    RECIPES,
    ClassifyOptions,
    ClassifySite,
    PredictOptions,
)
from wardround.tasks.classify.prediction import extra_columns, footprint_of, predict_files
from wardround.tasks.classify.reports.text_encoder import can_read_stances, text_width
from wardround.tasks.classify.sizing import sized_for

_DEMO_PATIENTS = 60
_DEMO_REPORTS = {"north": True, "south": False, "west": False, "unseen": True}


class ClassifyTask(Task[ClassifyOptions, ClassifySite, data.ClassifyData]):
    options = ClassifyOptions
    site_options = ClassifySite
    predict_options = PredictOptions
    recipes = with_latest_reader("classify", RECIPES)
    metrics = MEASURES
    class_metrics = LABEL_MEASURES
    class_noun = "finding"
    common_suffix = "_image_only"
    ablations = ABLATIONS
    reading_options = ("labels", "uncertain", "blank", "reads_reports", "reader_version")
    private_defaults = PRIVATE_DEFAULTS
    kept_options = ("standardised_attention",)
    outputs_key = "labels"
    sums_hold = "sums of the numbers that describe its images and any reports"
    modalities = ("CR", "DX")

    read_site = staticmethod(data.read_site)
    pool = staticmethod(data.pool)
    sized_for = staticmethod(sized_for)
    learner = staticmethod(ClassifyLearner)
    predict = staticmethod(predict_files)
    footprint = staticmethod(footprint_of)
    export = staticmethod(portable)
    caution = staticmethod(caution_if_unsure)
    optional_parts = staticmethod(report_parts.optional_parts)
    trains_optional_parts = staticmethod(report_parts.trains_optional_parts)

    def privacy_faults(self, options: ClassifyOptions) -> Iterator[str]:
        if options.feature_scaling != "direction":
            yield 'classify.feature_scaling must be "direction": it needs no bound on the features.'

    def plan(self, options: ClassifyOptions, summaries: Mapping[str, Json]) -> Json:
        by_site = [summary["labels"] for summary in summaries.values()]
        labels = agree_on_names(options.labels, by_site)
        columns = {plain_name(name) for name in ("image", *extra_columns(labels))}
        if taken := [label for label in labels if plain_name(label) in columns]:
            raise InputError(f"Rename the label '{taken[0]}': predictions.csv has such a column.")
        image = find_pretrained(options.image_encoder)
        if options.adapter_rank and not is_plain_vit(image.config):
            raise InputError(
                f"classify.adapter_rank needs a vision transformer, and {image.name} is none. "
                "Remove it, or set classify.train_encoders in its place."
            )
        text = None
        if options.reads_reports:
            text = find_pretrained(options.text_encoder, reads_text=True)
        return {
            "labels": labels,
            "image_sha256": image.sha256,
            "image_width": image_width(image, options),
            "text_sha256": text.sha256 if text else None,
            "text_width": text_width(text, options, len(labels)) if text else 1,
            "stances": bool(text and can_read_stances(text, options)),
        }

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        return choose_limits(evidence) | choose_points(evidence) | super().calibrate(evidence)

    def describe(self, options: ClassifyOptions, plan: Json, calibration: Json) -> Description:
        encoders, labels = options.encoders(), plan["labels"]
        modes = list(MODES) if options.reads_reports else [IMAGE_ONLY]
        limits = Limits(calibration, labels, options.error_rate)
        points = OperatingPoints(calibration, labels)
        return Description(
            "It gives a probability, and the answer present, absent or unsure, for each of: "
            f"{', '.join(map(as_text, labels))}. "
            f"It needs {' and '.join(as_text(Path(name).name) for name in encoders)}, known by "
            "the hashes in model.json.",
            [
                limits.promise(),
                *(as_text(gap) for mode in modes for gap in limits.gaps(mode)),
                *map(points.describe, modes),
            ],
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
