"""No count under `min_patients` may leave a site, or follow from those that do."""

from collections import defaultdict

import pytest

from wardround.core.privacy.class_counts import Count, class_counts


def patients(start, stop):
    return {f"p{n}" for n in range(start, stop)}


def test_common_classes_are_counted_and_rare_ones_are_not():
    groups = {"all": patients(0, 40), "half": patients(0, 20), "some": patients(17, 26)}
    assert class_counts(groups, patients(0, 40), 5) == {k: Count(len(v)) for k, v in groups.items()}
    # The next smallest class goes too, or the total less the others could give the rare one.
    groups["rare"] = patients(30, 32)
    assert class_counts(groups, patients(0, 40), 5).keys() == {"all", "half"}
    assert class_counts(groups, patients(0, 40), 1)["rare"] == Count(2)


@pytest.mark.parametrize("minimum", [2, 5])
@pytest.mark.parametrize("total", [5, 6, 9, 10, 30])
def test_the_few_patients_without_a_class_cannot_be_counted(total, minimum):
    lacking = defaultdict(set)
    for size in range(minimum, total + 1):
        (count,) = class_counts({"a": patients(0, size)}, patients(0, total), minimum).values()
        assert count.patients == size if count.exact else count.patients <= size
        lacking[count].add(total - size)
    assert all(len(rest) > 1 or not 0 < min(rest) < minimum for rest in lacking.values())


@pytest.mark.parametrize("start", [0, 20], ids=["one within another", "exclusive"])
def test_what_two_classes_leave_over_cannot_be_counted(start):
    told = [
        class_counts(
            {"a": patients(0, 20), "b": patients(start, start + 20 - rest)}, patients(0, 40), 5
        )
        for rest in range(1, 5)
    ]
    assert told == [{"a": Count(20), "b": Count(15, exact=False)}] * 4
