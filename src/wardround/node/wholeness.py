"""Judge whether a CT series is whole. DICOM does not mark a series' end, so this weighs signs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from wardround.imaging.dicom.tag_numbers import integer_in, vector_in
from wardround.imaging.volumes.slice_gaps import has_doubled_slice, has_room_for_slice
from wardround.imaging.volumes.slice_headers import axes_of

# Images in Series is retired, and still written.
_SERIES_COUNTS = ("NumberOfSeriesRelatedInstances", "ImagesInSeries", "NumberOfSlices")
_PROTOCOL = (
    "Manufacturer",
    "ManufacturerModelName",
    "DeviceSerialNumber",
    "StationName",
    "ProtocolName",
    "Rows",
    "PixelSpacing",
    "SliceThickness",
)
# This scanner's coordinates start at the isocentre, and it centres its volumes there.
_CENTRED_SCANNER = re.compile(r"Varian.*OBI Cone-beam")
# Half the length that one rotation covers.
_HALF_LENGTH_MM = (40, 135)
_SETTLING_SECONDS, _LONGEST_QUIET_SECONDS = 1, 600
_SEND_AGAIN = "If it is whole, send all of it once more"


class SliceFacts(NamedTuple):
    #: Along the slice's normal, in mm.
    position: float
    number: int | None = None
    #: The counts that the header declares, or 0.
    in_series: int = 0
    in_acquisition: int = 0
    acquisition: int | None = None
    #: The position on which the scanner centres its volume, if that is known.
    centre: float | None = None
    #: The scanner and its settings. Empty if it does not name itself.
    protocol: str = ""


class Arrival(NamedTuple):
    facts: SliceFacts
    #: When it first came, in seconds.
    time: float
    #: The series' revision when it first came, and when it last did.
    first: int
    last: int


@dataclass(frozen=True)
class Verdict:
    #: Why the series is not taken as whole, or "".
    objection: str = ""
    #: Without an objection, how long no slice may come before the series counts as whole.
    quiet_seconds: float = 0


def facts_of(header: Dataset) -> SliceFacts | None:
    """Return None for a slice that has no place."""
    origin = vector_in(header, "ImagePositionPatient", 3)
    if origin is None or vector_in(header, "ImageOrientationPatient", 6) is None:
        return None
    normal = axes_of(header)[2]
    scanner = f"{header.get('Manufacturer') or ''} {header.get('ManufacturerModelName') or ''}"
    isocentre = vector_in(header, "IsocenterPosition", 3)
    if isocentre is None and _CENTRED_SCANNER.match(scanner):
        isocentre = np.zeros(3)
    return SliceFacts(
        round(float(normal @ origin), 3),
        integer_in(header, "InstanceNumber"),
        max(integer_in(header, keyword) or 0 for keyword in _SERIES_COUNTS),
        integer_in(header, "ImagesInAcquisition") or 0,
        integer_in(header, "AcquisitionNumber"),
        None if isocentre is None else float(normal @ isocentre),
        str([header.get(keyword) for keyword in _PROTOCOL]) if scanner.strip() else "",
    )


def judge(
    arrivals: Sequence[Arrival], broken_at: int, usual_count: int, quiet_seconds: float
) -> Verdict:
    """Weigh the slices that have come.

    `broken_at` is the series' revision when a transfer of it last broke off, or 0. `usual_count`
    is how many slices this protocol's latest series all had, or 0.
    """
    slices = sorted((arrival.facts for arrival in arrivals), key=lambda facts: facts.position)
    count, declared = len(slices), _declared_count(slices)
    if count < declared:
        return Verdict(f"it has {count} of the {declared} slices that it declares")
    if hole := _hole(slices):
        return Verdict(hole)
    if count == declared:
        return Verdict(quiet_seconds=min(quiet_seconds, _SETTLING_SECONDS))

    expected = _centred_count(slices) or usual_count
    # A sender that carried on after the break, or began again, has mended it.
    mended = any(a.first > broken_at for a in arrivals) or all(a.last > broken_at for a in arrivals)
    if not mended and not 0 < expected <= count:
        return Verdict(f"its transfer broke off. {_SEND_AGAIN}")
    # A scanner may be unusual. Two transfers that end at the same slices settle that.
    if not (mended and all(arrival.last > arrival.first for arrival in arrivals)):
        if count < expected:
            return Verdict(f"it has {count} slices, and this scanner gives more. {_SEND_AGAIN}")
        if doubt := _odd_numbering(slices):
            return Verdict(f"{doubt}. {_SEND_AGAIN}")
    pause = median(later - earlier for earlier, later in pairwise(sorted(a.time for a in arrivals)))
    return Verdict(quiet_seconds=max(quiet_seconds, min(3 * pause, _LONGEST_QUIET_SECONDS)))


def _declared_count(slices: Sequence[SliceFacts]) -> int:
    # Some scanners call each slice an acquisition, which says nothing about the series.
    acquisitions = {s.acquisition: s.in_acquisition for s in slices if s.in_acquisition > 1}
    return max(s.in_series for s in slices) or sum(acquisitions.values())


def _instance_numbers(slices: Sequence[SliceFacts]) -> list[int]:
    """Return them in order, or none unless each slice has its own."""
    numbers = {s.number for s in slices if s.number is not None}
    return sorted(numbers) if len(numbers) == len(slices) else []


def _hole(slices: Sequence[SliceFacts]) -> str:
    if len(slices) < 2:
        return "it has a single slice"
    gaps, numbers = np.diff([s.position for s in slices]), _instance_numbers(slices)
    if has_doubled_slice(gaps):
        return "two of its slices lie in one place, as in a scan of several phases"
    if not has_room_for_slice(gaps, gaps.min()).any():
        return ""
    # Only gapless numbers show that uneven slices are the protocol's, and never for a lone gap.
    neighbours = np.pad(gaps, 1)
    is_lone = has_room_for_slice(gaps, np.maximum(neighbours[:-2], neighbours[2:]))
    if is_lone.any() or not numbers or numbers[-1] - numbers[0] >= len(numbers):
        return "slices are missing between those that came"
    return ""


def _odd_numbering(slices: Sequence[SliceFacts]) -> str:
    if not (numbers := _instance_numbers(slices)):
        return ""
    if numbers[0] > 1:
        return f"its instance numbers start at {numbers[0]}"
    return "its instance numbers have gaps" if numbers[-1] - numbers[0] >= len(numbers) else ""


def _centred_count(slices: Sequence[SliceFacts]) -> int:
    """Return the least count of a volume that reaches as far past its centre as it starts before.

    It is 0 if the centre is unknown, or the first slice cannot be the end of such a volume.
    """
    first, last = sorted((slices[0], slices[-1]), key=lambda facts: facts.number or 0)
    if first.centre is None or not _instance_numbers(slices):
        return 0
    step = (last.position - first.position) / (len(slices) - 1)
    half = (first.centre - first.position) * np.sign(step)
    # The centre may lie between two slices, or on one of an even number.
    return round(2 * half / abs(step)) if _HALF_LENGTH_MM[0] <= half <= _HALF_LENGTH_MM[1] else 0
