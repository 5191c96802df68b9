"""`detect`, as the core sees it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from wardround.core.markdown import as_text
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.task import Json, Predictions
from wardround.encoders.pretrained import find_pretrained
from wardround.imaging.names import agree_on_names
from wardround.tasks.detect import data, phantom
from wardround.tasks.detect.learning import DetectLearner
from wardround.tasks.detect.metrics import MEASURES, choose_threshold
from wardround.tasks.detect.options import (
    ABLATIONS,
    RECIPES,
    DetectOptions,
    DetectSite,
    PredictOptions,
)
from wardround.tasks.detect.prediction import predict_files

_DEMO_PATIENTS = 60


class DetectTask:
    options = DetectOptions
    site_options = DetectSite
    predict_options = PredictOptions
    recipes = RECIPES
    metrics = MEASURES
    ablations = ABLATIONS
    pool = staticmethod(data.pool)
    study_template = files(__package__).joinpath("template.toml").read_text(encoding="utf-8")

    def read_site(
        self, options: DetectOptions, site: DetectSite, progress: Progress
    ) -> data.DetectData:
        return data.read_site(options, site, progress)

    def plan(self, options: DetectOptions, summaries: Mapping[str, Json]) -> Json:
        by_site = [summary["classes"] for summary in summaries.values()]
        return {
            "classes": agree_on_names(options.classes, by_site),
            "encoder_sha256": find_pretrained(options.encoder).sha256,
        }

    def learner(self, options: DetectOptions, plan: Json, runtime: Runtime) -> DetectLearner:
        return DetectLearner(options, plan, runtime)

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        return choose_threshold(evidence)

    def predict(
        self,
        learner: DetectLearner,
        calibration: Json,
        source: Path,
        out: Path,
        options: PredictOptions,
        progress: Progress,
    ) -> Predictions:
        min_score = calibration["min_score"] if options.min_score is None else options.min_score
        return predict_files(learner.model, learner.classes, min_score, source, out, progress)

    def describe(self, options: DetectOptions, plan: Json, calibration: Json) -> str:
        chosen = (
            "chosen on validation data" if calibration["validated"] else "a default, not validated"
        )
        return (
            f"It draws boxes around: {', '.join(map(as_text, plan['classes']))}. "
            f"It needs the encoder {as_text(Path(options.encoder).name)}, whose hash is in "
            f"model.json. A box is reported from a score of {calibration['min_score']:.2f} "
            f"({chosen}).\n\n"
            "## Limits\n\n"
            "- A box shows where a structure is. It measures neither length nor thickness.\n"
            "- The model knows only anatomy like its training data. FedCC, the method that it "
            "follows, was studied in normal pregnancies only. A missing box is no diagnosis."
        )

    def write_demo(self, folder: Path) -> tuple[Path, Path]:
        for seed, (name, scanner) in enumerate(phantom.SCANNERS.items()):
            phantom.write_site(folder / "data" / name, scanner, _DEMO_PATIENTS, seed)
        study = folder / "study.toml"
        study.write_bytes(files(__package__).joinpath("demo.toml").read_bytes())
        return study, folder / "data" / "unseen" / "images"
