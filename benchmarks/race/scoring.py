"""Score a peer's result files with wardround's own metrics, by site, as a run is scored."""

import numpy as np
import SimpleITK as sitk
from PIL import Image

from wardround.core.case_scores import scores_of_cases
from wardround.core.cases.patient_ids import count_patients
from wardround.core.statistics.site_means import metrics_by_site
from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.metrics import TrueBoxes, score_detections
from wardround.tasks.measure.metrics import Comparison
from wardround.tasks.measure.review import scores_of
from wardround.tasks.synthesize.metrics import MEASURES, score_case

# Ultralytics reports a box from this score. It decides precision and recall, but not mAP.
_THRESHOLD = 0.25


def read_boxes(file):
    """Read lines of class, centre, size and score. An image without boxes has no file."""
    rows = np.loadtxt(file, np.float32, ndmin=2) if file.exists() else np.empty((0, 6), np.float32)
    rows = rows[np.argsort(-rows[:, 5], kind="stable")]
    centres, halves = rows[:, 1:3], rows[:, 3:5] / 2
    corners = np.hstack([centres - halves, centres + halves])
    return Detections(rows[:, 0].astype(np.int64), corners, rows[:, 5])


def score_boxes(cases, named, results):
    found = [read_boxes(results / "labels" / f"{name}.txt") for name in named]
    truths = []
    for case in named.values():
        rows = cases.numbered_boxes(case)
        truths.append(TrueBoxes(case.patient, rows[:, 0].astype(np.int64), rows[:, 1:]))
    classes, thresholds = dict(enumerate(cases.classes)), np.full(len(cases.classes), _THRESHOLD)
    return score_detections(found, truths, classes, thresholds, cases.min_patients)


def score_outlines(cases, named, results):
    classes = cases.classes
    comparison = Comparison(classes, {})
    for name, case in named.items():
        labels = np.asarray(Image.open(results / f"{name}.png"))
        found = {n: mask for n in range(len(classes)) if (mask := labels == n + 1).any()}
        true = {classes.index(label): mask for label, mask in case.masks().items()}
        labelled = [label in case.labelled for label in classes]
        comparison.add(name, case.patient, found, true, labelled, case.scan.shape.spacing)
    return scores_of(comparison, cases.min_patients, picture_of=None)


def score_volumes(cases, named, results):
    rows = []
    for name, case in named.items():
        hu = sitk.GetArrayFromImage(sitk.ReadImage(results / f"{name}.mha", sitk.sitkFloat32))
        rows.append({"case": name, "patient": case.patient} | score_case(hu, None, *case.read()))
    return scores_of_cases(rows, MEASURES, cases.min_patients)


def scores_by_site(cases, split, score, results):
    """Return what metrics.json would hold. A site with too few patients has no figures."""
    by_site = {}
    for site, data in cases.sites.items():
        enough = count_patients(data.patients(split)) >= cases.min_patients
        by_site[site] = score(cases, cases.of(site, split), results).metrics if enough else {}
    return metrics_by_site(cases.task, by_site, list(cases.study.training_sites))
