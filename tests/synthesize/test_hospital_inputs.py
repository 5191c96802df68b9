"""From files as hospitals and 3D Slicer export them, through to the written synthetic CT."""

import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import (
    array,
    assert_same_grid,
    head,
    moved,
    read_series_with_itk,
    save,
    save_enhanced,
    save_series,
)
from dicom_validator import assert_valid
from pydicom import dcmread, uid

from wardround import InputError
from wardround.core.familiarity import Familiarity
from wardround.core.progress import Progress
from wardround.tasks.synthesize.data import read_site
from wardround.tasks.synthesize.layout import find_cases
from wardround.tasks.synthesize.learning import Synthetic
from wardround.tasks.synthesize.options import SynthesizeSite
from wardround.tasks.synthesize.prediction import predict_cases
from wardround.tasks.synthesize.scans import read_scan

SHAPE = (12, 32, 32)


class Unchanged:
    def synthesize(self, scan):
        return Synthetic(scan.hu.clip(-1000).round())


def predict(source, out):
    out.mkdir()
    return predict_cases(Unchanged(), Familiarity({}), source, out, Progress())


def test_each_series_in_a_folder_gets_its_result(tmp_path):
    scans = {2: head(0, SHAPE)[0], 3: head(1, SHAPE)[0]}
    for number, scan in scans.items():
        save_series(tmp_path / "in/export", scan, SeriesNumber=number)
    save_series(tmp_path / "in/export/later", scans[2], SeriesNumber=2)
    predict(tmp_path / "in", out := tmp_path / "out")
    assert sorted(p.parent.name for p in out.glob("*/sct.mha")) == [
        "export-series-2",
        "export-series-3",
        "later",
    ]
    for number, scan in scans.items():
        written = read_series_with_itk(out / f"export-series-{number}/sct")
        np.testing.assert_array_equal(array(written), array(scan).clip(-1000))


def test_enhanced_scans_give_a_classic_series_that_refers_to_them(tmp_path):
    cbct, ct = head(0, (20, 32, 32))
    scan = save_enhanced(tmp_path / "case/cbct.dcm", save_series(tmp_path / "a", cbct)[::-1])
    elsewhere = moved(ct, (0, 0, 0), (30, 0, 0))[0]
    planning = save_series(tmp_path / "b", elsewhere, FrameOfReferenceUID="1.2.9")
    save_enhanced(tmp_path / "case/ct.dcm", planning)
    predict(tmp_path / "case", out := tmp_path / "out")
    written = read_series_with_itk(out / "case/sct")
    assert_same_grid(written, cbct)
    np.testing.assert_array_equal(array(written), array(cbct).clip(-1000))
    assert_valid(first := out / "case/sct/sct-0001.dcm")
    (source,) = dcmread(first).SourceImageSequence
    assert source.ReferencedSOPInstanceUID == dcmread(scan).SOPInstanceUID
    assert source.ReferencedSOPClassUID == uid.EnhancedCTImageStorage
    assert source.ReferencedFrameNumber == 20
    registered = dcmread(out / "case/sct-registration.dcm").RegistrationSequence[0]
    (image,) = registered.ReferencedImageSequence
    assert image.ReferencedSOPClassUID == uid.EnhancedCTImageStorage


def test_a_tilted_scan_gives_axial_slices_and_says_so(tmp_path):
    tilted = [1, 0, 0, 0, 0.96, 0.28]
    save_series(tmp_path / "scan", head(0, SHAPE)[0], ImageOrientationPatient=tilted)
    predict(tmp_path / "scan", out := tmp_path / "out")
    assert_same_grid(read_series_with_itk(out / "scan/sct"), sitk.ReadImage(out / "scan/sct.mha"))
    assert_valid(first := out / "scan/sct/sct-0001.dcm")
    header = dcmread(first)
    np.testing.assert_allclose(header.ImageOrientationPatient, [1, 0, 0, 0, 1, 0], atol=1e-6)
    assert "16.3 degrees were resampled" in header.ImageComments
    assert "planning" not in header.SeriesDescription


def test_a_training_case_takes_the_right_series_or_names_the_choice(tmp_path):
    cbct, ct = head(0, SHAPE)
    for role in ("cbct", "ct"):
        save_series(tmp_path / "case" / role, cbct, SeriesDescription="CBCT")
        save_series(tmp_path / "case" / role, ct)
    scan, reference = read_site(SynthesizeSite(data=tmp_path), Progress()).cases[0].read()
    np.testing.assert_array_equal(scan.hu, array(cbct))
    np.testing.assert_array_equal(reference.hu, array(ct))
    save_series(tmp_path / "case/ct", ct + 1)
    with pytest.raises(InputError, match="ct holds 3 series"):
        read_site(SynthesizeSite(data=tmp_path), Progress())


def test_slicers_cropped_segmentation_with_layers_is_the_mask(tmp_path):
    cbct = head(0, SHAPE)[0]
    layers = np.zeros((*SHAPE, 2), np.uint8)
    layers[2:7, 6:26, 8:24, 0], layers[5:9, 6:26, 8:20, 1] = 1, 2
    segmentation = sitk.GetImageFromArray(layers, isVector=True)
    segmentation.CopyInformation(cbct)
    save(tmp_path, ".nrrd", **{"cbct": cbct, "mask.seg": segmentation[8:24, 6:26, 2:9]})
    path = tmp_path / "mask.seg.nrrd"
    assert b"kinds: vector" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"kinds: vector", b"kinds: list"))
    np.testing.assert_array_equal(read_scan(find_cases(tmp_path).cases[0]).mask, layers.any(-1))

    path.rename(tmp_path / "Segmentation.seg.nrrd")
    (case,) = find_cases(tmp_path).cases
    assert case.mask is None and "Segmentation.seg.nrrd is ignored" in case.notes[0]
