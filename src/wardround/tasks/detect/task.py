"""The `detect` task: what the federation core calls."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wardround.core.markdown import as_text
from wardround.core.task import Description, Json, Task
from wardround.encoders.pretrained import find_pretrained
from wardround.imaging.label_names import agree_on_names
from wardround.imaging.reader_version import with_latest_reader
from wardround.tasks.detect import data, phantom
from wardround.tasks.detect.export import portable
from wardround.tasks.detect.learning import DetectLearner
from wardround.tasks.detect.metrics import CLASS_MEASURES, MEASURES
from wardround.tasks.detect.options import (
    ABLATIONS,
    PRIVATE_DEFAULTS,
    RECIPES,
    DetectOptions,
    DetectSite,
    PredictOptions,
)
from wardround.tasks.detect.prediction import footprint_of, predict_files
from wardround.tasks.detect.sizing import sized_for
from wardround.tasks.detect.thresholds import choose_thresholds, thresholds_of

_DEMO_PATIENTS = 60


class DetectTask(Task[DetectOptions, DetectSite, data.DetectData]):
    options = DetectOptions
    site_options = DetectSite
    predict_options = PredictOptions
    recipes = with_latest_reader("detect", RECIPES)
    metrics = MEASURES
    class_metrics = CLASS_MEASURES
    class_noun = "structure"
    ablations = ABLATIONS
    reading_options = ("classes", "reader_version")
    private_defaults = PRIVATE_DEFAULTS
    outputs_key = "classes"
    modalities = ("US",)

    read_site = staticmethod(data.read_site)
    sized_for = staticmethod(sized_for)
    pool = staticmethod(data.pool)
    learner = staticmethod(DetectLearner)
    predict = staticmethod(predict_files)
    footprint = staticmethod(footprint_of)
    export = staticmethod(portable)

    def privacy_faults(self, options: DetectOptions) -> Iterator[str]:
        if options.head == "yolo":
            yield 'detect.head cannot be "yolo", whose BatchNorm mixes patients.'

    def plan(self, options: DetectOptions, summaries: Mapping[str, Json]) -> Json:
        by_site = [summary["classes"] for summary in summaries.values()]
        plan: Json = {"classes": agree_on_names(options.classes, by_site)}
        if options.has_encoder:
            plan["encoder_sha256"] = find_pretrained(options.encoder).sha256
        return plan

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        return choose_thresholds(evidence) | super().calibrate(evidence)

    def describe(self, options: DetectOptions, plan: Json, calibration: Json) -> Description:
        chosen = (
            "chosen for its F1 on validation data"
            if calibration["validated"]
            else "a default, as validation patients were too few or privacy.epsilon hid them"
        )
        pairs = zip(plan["classes"], thresholds_of(calibration, plan["classes"]), strict=True)
        thresholds = ", ".join(f"{as_text(name)} {threshold:.2f}" for name, threshold in pairs)
        name = as_text(Path(options.encoder).name)
        needs = (
            f"It needs the encoder {name}, whose hash is in model.json."
            if options.has_encoder
            else "It has no pretrained encoder, so the encoder's settings have no effect."
        )
        return Description(
            f"It draws boxes around: {', '.join(map(as_text, plan['classes']))}. {needs}",
            [f"A box is reported from its class's threshold, {chosen}: {thresholds}."],
            [
                "A box shows where a structure is. It measures neither length nor thickness.",
                "The model knows only anatomy like its training data. FedCC, the method that it "
                "follows, was studied in normal pregnancies only. A missing box is no diagnosis.",
            ],
        )

    def write_phantoms(self, folder: Path) -> Path:
        for seed, (name, scanner) in enumerate(phantom.SCANNERS.items()):
            phantom.write_site(folder / name, scanner, _DEMO_PATIENTS, seed)
        return folder / "unseen" / "images"
