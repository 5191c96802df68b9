"""What a site learns from setting its boxes beside a good model's."""

import numpy as np
import pytest

from wardround.federation.faults.audits import suspects
from wardround.federation.replies import AuditReport
from wardround.tasks.detect.audit import audit
from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.metrics import TrueBoxes

CLASSES = ["cavum", "ventricle", "thalami"]
BOXES = np.array([[0.1, 0.1, 0.2, 0.2], [0.4, 0.4, 0.6, 0.5], [0.7, 0.7, 0.9, 0.9]])
FOUND = Detections(np.arange(3), BOXES.astype(np.float32), np.float32([0.9, 0.8, 0.7]))
HALF = np.tile(BOXES[:, 2:] - BOXES[:, :2], 2) / 2


def audited(labels, boxes, patients=8):
    truths = [TrueBoxes(str(n), np.array(labels), boxes) for n in range(patients)]
    return audit([FOUND] * patients, truths, CLASSES)


@pytest.mark.parametrize("kept", [[0, 1, 2], [2]])
def test_a_sound_site_agrees_also_without_some_classes(kept):
    found = audited(kept, BOXES[kept])
    assert (found.skill, found.fault) == (1, None)


def test_swapped_names_are_named_given_enough_patients():
    found = audited([1, 0, 2], BOXES)
    assert found.skill == pytest.approx(1 / 3)
    assert "'cavum' lie on the others' 'ventricle'" in found.fault.advice
    assert audited([1, 0, 2], BOXES, patients=4).fault is None


@pytest.mark.parametrize(
    ("boxes", "words"),
    [
        (BOXES - HALF, "corner where the centre belongs"),
        (np.c_[BOXES[:, 0], 1 - BOXES[:, 3], BOXES[:, 2], 1 - BOXES[:, 1]], "from the bottom"),
        (BOXES + HALF * [0.5, 0.5, -0.5, -0.5], "half the width"),
    ],
)
def test_boxes_in_another_convention_are_named(boxes, words):
    found = audited([0, 1, 2], boxes)
    assert found.skill == 0 and words in found.fault.advice


def test_a_wrong_size_counts_only_once_the_model_draws_the_right_size_elsewhere():
    found = audited([0, 1, 2], BOXES + HALF * [0.5, 0.5, -0.5, -0.5])
    limits = {"least_usual": found.least_usual, "fault_from": found.fault_from}
    own = AuditReport(skill=0, error=0.02, fault=found.fault.reason, **limits)
    for skill, suspected in ((0.3, set()), (0.55, {"own"})):
        reports = {"own": own, "other": AuditReport(skill=skill, error=0.05)}
        assert set(suspects(reports)) == suspected
