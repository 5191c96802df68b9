"""Labels that are flipped or out of place are seen, and sound ones are not mistaken for them."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wardround.tasks.classify.audit import audit
from wardround.tasks.classify.labels.contradictions import contradiction_in

LABELS = ["No Finding", "Edema", "Consolidation", "Pneumothorax", "Effusion", "Cardiomegaly"]
rng = np.random.default_rng(0)
FINDINGS = rng.random((200, 5)) < 0.15
VALUES = np.c_[~FINDINGS.any(1), FINDINGS].astype(np.int8)
LOGITS = VALUES + rng.normal(0, 0.7, VALUES.shape)
PATIENTS = np.arange(200).astype(str)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (1 - VALUES, "1 means present"),
        (1 - VALUES[:5], "1 means present"),
        (np.c_[VALUES[:, 0], 1 - VALUES[:, 1:]], "1 means present"),
        (np.roll(VALUES, 1, 1), "'Edema' is 1 exactly where no other is"),
    ],
)
def test_a_site_sees_its_own_contradictions(values, words):
    assert words in contradiction_in(LABELS, values, PATIENTS).advice


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (LABELS, VALUES),
        (LABELS, np.r_[VALUES[VALUES[:, 0] == 0], [[1, 1, 0, 0, 0, 0]] * 3]),  # a labeller's slips
        (LABELS, 1 - VALUES[:2]),
        (LABELS, VALUES[VALUES[:, 0] == 0]),  # only ill patients
        (LABELS, np.where(VALUES == 1, 1, -1)),  # only what is present is written down
        (LABELS, np.eye(6, dtype=np.int8)[rng.integers(1, 6, 50)]),  # one class each
        ([*LABELS, "Support Devices", "male"], np.c_[VALUES, np.ones((200, 2), np.int8)]),
    ],
)
def test_sound_labels_hold_no_contradiction(labels, values):
    assert contradiction_in(labels, values, PATIENTS) is None


def test_skill_is_twice_the_auc_less_1():
    found = audit(LABELS[:1], VALUES[:, :1], LOGITS[:, :1], LOGITS[:, :1], PATIENTS)
    assert found.skill == pytest.approx(2 * roc_auc_score(VALUES[:, 0], LOGITS[:, 0]) - 1)
    by_chance = [2 * roc_auc_score(VALUES[:, 0], rng.random(200)) - 1 for _ in range(300)]
    assert found.error == pytest.approx(np.std(by_chance), rel=0.15)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (VALUES[:, [0, 2, 1, 3, 4, 5]], "'Edema' behaves like the others' 'Consolidation'"),
        (VALUES[:, [0, 5, 1, 2, 3, 4]], "behaves like the others'"),
        (1 - VALUES, "1 means present"),
    ],
)
def test_the_shared_model_shows_what_is_wrong(values, words):
    assert words in audit(LABELS, values, LOGITS, LOGITS, PATIENTS).fault.advice
    assert audit(LABELS, VALUES, LOGITS, LOGITS, PATIENTS).fault is None


def test_a_model_at_chance_seldom_finds_columns_out_of_place():
    labels, found = [f"label {n}" for n in range(14)], []
    for _ in range(100):
        values, logits = (rng.random((100, 14)) < 0.2).astype(np.int8), rng.random((100, 14))
        found.append(audit(labels, values, logits, logits, PATIENTS[:100]).fault)
    assert sum(map(bool, found)) <= 5


@pytest.mark.parametrize(("patients", "is_named"), [(10, False), (20, True)])
def test_two_columns_need_the_evidence_of_a_swap_and_not_of_a_shift(patients, is_named):
    values = np.tile(np.eye(2, dtype=np.int8), (patients // 2, 1))
    # Each patient speaks for the swap alike, so the evidence is the root of their number.
    found = audit(LABELS[1:3], values, np.zeros(values.shape), 1.0 - values, PATIENTS[:patients])
    assert bool(found.fault) == is_named
