"""Score one of a comparison's models at every site, once, and keep the results at the sites."""

import math
from collections.abc import Mapping
from pathlib import Path

import torch

from wardround.core.cache import Cache
from wardround.core.cases.patient_ids import count_patients
from wardround.core.files import make_folder, read_json, write_json
from wardround.core.privacy.min_patients import without_small_groups
from wardround.core.progress import Silent
from wardround.core.seeds import digest, seeded
from wardround.core.statistics.intervals import bootstrap
from wardround.core.study import Study
from wardround.core.task import Json, SiteData
from wardround.workflows.models.model_folder import LoadedModel, load_model


def score_everywhere(
    model: Path, study: Study, data: Mapping[str, SiteData], cache: Cache, folder: Path
) -> dict[str, Json]:
    """For each site, the "metrics", and the "draws" of those that are judged."""
    name = f"{digest(read_json(model / 'model.json'))[:16]}.json"
    files = {site: folder / "sites" / site / "scores" / name for site in data}
    if missing := [site for site, file in files.items() if not file.exists()]:
        loaded = load_model(model, study.compute.runtime())
        for site in missing:
            make_folder(files[site].parent)
            write_json(files[site], _score(loaded, site, data[site], cache, study))
    return {site: read_json(file) for site, file in files.items()}


@torch.no_grad()
def _score(model: LoadedModel, site: str, data: SiteData, cache: Cache, study: Study) -> Json:
    patients, minimum = data.patients("test"), study.privacy.min_patients
    if count_patients(patients) < minimum:
        return {"metrics": {}, "draws": {}}
    prepared = model.learner.prepare(data, cache, Silent())
    with seeded(study.seed, site, "test"):
        scores = model.learner.score(prepared, "test", model.calibration, minimum)
    review = scores.review
    draws = bootstrap(review.resample, patients, review.decisive_patients()) if review else {}
    return {
        "metrics": without_small_groups(scores.metrics, minimum),
        "draws": {m: [None if math.isnan(v) else v for v in d.tolist()] for m, d in draws.items()},
    }
