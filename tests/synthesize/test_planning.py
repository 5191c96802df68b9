import json
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from ct_files import (
    array,
    assert_same_grid,
    head,
    image_of,
    moved,
    read_series_with_itk,
    save,
    save_series,
)
from dicom_validator import assert_valid
from scan_files import item
from stored_files import write_folder
from structure_files import ball, read_structures, save_structures

import wardround

SHAPE, PLANNING_FRAME = (24, 40, 40), "1.2.3.5"
RADIUS = 24


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Any model will do, so take one that needs no training."""
    records = json.loads((Path(__file__).parents[1] / "stored/models-1.json").read_text())
    folder = tmp_path_factory.mktemp("planning") / "model"
    write_folder(folder, records["models"]["synthesize"])
    return folder


@pytest.fixture(scope="module")
def pair():
    """A scan that is cut off at its sides and ends, and the whole CT."""
    cbct, ct = head(7, SHAPE)
    y, x = np.ogrid[-19.5:20, -19.5:20]
    seen = np.where(np.hypot(y, x) < 13, array(cbct), -1000)
    return image_of(seen, cbct.GetSpacing())[6:34, 6:34, 4:20], ct


def middle_of(image):
    return image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()])


def target(image):
    return "PTV", ball(middle_of(image), RADIUS, np.arange(-300, 400, 3))


@pytest.fixture(scope="module")
def case(model, pair, tmp_path_factory):
    """The CT is in another frame and study. The results are written into the input's folder."""
    folder = tmp_path_factory.mktemp("dicom") / "case"
    cbct, ct = pair
    placed, truth = moved(ct, (0, 0, 0.06), (30, -12, 140))
    save_series(folder / "cbct", sitk.DICOMOrient(cbct, "RPI"))
    save_series(folder / "ct", placed, FrameOfReferenceUID=PLANNING_FRAME, StudyInstanceUID="1.2.9")
    centre = middle_of(placed)
    rod = [contour for z in range(100, 450, 3) for contour in ball((*centre[:2], z), 9, [z])]
    drawn = [target(placed), ("Rückenmark", rod), ("iso", [[centre]]), ("empty", [])]
    path = save_structures(
        folder / "plan/1", drawn, PLANNING_FRAME, SpecificCharacterSet="ISO_IR 100"
    )
    content = pydicom.dcmread(path)
    density = item(ROIPhysicalProperty="REL_ELEC_DENSITY", ROIPhysicalPropertyValue=1.5)
    content.RTROIObservationsSequence[0].ROIPhysicalPropertiesSequence = [density]
    content.save_as(path)
    (record,) = wardround.predict(model, folder / "cbct", folder.parent).results
    return folder, record, truth


@pytest.mark.parametrize("place", [".", "sct-completed"])
def test_structures_lie_on_the_series_and_on_their_anatomy(case, pair, place):
    folder, centre = case[0] / place, middle_of(pair[1])
    path, grid = folder / "sct-structures/rtstruct-1.dcm", read_series_with_itk(folder / "sct")
    content = pydicom.dcmread(path)
    slices = {s.SOPInstanceUID: s for s in map(pydicom.dcmread, folder.glob("sct/*"))}
    names = [roi.ROIName for roi in content.StructureSetROISequence]
    assert names[:4] == ["PTV", "Rückenmark", "iso", "empty"]
    for contour in content.ROIContourSequence[0].ContourSequence:
        image = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        assert contour.ContourData[2::3] == pytest.approx(
            [image.ImagePositionPatient[2]] * contour.NumberOfContourPoints, abs=0.002
        )
    (frame,) = content.ReferencedFrameOfReferenceSequence
    (series,) = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence
    assert series.SeriesInstanceUID == image.SeriesInstanceUID
    assert frame.FrameOfReferenceUID == image.FrameOfReferenceUID == "1.2.3.4"
    points = np.concatenate([c.ContourData for c in content.ROIContourSequence[0].ContourSequence])
    assert np.linalg.norm(points.reshape(-1, 3) - centre, axis=1) == pytest.approx(RADIUS, abs=4)
    iso = content.ROIContourSequence[2].ContourSequence[0]
    assert iso.ContourData == pytest.approx(centre, abs=2)
    (density,) = content.RTROIObservationsSequence[0].ROIPhysicalPropertiesSequence
    assert (density.ROIPhysicalPropertyValue, content.ApprovalStatus) == (1.5, "UNAPPROVED")
    assert read_structures(path, grid)["Rückenmark"].any((1, 2)).all()
    assert_valid(path, folder / "sct-registration.dcm", folder / "sct/sct-0001.dcm")


def test_the_registration_maps_the_series_to_the_planning_ct(case, pair):
    folder, record, truth = case
    content = pydicom.dcmread(folder / "sct-registration.dcm")
    assert content.FrameOfReferenceUID == PLANNING_FRAME
    matrices = {
        frame.FrameOfReferenceUID: np.array(
            frame.MatrixRegistrationSequence[0].MatrixSequence[0][0x3006, 0x00C6].value, float
        ).reshape(4, 4)
        for frame in content.RegistrationSequence
    }
    np.testing.assert_array_equal(matrices[PLANNING_FRAME], np.eye(4))
    for point in np.add(middle_of(pair[0]), 40 * np.eye(3)).tolist():
        found = matrices["1.2.3.4"] @ [*point, 1]
        assert found[:3] == pytest.approx(truth.TransformPoint(point), abs=2.5)
    assert record["structure_sets"][0]["cut_off"] == ["Rückenmark"]


def test_the_body_is_completed_and_marked(case, pair):
    folder = case[0] / "sct-completed"
    whole, marked = sitk.ReadImage(folder / "sct.mha"), array(folder / "sct-from-ct.mha") > 0
    series = read_series_with_itk(folder / "sct")
    assert_same_grid(sitk.DICOMOrient(series, "LPS"), sitk.DICOMOrient(whole, "LPS"))
    nearest = {"interpolator": sitk.sitkNearestNeighbor, "defaultPixelValue": -1000}
    plain, ct = (
        array(sitk.Resample(image, whole, **nearest))
        for image in (sitk.ReadImage(case[0] / "sct.mha"), pair[1])
    )
    np.testing.assert_array_equal(array(whole)[~marked], plain[~marked])
    unseen = (array(sitk.Resample(pair[0], whole, **nearest)) == -1000) & (ct > -500)
    assert marked[unseen].mean() > 0.99
    assert (ct > -500).sum() == (array(pair[1]) > -500).sum()
    assert np.median(np.abs(array(whole) - ct)[unseen]) < 60
    outlined = read_structures(folder / "sct-structures/rtstruct-1.dcm", whole)
    np.testing.assert_array_equal(outlined["From planning CT"], marked)


def test_the_ct_never_changes_the_scan_that_is_scored(case, model, tmp_path):
    shutil.copytree(case[0] / "cbct", tmp_path / "case/cbct")
    (record,) = wardround.predict(model, tmp_path / "case", tmp_path / "out").results
    np.testing.assert_array_equal(array(tmp_path / "out/case/sct.mha"), array(case[0] / "sct.mha"))
    assert record["cut_off"] and record["completed_cm3"] is None


def test_results_are_no_input_to_the_next_run(model, pair, tmp_path):
    cbct, ct = pair
    save_series(tmp_path / "a/cbct", cbct)
    save_series(tmp_path / "a/ct", ct)
    for _ in range(2):
        (record,) = wardround.predict(model, tmp_path, tmp_path / "out").results
        assert record["completed_cm3"] > 100 and record["structure_sets"] == []
    assert not list(tmp_path.rglob("sct-registration.dcm"))  # both are in one frame


def test_no_structure_set_is_dropped_without_a_word(model, pair, tmp_path, caplog):
    cbct, folder = pair[0], tmp_path / "in"
    series = pydicom.dcmread(save_series(folder / "a/cbct", cbct)[0]).SeriesInstanceUID
    save(folder / "b", cbct=cbct)
    drawn = [target(cbct)]
    save_structures(folder / "a/cbct/same-frame.dcm", drawn)
    save_structures(folder / "elsewhere/same-series.dcm", drawn, "1.7", series)
    save_structures(folder / "a/planned.dcm", drawn, PLANNING_FRAME)
    save_structures(folder / "a/stranger.dcm", drawn, PatientID="008")
    save_structures(folder / "b/no-dicom.dcm", drawn)
    save_structures(folder / "stray.dcm", drawn, "1.8")
    (folder / "a/RS.empty.dcm").touch()
    done = wardround.predict(model, folder, tmp_path / "out")
    records = {row["file"]: row for case in done.results for row in case["structure_sets"]}
    assert [name for name, row in records.items() if row["written"]] == [
        "same-frame.dcm",
        "same-series.dcm",
    ]
    for name, reason in {
        "planned.dcm": "drawn on neither",
        "stranger.dcm": "differ in PatientID",
        "no-dicom.dcm": "Give the cone-beam scan as DICOM",
        "RS.empty.dcm": "cut short",
    }.items():
        assert reason in records[name]["reason"] and records[name]["reason"] in caplog.text
    assert f"belong to no synthetic CT: {folder / 'stray.dcm'}." in caplog.text


def test_a_ct_that_fits_poorly_is_registered_unless_dicom_has_placed_it(model, pair, tmp_path):
    cbct = pair[0]
    shifted = sitk.CyclicShift(pair[1], (3, 1, 0))[6:34, 6:34, 4:20]
    save(tmp_path / "in/files", cbct=cbct, ct=shifted)
    save_series(tmp_path / "in/series/cbct", cbct)
    paths = save_series(tmp_path / "in/series/ct", shifted)
    series = pydicom.dcmread(paths[0]).SeriesInstanceUID
    save_structures(tmp_path / "in/series/rs.dcm", [target(cbct)], series=series)
    files, dicom = wardround.predict(model, tmp_path / "in", tmp_path / "out").results
    assert files["ct_likeness"] > 0.5 and files["completed_cm3"]
    assert dicom["completed_cm3"] is None and dicom["structure_sets"][0]["written"] is None
