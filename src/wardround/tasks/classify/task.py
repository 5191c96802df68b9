"""`classify`, as the core sees it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.markdown import as_text
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.task import Json, Predictions
from wardround.encoders.pretrained import find_pretrained
from wardround.imaging.names import agree_on_names, plain_name
from wardround.tasks.classify import data, phantom
from wardround.tasks.classify.image_encoder import image_width
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.metrics import MEASURES
from wardround.tasks.classify.options import (
    ABLATIONS,
    RECIPES,
    ClassifyOptions,
    ClassifySite,
    PredictOptions,
)
from wardround.tasks.classify.prediction import OWN_COLUMNS, predict_files
from wardround.tasks.classify.text_encoder import text_width

_DEMO_PATIENTS = 60
_DEMO_REPORTS = {"north": True, "south": False, "west": False, "unseen": True}


class ClassifyTask:
    options = ClassifyOptions
    site_options = ClassifySite
    predict_options = PredictOptions
    recipes = RECIPES
    metrics = MEASURES
    ablations = ABLATIONS
    pool = staticmethod(data.pool)
    study_template = files(__package__).joinpath("template.toml").read_text(encoding="utf-8")

    def read_site(
        self, options: ClassifyOptions, site: ClassifySite, progress: Progress
    ) -> data.ClassifyData:
        return data.read_site(options, site, progress)

    def plan(self, options: ClassifyOptions, summaries: Mapping[str, Json]) -> Json:
        labels = agree_on_names(
            options.labels, (summary["labels"] for summary in summaries.values())
        )
        if taken := [label for label in labels if plain_name(label) in ("image", *OWN_COLUMNS)]:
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
        }

    def learner(self, options: ClassifyOptions, plan: Json, runtime: Runtime) -> ClassifyLearner:
        return ClassifyLearner(options, plan, runtime)

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        return {}

    def predict(
        self,
        learner: ClassifyLearner,
        calibration: Json,
        source: Path,
        out: Path,
        options: PredictOptions,
        progress: Progress,
    ) -> Predictions:
        return predict_files(learner, source, out, progress, reports=options.reports)

    def describe(self, options: ClassifyOptions, plan: Json, calibration: Json) -> str:
        encoders = options.encoders()
        return (
            f"It gives a probability for each of: {', '.join(map(as_text, plan['labels']))}. "
            f"It needs {' and '.join(as_text(Path(name).name) for name in encoders)}, known by "
            "the hashes in model.json.\n\n"
            "## Limits\n\n"
            "- Labels are often mined from reports, so a score with reports is partly leakage. "
            "`auc_image_only` is what the model sees in the image.\n"
            "- An imputed report holds nothing that the image does not.\n"
            "- The probabilities reflect how common each finding was at the training sites."
        )

    def write_demo(self, folder: Path) -> tuple[Path, Path]:
        for seed, (name, reports) in enumerate(_DEMO_REPORTS.items()):
            phantom.write_site(folder / "data" / name, _DEMO_PATIENTS, seed, reports=reports)
        study = folder / "study.toml"
        study.write_bytes(files(__package__).joinpath("demo.toml").read_bytes())
        return study, folder / "data" / "unseen"
