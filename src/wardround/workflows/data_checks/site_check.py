"""What reading a site's data has found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wardround.core.faults import Fault
from wardround.core.task import Split


@dataclass
class SiteCheck:
    """What was found at one site. It names files, and is for the site's own operator."""

    name: str
    trains: bool
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: By split. Empty if the data could not be read at all.
    patients: dict[Split, int] = field(default_factory=dict)
    cases: dict[Split, int] = field(default_factory=dict)
    #: As in `Survey`.
    labels: Mapping[str, Mapping[Split, int]] = field(default_factory=dict)
    lacking: Sequence[str] = ()
    facts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: A mistake that runs through the data. `train` and `join` set such a site aside.
    fault: Fault | None = None
    contact_sheet: Path | None = None
    #: Hashes of the validation and test scans that are not used, as another site has them too.
    left_out: set[str] = field(default_factory=set)
