"""Read what the node needs from a received object's header, and say whether the model is for it."""

import hashlib
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.filereader import read_partial

from wardround.imaging.dicom.tag_numbers import integer_in
from wardround.imaging.formats.recording import MAX_PIXELS
from wardround.imaging.volumes.cone_beam import is_named, is_named_cone_beam
from wardround.imaging.volumes.slice_headers import is_slice
from wardround.node import limits
from wardround.node.wholeness import SliceFacts, facts_of

# C-STORE statuses (PS3.4, B.2.3).
OUT_OF_RESOURCES, NOT_OF_ITS_CLASS, CANNOT_UNDERSTAND = 0xA700, 0xA900, 0xC000

_LAST_TAG_READ = 0x300A_012C  # Isocenter Position
_IDENTITY = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_MULTI_FRAME_CT = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_HELICAL = re.compile(r"helical|helix|spiral", re.IGNORECASE)
_PLANNING = re.compile(
    r"planning|\bsim(ulation)?\b|aquilion|big bore|brilliance|discovery|lightspeed|somatom",
    re.IGNORECASE,
)


class RefusalError(Exception):
    """An object is not accepted. The reason goes to the sender, in at most 64 characters."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Scan:
    #: Hashes, so that nothing from a header becomes a path.
    key: str
    series_key: str
    #: Of what gets one result: the series of a CT slice, or else the object itself.
    uid: str
    modality: str
    #: Why the model is not for it, or "".
    unwanted: str = ""
    #: For a slice of a series that the model takes as a whole.
    facts: SliceFacts | None = None

    @property
    def job(self) -> str:
        return self.series_key if self.facts else self.key


@dataclass(frozen=True)
class Wanted:
    """What the model is for."""

    volumes: bool
    #: Those of the task. A scan of another modality gets a result only if the model knows its like.
    usual_modalities: Collection[str]
    #: The operator's list, which is final.
    modalities: Collection[str] = ()

    def vouches_for(self, modality: str) -> bool:
        known = self.modalities or self.usual_modalities
        # A converted picture has no modality, or "other".
        return not known or modality in (*known, "OT", "")


def read_scan(path: Path, wanted: Wanted) -> Scan:
    """Raise RefusalError for an object that cannot be understood, or is past a limit."""
    with path.open("rb") as file:
        start = io.BytesIO(file.read(limits.HEADER_BYTES))
    try:
        return _scan(read_partial(start, lambda tag, *_: tag > _LAST_TAG_READ), wanted)
    except RefusalError:
        raise
    except Exception as error:  # pydicom has no common exception class, and may quote a name
        raise RefusalError(CANNOT_UNDERSTAND, "Its header cannot be read") from error


def _scan(header: Dataset, wanted: Wanted) -> Scan:
    kind = uid.UID(header.file_meta.MediaStorageSOPClassUID)
    # Only a code is kept, as it is logged.
    modality = re.sub(r"[^A-Z]", "", _text(header, "Modality").upper())[:16]
    # The SOP Instance UID is not enough, since some anonymisers give all slices the same one.
    ids = [_text(header, keyword) for keyword in ("PatientID", *_IDENTITY)]
    facts = facts_of(header) if wanted.volumes else None
    key = _hash([*ids, integer_in(header, "InstanceNumber"), facts and facts.position])
    series_key = _hash(ids[:-1])
    if unwanted := _why_unwanted(header, kind, modality, wanted):
        return Scan(key, series_key, ids[-2], modality, unwanted)
    for keyword in (*_IDENTITY, "Rows", "Columns"):
        if not header.get(keyword):
            raise RefusalError(NOT_OF_ITS_CLASS, f"It has no {keyword}")
    pixels, frames = header.Rows * header.Columns, int(header.get("NumberOfFrames") or 1)
    if pixels > MAX_PIXELS or frames > limits.FRAMES or pixels * frames > limits.DECODED_PIXELS:
        raise RefusalError(CANNOT_UNDERSTAND, "It has too many pixels or frames")
    if not wanted.volumes or kind in _MULTI_FRAME_CT:
        return Scan(key, series_key, ids[-1], modality)
    if facts is None:
        raise RefusalError(NOT_OF_ITS_CLASS, "It has no valid position or orientation")
    return Scan(key, series_key, ids[-2], modality, facts=facts)


def _why_unwanted(header: Dataset, kind: uid.UID, modality: str, wanted: Wanted) -> str:
    is_ct = kind == uid.CTImageStorage or kind in _MULTI_FRAME_CT
    if _text(header, "Manufacturer") == "wardround":
        return "it is a result of wardround"
    if "Image" not in kind.name or (wanted.volumes and not is_ct):
        return f"the model does not read {kind.name}"
    if not is_slice(header):
        return "it is a localiser or a saved screen"
    if wanted.volumes:
        return _why_no_cone_beam(header)
    if wanted.modalities and modality not in wanted.modalities:
        return f"its modality, {modality or 'none'}, is not in --modality"
    if is_ct and not wanted.modalities:
        return "it is a CT slice, and --modality CT was not given"
    return ""


def _why_no_cone_beam(header: Dataset) -> str:
    """Cone-beam CT has no SOP class of its own, so only a sign against it passes a series over."""
    if _text(header, "SyntheticData") == "YES":
        return "it is a synthetic CT"
    if "ConcatenationUID" in header:
        return "it is one piece of a concatenation"
    if _HELICAL.search(_text(header, "ScanOptions", "AcquisitionType")) or header.get(
        "SpiralPitchFactor"
    ):
        return "it is a helical CT, and no cone-beam CT"
    if is_named(header, _PLANNING) and not is_named_cone_beam(header):
        return "its scanner or description is that of a planning CT"
    return ""


def _text(header: Dataset, *keywords: str) -> str:
    return " ".join(str(header.get(keyword) or "") for keyword in keywords).strip()


def _hash(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
