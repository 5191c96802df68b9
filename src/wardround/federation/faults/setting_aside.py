"""When a study can go on without its faulty sites, and what it says when it cannot."""

from collections.abc import Collection, Mapping

from wardround.core.errors import InputError
from wardround.core.study import FEWEST_TO_HIDE, Study

WAY_BACK = (
    "To take part again, mend the data and start the study anew. If the data is right as it is, "
    'start anew with federation.faulty_sites = "keep". After round 1 has begun, either needs a '
    "new --out."
)


class FaultFound(Exception):
    """A round has shown sites to be faulty, and must not be kept."""

    def __init__(self, reasons: Mapping[str, str], number: int) -> None:
        self.reasons = {site: f"in round {number}, {reason}" for site, reason in reasons.items()}


class FaultyStudyError(InputError):
    def __init__(self, reasons: Mapping[str, str], obstacle: str) -> None:
        self.sites = list(reasons)
        lines = "".join(f"\n  {site}: {reason}." for site, reason in reasons.items())
        super().__init__(
            f"The study stopped, as a site's data looks wrong:{lines}\n{obstacle} {WAY_BACK}"
        )


def why_not_without(study: Study, faulty: Collection[str]) -> str | None:
    """Return why the study cannot go on without these sites, or None if it can."""
    left = len(study.training_sites) - len(faulty)
    if 2 * left <= len(study.training_sites):
        return "No majority of the sites is left, so nobody can tell from here which side is right."
    if study.privacy.secure_aggregation and left < FEWEST_TO_HIDE:
        return (
            f"Only {left} sites are left, and secure aggregation needs {FEWEST_TO_HIDE}. To train "
            "without the site, and unmasked, remove it from the study."
        )
    return None
