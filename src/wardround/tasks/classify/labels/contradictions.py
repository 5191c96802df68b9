"""Find labels that contradict each other throughout a site, as flipped or shifted columns do."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from wardround.core.faults import Fault
from wardround.tasks.classify.labels.columns import means_normal
from wardround.tasks.classify.reports.report_reading import plain_words
from wardround.tasks.classify.reports.report_terms import SYNONYMS

_REASON = "its labels contradict each other"
# A normal image may show a device, and a label of the user's own need be no finding at all.
_FINDINGS = "|".join(names for names in SYNONYMS if "devices" not in names)
_CASES_FOR_A_PATTERN, _FINDINGS_FOR_A_PATTERN, _PATIENTS_FOR_A_PATTERN = 20, 5, 3


def contradiction_in(
    labels: Sequence[str], values: NDArray[np.int8], patients: Sequence[str]
) -> Fault | None:
    names, present = [plain_words(label) for label in labels], values == 1
    findings = [n for n, name in enumerate(names) if re.fullmatch(_FINDINGS, name)]

    def count(rows: NDArray[np.bool_]) -> int:
        """The rows that are true, or 0 if they are of so few patients as to be a slip or chance."""
        return int(rows.sum()) * (len(set(compress(patients, rows))) >= _PATIENTS_FOR_A_PATTERN)

    crowded = count(4 * present[:, findings].sum(1) >= 3 * len(findings))
    if len(findings) >= _FINDINGS_FOR_A_PATTERN and 2 * crowded > len(values):
        return Fault(
            "its labels look flipped",
            f"{crowded} of {len(values)} cases have most of the {len(findings)} findings at once. "
            "See whether 1 means present.",
        )
    normal = next((n for n, label in enumerate(labels) if means_normal(label)), None)
    if normal is None:
        return None
    called_normal = int(present[:, normal].sum())
    also_ill = count(present[:, normal] & present[:, findings].any(1))
    if 2 * also_ill > called_normal and 5 * also_ill > len(values):
        return Fault(
            _REASON,
            f"{also_ill} of the {called_normal} cases with '{labels[normal]}' also have a finding. "
            "See whether 1 means present, and whether each heading stands over its own column.",
        )

    # A shift moves the normal column under a finding's name, and a finding under the normal one's.
    if 5 * also_ill > called_normal and len(values) >= _CASES_FOR_A_PATTERN:
        commonest = max(findings, key=lambda column: present[:, column].sum())
        others = present[:, [n for n in (normal, *findings) if n != commonest]].any(1)
        if (present[:, commonest] != others).all():
            return Fault(
                _REASON,
                f"The column '{labels[commonest]}' is 1 exactly where no other is, as "
                f"'{labels[normal]}' should be. See whether the columns are shifted.",
            )
    return None
