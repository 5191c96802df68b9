"""Find labels that contradict each other throughout a site, as flipped or shifted columns do."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wardround.core.faults import Fault
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.reports.report_terms import NAMES_OF_NORMAL, SYNONYMS

_REASON = "its labels contradict each other"
# A normal image may show a device, and a label of the user's own need be no finding at all.
_FINDINGS = "|".join(names for names in SYNONYMS if "devices" not in names)
_CASES_FOR_A_PATTERN, _FINDINGS_FOR_A_PATTERN = 20, 5


def contradiction_in(labels: Sequence[str], values: NDArray[np.int8]) -> Fault | None:
    names = [" ".join(re.findall(r"[^\W_]+", label.lower())) for label in labels]
    findings, present = (
        [n for n, name in enumerate(names) if re.fullmatch(_FINDINGS, name)],
        values == 1,
    )
    crowded = int((3 * present[:, findings].sum(1) > 2 * len(findings)).sum())
    if len(findings) >= _FINDINGS_FOR_A_PATTERN and 2 * crowded > len(values):
        return Fault(
            "its labels look flipped",
            f"{crowded} of {len(values)} cases have most of the {len(findings)} findings at once. "
            "See whether 1 means present.",
        )
    normal = next((n for n, name in enumerate(names) if re.fullmatch(NAMES_OF_NORMAL, name)), None)
    if normal is None:
        return None
    called_normal = int(present[:, normal].sum())
    also_ill = int((present[:, normal] & present[:, findings].any(1)).sum())
    if also_ill >= 2 and 2 * also_ill > called_normal:
        return Fault(
            _REASON,
            f"{also_ill} of the {called_normal} cases with '{labels[normal]}' also have a finding. "
            "See whether 1 means present, and whether each heading stands over its own column.",
        )

    def marks_the_rest(column: int) -> float:
        """The share of cases in which the column is 1 exactly if no other one is."""
        return float((present[:, column] != np.delete(present, column, 1).any(1)).mean())

    # Where cases have several findings, only the normal column can be the opposite of all others.
    is_complete = len(values) >= _CASES_FOR_A_PATTERN and (values != UNKNOWN).all()
    if is_complete and (present.sum(1) > 1).sum() >= 3 and marks_the_rest(normal) < 0.9:
        for column in findings:
            if marks_the_rest(column) == 1 and present[:, column].any():
                return Fault(
                    _REASON,
                    f"The column '{labels[column]}' is 1 exactly where no other is, as "
                    f"'{labels[normal]}' should be. See whether the columns are shifted.",
                )
    return None
