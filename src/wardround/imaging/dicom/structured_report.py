"""Write boxes, outlines and findings as a TID 1500 report that refers to their DICOM image."""

import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from wardround.core.task import Json
from wardround.imaging.dicom.concepts import anatomy_code, declare_private_scheme, private_code
from wardround.imaging.dicom.measurements import measurements_of, size_of
from wardround.imaging.dicom.writing import (
    UTF_8,
    has_frames,
    series_description,
    software_versions,
    source_image,
    write_dicom,
)
from wardround.imaging.formats.recording import Stretch

type _Group = (
    hd.sr.MeasurementsAndQualitativeEvaluations
    | hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations
)

# From the standard's context group 240, Present-Absent.
_ANSWERS = {
    "present": codes.cid240.Present,
    "absent": codes.cid240.Absent,
    "unsure": codes.cid240.Undetermined,
}
_NOTHING = "Nothing found"
# Graphic Data (0070,0022) holds at most 64 KiB, and a point takes 8 bytes.
_MAX_POINTS = 8000


def write_report(
    path: Path, header: Dataset, results: Sequence[Json], model: str, *, unfamiliar: bool = False
) -> None:
    """Write a report on one image. `model` is the hash of the model that gave the results.

    A result has "label", "score" and "frame". It may have "answer"; or "box" and its size; or
    "outline" with "callipers", "leaves_frame" and the sizes that `measurements.py` lists.
    Raises `UnfitHeaderError` if no report can refer to this image.
    """
    with source_image(header) as image:
        report = _report(image, results, model)
        report.SeriesDescription = series_description("results", unfamiliar=unfamiliar)
        declare_private_scheme(report)
        write_dicom(path, report)


def in_stored_pixels(result: Json, stretch: Stretch | None) -> Json:
    """Move a result from the displayed picture to the stored pixels, which a report refers to."""
    if stretch is None:
        return result

    def moved(points: Any) -> Any:
        return (np.reshape(points, (-1, 2)) / stretch.factors).reshape(np.shape(points)).tolist()

    lines = {stem: moved(ends) for stem, ends in result.get("callipers", {}).items()}
    shapes = {key: moved(result[key]) for key in ("box", "outline") if key in result}
    return result | shapes | {"callipers": lines}


def _report(image: Dataset, results: Sequence[Json], model: str) -> Dataset:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=generate_uid(entropy_srcs=["wardround"]), name="wardround"
    )
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    algorithm = hd.sr.AlgorithmIdentification(
        "wardround", version("wardround"), [f"model SHA-256 {model}"]
    )
    # The template requires at least one group.
    results = results or [{"label": _NOTHING}]
    groups = [group for result in results for group in _groups(image, result, algorithm)]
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
        specific_character_set=UTF_8,
        is_complete=True,
    )


def _groups(
    image: Dataset, result: Json, algorithm: hd.sr.AlgorithmIdentification
) -> Iterator[_Group]:
    # DICOM counts frames from 1.
    frames = [result["frame"] + 1] if "frame" in result and has_frames(image) else None
    source = (image.SOPClassUID, image.SOPInstanceUID, frames)
    drawn_on = hd.sr.SourceImageForRegion(*source)
    subject = _subject(result, algorithm)
    measurements = measurements_of(result, image) or None
    if "box" in result or "outline" in result:
        region = hd.sr.ImageRegion("POLYLINE", _polygon(result), drawn_on)
        yield hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            **subject, measurements=measurements, referenced_region=region
        )
    else:
        whole = [hd.sr.SourceImageForMeasurementGroup(*source)]
        yield hd.sr.MeasurementsAndQualitativeEvaluations(
            **subject, measurements=measurements, source_images=whole
        )
    # A region's group may hold no other coordinates, so each line repeats its size in its own.
    for stem, ends in result.get("callipers", {}).items():
        line = hd.sr.CoordinatesForMeasurement("POLYLINE", np.array(ends, float), drawn_on)
        if size := size_of(result, stem, image, line):
            yield hd.sr.MeasurementsAndQualitativeEvaluations(**subject, measurements=[size])


def _subject(result: Json, algorithm: hd.sr.AlgorithmIdentification) -> dict[str, Any]:
    """Return the arguments that say what a group is about."""
    label, answer = result["label"], result.get("answer")
    organ = anatomy_code(label) if "outline" in result else None
    finding = organ or private_code(label)
    evaluations = [hd.sr.QualitativeEvaluation(finding, _ANSWERS[answer])] if answer else []
    if result.get("leaves_frame"):
        incomplete = codes.DCM.AnatomyCoverageIncomplete
        evaluations.append(hd.sr.QualitativeEvaluation(codes.DCM.QualityFinding, incomplete))
        label += " (leaves the frame)"  # since many viewers show the name, and no evaluation
    return {
        "tracking_identifier": hd.sr.TrackingIdentifier(hd.UID(), label),
        # Viewers show a finding as observed, so only a label that is present may be one.
        "finding_type": finding if answer in (None, "present") else None,
        "finding_sites": [hd.sr.FindingSite(organ)] if organ else None,
        "qualitative_evaluations": evaluations or None,
        "algorithm_id": algorithm,
    }


def _polygon(result: Json) -> NDArray[np.float64]:
    """Return the outline, or else the box, with its first point repeated as its last."""
    if "outline" in result:
        points = np.array(result["outline"], float)
        points = points[:: math.ceil(len(points) / _MAX_POINTS)]
    else:
        x0, y0, x1, y1 = result["box"]
        points = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float)
    is_closed = len(points) > 1 and np.array_equal(points[0], points[-1])
    return points if is_closed else np.vstack([points, points[:1]])
