"""Write boxes and findings as a TID 1500 structured report that refers to their DICOM image."""

import copy
import hashlib
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from wardround.core.task import Json
from wardround.imaging.dicom.writing import PATIENT_AND_STUDY_TAGS, software_versions, write_dicom

_NEEDED = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
# Schemes that begin with 99 are private. No standard code means "the size of a bounding box".
_SCHEME = "99WARDROUND"
_SCORE = Code("score", _SCHEME, "Model score")
_BOX_SIZES = {
    "box_width_mm": Code("box-width", _SCHEME, "Width of the box (not biometry)"),
    "box_height_mm": Code("box-height", _SCHEME, "Height of the box (not biometry)"),
}
# From the standard's context group 240, Present-Absent.
_ANSWERS = {
    "present": codes.cid240.Present,
    "absent": codes.cid240.Absent,
    "unsure": codes.cid240.Undetermined,
}
_NOTHING = "Nothing found"
_MAX_CODE_MEANING = 64


class UnfitHeaderError(Exception):
    """No report can be written for this header. The message completes "they have ..."."""


def write_report(
    path: Path, header: Dataset, results: Sequence[Json], model: str, *, unfamiliar: bool = False
) -> None:
    """Write a report on one image. `model` is the hash of the model that gave the results.

    A result has "label", "score" and "frame", and may have "box" and its size, or "answer".
    """
    if missing := [keyword for keyword in _NEEDED if not header.get(keyword)]:
        raise UnfitHeaderError(f"no {' or '.join(missing)}")
    try:
        with warnings.catch_warnings(action="ignore"):  # about the form of the patient's name
            report = _report(_repaired_header(header), results, model)
            if unfamiliar:
                report.SeriesDescription = "wardround: unlike the training data, for research only"
            write_dicom(path, report)
    except (ValueError, TypeError, AttributeError) as error:
        raise UnfitHeaderError(f"a header that is not valid ({str(error).rstrip('.')})") from error


def _repaired_header(header: Dataset) -> Dataset:
    image = copy.deepcopy(header)
    image.decode()  # so that names survive the change to UTF-8
    for keyword in (*PATIENT_AND_STUDY_TAGS, "PatientSex"):
        setattr(image, keyword, image.get(keyword) or None)
    # Old scanners write 1997.04.24 and 14:04:38, which the standard no longer allows.
    for keyword, mark in (("StudyDate", "."), ("PatientBirthDate", "."), ("StudyTime", ":")):
        setattr(image, keyword, str(image.get(keyword) or "").replace(mark, "") or None)
    return image


def _report(image: Dataset, results: Sequence[Json], model: str) -> Dataset:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=generate_uid(entropy_srcs=["wardround"]), name="wardround"
    )
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    algorithm = hd.sr.AlgorithmIdentification(
        "wardround", version("wardround"), [f"model SHA-256 {model}"]
    )
    # The template requires at least one group.
    groups = [_group(image, result, algorithm) for result in results or [{"label": _NOTHING}]]
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=Code("363679005", "SCT", "Imaging procedure"),
        imaging_measurements=groups,
    )
    return hd.sr.ComprehensiveSR(
        evidence=[image],
        content=content[0],
        series_instance_uid=hd.UID(),
        series_number=900,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer="wardround",
        software_versions=software_versions(model),
        series_description="wardround results, for research only",
        specific_character_set="ISO_IR 192",
        is_complete=True,
    )


def _group(
    image: Dataset, result: Json, algorithm: hd.sr.AlgorithmIdentification
) -> (
    hd.sr.MeasurementsAndQualitativeEvaluations
    | hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations
):
    # DICOM counts frames from 1.
    frames = [result["frame"] + 1] if "frame" in result and image.get("NumberOfFrames") else None
    source = (image.SOPClassUID, image.SOPInstanceUID, frames)
    tracking = hd.sr.TrackingIdentifier(hd.UID(), result["label"])
    finding, measurements = _code(result["label"]), _measurements(result) or None
    if "box" not in result:
        answer = result.get("answer")
        return hd.sr.MeasurementsAndQualitativeEvaluations(
            tracking,
            # Viewers show a finding as observed, so only a label that is present may be one.
            finding_type=finding if answer in (None, "present") else None,
            algorithm_id=algorithm,
            measurements=measurements,
            qualitative_evaluations=answer
            and [hd.sr.QualitativeEvaluation(finding, _ANSWERS[answer])],
            source_images=[hd.sr.SourceImageForMeasurementGroup(*source)],
        )
    x0, y0, x1, y1 = result["box"]
    outline = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)])
    region = hd.sr.ImageRegion("POLYLINE", outline, hd.sr.SourceImageForRegion(*source))
    return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking,
        referenced_region=region,
        finding_type=finding,
        algorithm_id=algorithm,
        measurements=measurements,
    )


def _measurements(result: Mapping[str, float]) -> list[hd.sr.Measurement]:
    quantities = [("score", _SCORE, codes.UCUM.NoUnits)]
    quantities += [(key, name, codes.UCUM.Millimeter) for key, name in _BOX_SIZES.items()]
    return [
        hd.sr.Measurement(name, result[key], unit)
        for key, name, unit in quantities
        if key in result
    ]


def _code(label: str) -> Code:
    """Make a private code. Its value has at most 16 characters, and its meaning no backslash."""
    meaning = " ".join(label.replace("\\", "/").split())[:_MAX_CODE_MEANING]
    return Code(hashlib.sha256(label.encode()).hexdigest()[:16], _SCHEME, meaning)
