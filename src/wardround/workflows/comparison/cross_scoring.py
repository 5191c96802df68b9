"""Score one of a comparison's models at every site. The scores are cached in each site's folder."""

import math

import torch

from wardround.core.cases.patient_ids import count_patients
from wardround.core.files import make_folder, read_json, write_json
from wardround.core.privacy.min_patients import without_small_groups
from wardround.core.progress import Silent
from wardround.core.seeds import digest, seeded
from wardround.core.statistics.intervals import bootstrap
from wardround.core.task import Json
from wardround.workflows.comparison.arms import Arms
from wardround.workflows.models.model_folder import LoadedModel, load_model
from wardround.workflows.runs.run_folder import Run


def score_everywhere(run: Run, arms: Arms) -> dict[str, Json]:
    """Return each site's "metrics", and the bootstrap "draws" of the metrics that are judged."""
    name = f"{digest(read_json(run.model / 'model.json'))[:16]}.json"
    files = {site: arms.folder / "sites" / site / "scores" / name for site in arms.data}
    if missing := [site for site, file in files.items() if not file.exists()]:
        loaded = load_model(run.model, arms.study.compute.runtime())
        for site in missing:
            make_folder(files[site].parent)
            write_json(files[site], _score(loaded, site, arms))
    return {site: read_json(file) for site, file in files.items()}


@torch.no_grad()
def _score(model: LoadedModel, site: str, arms: Arms) -> Json:
    data, study = arms.data[site], arms.study
    patients, minimum = data.patients("test"), study.privacy.min_patients
    if count_patients(patients) < minimum:
        return {"metrics": {}, "draws": {}}
    prepared = model.learner.prepare(data, arms.cache, Silent())
    with seeded(study.seed, site, "test"):
        scores = model.learner.score(prepared, "test", model.calibration, minimum)
    review = scores.review
    draws = bootstrap(review.resample, patients, review.decisive_patients()) if review else {}
    metrics = without_small_groups(scores.metrics, minimum)
    draws = {m: d for m, d in draws.items() if metrics.get(m) == scores.metrics.get(m)}
    return {
        "metrics": metrics,
        "draws": {m: [None if math.isnan(v) else v for v in d.tolist()] for m, d in draws.items()},
    }
