"""Score one of a comparison's models at every site. The scores are cached in each site's folder."""

import math
from collections.abc import Sequence

import torch

from wardround.core.cache import Cache
from wardround.core.cases.patient_ids import count_patients
from wardround.core.files import make_folder, read_json, write_json
from wardround.core.privacy.min_patients import without_small_groups
from wardround.core.progress import Progress, Silent
from wardround.core.seeds import digest, seeded
from wardround.core.statistics.score_details import counts_of, draws_of
from wardround.core.study import Study
from wardround.core.task import Json, Scores, SiteData, Task
from wardround.workflows.comparison.arms import Arms
from wardround.workflows.models.model_folder import LoadedModel, load_model
from wardround.workflows.runs.run_folder import Run


def score_everywhere(run: Run, arms: Arms) -> dict[str, Json]:
    """Return each site's "metrics", the "draws" of those that are judged, and class "counts"."""
    name = f"{digest(read_json(run.model / 'model.json'))[:16]}.json"
    files = {site: arms.folder / "sites" / site / "scores" / name for site in arms.data}
    if missing := [site for site, file in files.items() if not file.exists()]:
        loaded = load_model(run.model, arms.study.compute.runtime())
        for site in missing:
            make_folder(files[site].parent)
            # A site's model at another training site is only in the matrix, which has no classes.
            trainers = arms.study.training_sites
            others = (arms.folder / "sites" / other for other in trainers if other != site)
            is_guest = site in trainers and run.folder.parent in others
            data, study = arms.data[site], arms.study
            scores = Scores({})
            if count_patients(patients := data.patients("test")) >= study.privacy.min_patients:
                scores = score_test(loaded, site, data, arms.cache, study, Silent())
            shared = shareable(loaded.task, scores, patients, study, by_class=not is_guest)
            write_json(files[site], shared)
    return {site: read_json(file) for site, file in files.items()}


@torch.no_grad()
def score_test(
    model: LoadedModel, site: str, data: SiteData, cache: Cache, study: Study, progress: Progress
) -> Scores:
    if not data.patients("test"):
        return Scores({})
    prepared = model.learner.prepare(data, cache, progress)
    with seeded(study.seed, site, "test"):
        return model.learner.score(prepared, "test", model.calibration, study.privacy.min_patients)


def shareable(
    task: Task,
    scores: Scores,
    patients: Sequence[str],
    study: Study,
    *,
    by_class: bool = True,
    all_draws: bool = False,
) -> Json:
    """Return the figures that rest on enough patients, with the draws of those that are judged."""
    minimum = study.privacy.min_patients
    if count_patients(patients) < minimum:
        return {"metrics": {}, "draws": {}}
    of_classes = task.class_metrics if by_class else {}
    draws = {}
    for name, drawn in draws_of(scores, patients, minimum).items():
        measure = task.metrics.get(name) or of_classes.get(name.partition("/")[0])
        if all_draws or (measure and measure.judged):
            draws[name] = [None if math.isnan(value) else value for value in drawn.tolist()]
    return {
        "metrics": without_small_groups(scores.metrics, minimum),
        "draws": draws,
        "counts": counts_of(scores, patients, minimum),
    }
