import numpy as np
import pytest
from scipy import stats

from wardround.core.statistics.intervals import Estimate, bootstrap, means_by_patient


def estimate(values, patients=None, site="a"):
    patients = patients or [f"p{n}" for n in range(len(values))]
    draws = bootstrap(means_by_patient({"m": values}, patients), patients)
    return Estimate.of(site, float(np.mean(values)), draws["m"].tolist())


def width_of(result):
    low, high = result.confidence_interval()
    return (high - low) / 2


@pytest.mark.parametrize("count", [2, 5, 200])
def test_a_means_interval_is_students(count):
    values = np.random.default_rng(1).normal(5, 2, count)
    expected = width_of(stats.ttest_1samp(values, 0))
    assert estimate(values).half_width({"a": count}) == pytest.approx(expected, rel=0.08)


def test_more_frames_of_the_same_patients_narrow_nothing():
    values = np.random.default_rng(1).normal(5, 2, 12)
    patients = [f"p{n}" for n in range(12)]
    framed = estimate(values.repeat(30), np.repeat(patients, 30).tolist())
    assert framed.half_width({"a": 12}) == pytest.approx(estimate(values).half_width({"a": 12}))


def test_a_difference_is_paired():
    rng = np.random.default_rng(2)
    first = rng.normal(50, 20, 30)
    second = first + rng.normal(1, 1, 30)
    width = (estimate(second) - estimate(first)).half_width({"a": 30})
    assert width == pytest.approx(width_of(stats.ttest_rel(second, first)), rel=0.08)


def test_sites_are_independent():
    rng = np.random.default_rng(3)
    first, second = rng.normal(0, 1, 40), rng.normal(0, 3, 6)
    mean = Estimate.mean([estimate(first), estimate(second, site="b")])
    welch = width_of(stats.ttest_ind(first, second, equal_var=False))
    assert mean.half_width({"a": 40, "b": 6}) == pytest.approx(welch / 2, rel=0.08)


def test_seeds_that_disagree_widen_the_interval():
    by_seed = [1.0, 2.0, 4.0]
    joined = Estimate.over_seeds([estimate([value] * 9) for value in by_seed])
    assert joined.half_width({"a": 9}) == pytest.approx(width_of(stats.ttest_1samp(by_seed, 0)))


def test_about_one_tie_in_twenty_is_called_clear():
    rng = np.random.default_rng(4)
    leads = [estimate(rng.normal(size=5)) - estimate(rng.normal(size=5)) for _ in range(400)]
    assert 0.02 < np.mean([abs(lead.value) > lead.half_width({"a": 5}) for lead in leads]) < 0.08


def test_one_patient_has_no_interval():
    assert estimate([1.0, 2.0], ["p", "p"]).half_width({"a": 1}) is None
