from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wardround.core.cases.splits import assign_splits, split_of


def split_freely(patients):
    return assign_splits(patients, patients, [None] * len(patients), [])


@given(st.lists(st.text(min_size=1)), st.lists(st.text(min_size=1)))
def test_new_patients_move_nobody(old, new):
    assert split_freely(new + old)[len(new) :] == split_freely(old)


def test_shares():
    counts = Counter(split_of(f"patient-{number}") for number in range(10_000))
    assert [counts[s] for s in ("train", "val", "test")] == pytest.approx(
        [7000, 1500, 1500], abs=150
    )


def test_a_given_split_holds_for_the_whole_patient():
    assert assign_splits("abc", ["p"] * 3, [None, "test", None], []) == ["test"] * 3


def test_a_patient_in_two_splits_is_named():
    problems = []
    assign_splits("ab", ["p", "p"], ["train", "test"], problems)
    assert "'p' is in more than one split: a in train, b in test" in problems[0]
