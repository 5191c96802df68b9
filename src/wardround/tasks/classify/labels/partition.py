"""Divide one data set among simulated sites, as papers on federated learning do."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from wardround.core.cases.splits import place_of
from wardround.core.seeds import digest
from wardround.tasks.classify.options import Part


def in_part(
    part: Part, patients: Sequence[str], labels: Sequence[str], present: NDArray[np.bool_]
) -> list[bool]:
    """Return whether each case's patient is in the part. `present` has a column for each label.

    Patients are grouped by their rarest finding, and each group is divided by its own random draw.
    Sites that read the same table make the same draws, so their parts do not overlap.
    """
    counts = present.sum(0)
    rarest: dict[str, str] = {}
    for column in np.argsort(-counts, kind="stable").tolist():
        rarest |= dict.fromkeys(compress(patients, present[:, column]), labels[column])
    bounds = {finding: np.cumsum(_shares(part, finding))[:-1] for finding in ("", *labels)}
    # The id is salted, since its unsalted hash already decides the split.
    return [
        np.searchsorted(bounds[rarest.get(patient, "")], place_of(f"part/{patient}")) + 1
        == part.number
        for patient in patients
    ]


def _shares(part: Part, finding: str) -> NDArray[np.float64]:
    if part.dirichlet is None:
        return np.full(part.of, 1 / part.of)
    # NumPy keeps this generator's numbers the same in every release.
    return np.random.RandomState(int(digest(finding)[:8], 16)).dirichlet([part.dirichlet] * part.of)
