"""Metrics, intervals, Bland-Altman plots and the audit, each against an independent answer."""

import numpy as np
import pytest
import SimpleITK as sitk

from wardround.core.case_scores import scores_of_cases
from wardround.core.figures import limits_of_agreement
from wardround.tasks.measure.audit import Drawn, audit, on_grid
from wardround.tasks.measure.intervals import (
    Pair,
    evidence_of,
    factors_of,
    fit_intervals,
    is_covered,
)
from wardround.tasks.measure.metrics import (
    MEASURES,
    Comparison,
    dice,
    surface_distances,
)
from wardround.tasks.measure.review import bland_altman, scores_of


def oval(x, y, a, b):
    rows, columns = np.mgrid[:90, :120]
    return ((columns - x) / a) ** 2 + ((rows - y) / b) ** 2 <= 1


def test_overlap_and_surface_distances_agree_with_itk():
    masks, spacing = (oval(50, 40, 30, 14), oval(56, 43, 24, 19)), (0.3, 0.7)
    images = [sitk.GetImageFromArray(mask.astype(np.uint8)) for mask in masks]
    for image in images:
        image.SetSpacing(spacing)
    (overlap := sitk.LabelOverlapMeasuresImageFilter()).Execute(*images)
    assert dice(*masks) == pytest.approx(overlap.GetDiceCoefficient())
    edges = [sitk.LabelContour(image, fullyConnected=False) for image in images]
    maps = [sitk.SignedMaurerDistanceMap(edge, False, False, True) for edge in edges]
    both = [
        abs(sitk.GetArrayFromImage(distances))[sitk.GetArrayFromImage(edge) > 0]
        for distances, edge in zip(maps, edges[::-1], strict=True)
    ]
    expected = max(np.percentile(d, 95) for d in both), np.concatenate(both).mean()
    assert surface_distances(*masks, spacing) == pytest.approx(expected, rel=1e-4)


def test_misses_and_false_alarms_count_and_millimetres_never_mix_with_pixels():
    comparison, small, large = Comparison(["a", "b"], {}), oval(50, 40, 20, 9), oval(50, 40, 25, 9)
    labelled = [True, False]
    comparison.add("1", "p1", {0: large, 1: large}, {0: small}, labelled, (0.5, 0.5))
    comparison.add("2", "p2", {0: small}, {0: large}, labelled, None)
    comparison.add("3", "p3", {}, {0: small}, labelled, (0.5, 0.5))
    comparison.add("4", "p4", {0: small}, {}, labelled, (0.5, 0.5))
    comparison.add("5", "p5", {}, {}, labelled, (0.5, 0.5))
    metrics = scores_of_cases(comparison.rows(), MEASURES, 1).metrics
    assert metrics["dice"] == pytest.approx(dice(small, large) / 2)
    assert (metrics["missed"], metrics["false_alarms"]) == pytest.approx((1 / 3, 1 / 2))
    assert metrics["length_bias_mm"] == pytest.approx(5, abs=0.1)
    assert metrics["length_bias_px"] == pytest.approx(-10, abs=0.2) == -metrics["length_error_px"]
    assert not any(name.endswith("/b") for name in metrics)


def scored(cases):
    comparison = Comparison(["a", "b"], {})
    for n, (found, true) in enumerate(cases):
        comparison.add(str(n), str(n), found, true, [True, True], (1, 1))
    return scores_of(comparison, 5, None)


def test_a_rare_class_changes_nothing_that_leaves_the_site():
    common, true = {0: oval(50, 40, 9, 9)}, oval(50, 40, 12, 9)
    one, other = (
        scored([(common | {1: oval(50, 40, size, 9)}, common | {1: true})] + [(common, common)] * 5)
        for size in (10, 16)
    )
    assert (one.metrics, one.evidence, one.merit) == (other.metrics, other.evidence, other.merit)
    assert one.review.plots() == other.review.plots()
    assert (one.metrics["dice"], one.metrics["dice/a"], one.metrics["dice/b"]) == (1, 1, None)


def test_the_one_patient_who_lacks_a_class_cannot_be_worked_out_from_the_mean():
    small, large = oval(50, 40, 9, 9), oval(50, 40, 16, 9)
    both = {0: small, 1: small}
    # The same error, in the patient who lacks the second class or in another one.
    one = scored([({0: large}, {0: small}), *[(both, both)] * 6])
    other = scored([({0: small}, {0: small}), (both | {0: large}, both), *[(both, both)] * 5])
    assert one.metrics == pytest.approx(other.metrics)
    assert one.metrics["length_error_mm"] == pytest.approx(14 / 7 / 2, abs=0.05)
    for name, (draw,) in one.review.resample(np.ones((1, 7))).items():
        assert draw == pytest.approx(one.metrics[name])


def test_thirds_do_not_give_away_the_one_patient_who_has_none():
    long, round_ = {0: oval(50, 40, 30, 5)}, {0: oval(50, 40, 9, 9)}
    assert scored([(long, long)] * 6).metrics["thickness_end_bias_mm"] == 0
    metrics = scored([(round_, long), *[(long, long)] * 6]).metrics
    assert metrics["thickness_end_bias_mm"] is metrics["thickness_end_bias_mm/a"] is None
    assert metrics["thickness_bias_mm"] > 0 == metrics["thickness_end_error_mm"]


def pairs_of(errors, true=70.0):
    return [
        Pair(f"p{n}", "cc", "length", true * np.exp(e), true, True) for n, e in enumerate(errors)
    ]


@pytest.mark.parametrize(("kind", "low", "high"), [("laplace", 0.87, 0.92), ("normal", 0.89, 0.94)])
def test_intervals_cover_about_nine_in_ten_new_patients(kind, low, high):
    draw, covered = getattr(np.random.default_rng(0), kind), []
    for _ in range(300):
        sites = [evidence_of(pairs_of(draw(0, 0.02, 8)), 5) for _ in range(3)]
        factors = factors_of(fit_intervals(sites))
        covered += [is_covered(pair, factors) for pair in pairs_of(draw(0, 0.02, 20))]
    assert low < np.mean(covered) < high


def test_too_few_patients_give_no_interval_and_one_wild_error_hardly_widens_it():
    assert factors_of(fit_intervals([evidence_of(pairs_of([0.01] * 4), 5)])) == {}
    factors = factors_of(fit_intervals([evidence_of(pairs_of([0.01] * 19 + [2]), 5)]))
    assert factors["cc"]["length"] < 1.03


def test_bland_altman_gives_the_pooled_limits_and_no_single_patient():
    rng = np.random.default_rng(0)
    sites = [pairs_of(rng.normal(bias, 0.02, count)) for bias, count in ((0.01, 9), (-0.02, 23))]
    plots = [bland_altman(pairs, 5) for pairs in sites]
    differences = np.array([pair.found - pair.true for pairs in sites for pair in pairs])
    expected = differences.mean() + np.array([-1.96, 0, 1.96]) * differences.std(ddof=1)
    limits = limits_of_agreement([plot.differences for plot in plots])
    assert limits == pytest.approx(expected, rel=1e-3)
    assert [len(plot.x) for plot in plots] == [1, 4]
    assert plots[0].y == pytest.approx([differences[:9].mean()], rel=1e-3)


def audited(mistake):
    rng = np.random.default_rng(0)
    found = [
        {
            0: on_grid(oval(*rng.normal((45, 25, 25, 12), (4, 3, 3, 1.5)))),
            1: on_grid(oval(*rng.normal((95, 65, 12, 12), 2))),
        }
        for _ in range(20)
    ]
    drawn = [
        Drawn(f"p{n}", label, mistake(found, n, label), found[n])
        for n in range(20)
        for label in (0, 1)
    ]
    return audit(drawn, ["callosum", "cerebellum"])


def test_the_audit_tells_sound_masks_from_those_of_other_images():
    sound = audited(lambda found, n, label: found[n][label])
    assert sound.skill > 0.99 and sound.fault is None
    assert abs(audited(lambda found, n, label: found[n - 1][label]).skill) < 0.2


def test_the_audit_names_the_mistake():
    assert "upside down" in audited(lambda found, n, label: found[n][label][::-1]).fault.advice
    assert "other classes" in audited(lambda found, n, label: found[n][1 - label]).fault.reason
