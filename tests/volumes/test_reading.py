import itertools
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from ct_files import array, assert_same_grid, head, image_of, moved, save, save_series
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from wardround import InputError
from wardround.imaging.volumes.files import read_volume
from wardround.imaging.volumes.geometry import as_stored, upright, voxels_of
from wardround.imaging.volumes.hounsfield import to_hounsfield

ORIENTATIONS = [
    "".join(letters)
    for axes in itertools.permutations(["LR", "PA", "SI"])
    for letters in itertools.product(*axes)
]


@pytest.fixture(scope="module")
def ct():
    return head(shape=(10, 24, 20))[1]


def hounsfield(voxels, may_be_raw=True):
    return to_hounsfield(np.asarray(voxels, np.float32), "scan", may_be_raw=may_be_raw)


@given(
    st.sampled_from(ORIENTATIONS),
    st.tuples(*[st.integers(2, 6)] * 3),
    st.tuples(*[st.floats(-0.4, 0.4)] * 3),
)
def test_any_orientation_stands_upright_and_goes_back(code, shape, angles):
    plain = moved(image_of(np.arange(np.prod(shape)).reshape(shape), (1, 2, 3)), angles, (1, 2, 3))[
        0
    ]
    stored = sitk.DICOMOrient(plain, code)
    np.testing.assert_array_equal(array(upright(stored)), array(plain))
    back = as_stored(array(plain), stored)
    assert_same_grid(back, stored)
    np.testing.assert_array_equal(array(back), array(stored))


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nii", ".nii.gz", ".nrrd"])
def test_each_format(ct, tmp_path, suffix):
    image = read_volume(save(tmp_path / "tête 1", suffix, ct=ct) / f"ct{suffix}").image
    assert_same_grid(image, ct)
    np.testing.assert_array_equal(array(image), array(ct))


@pytest.mark.parametrize("suffix", [".mha", ".nii", ".nii.gz", ".nrrd"])
def test_a_suffix_in_capitals(ct, tmp_path, suffix):
    path = (save(tmp_path, suffix, ct=ct) / f"ct{suffix}").rename(tmp_path / f"CT{suffix.upper()}")
    np.testing.assert_array_equal(array(read_volume(path).image), array(ct))


@pytest.mark.parametrize("kept", [0, 0.02, 0.9])
@pytest.mark.parametrize("suffix", [".mha", ".nii", ".nii.gz", ".nrrd"])
def test_a_file_that_is_cut_short(ct, tmp_path, suffix, kept):
    path = save(tmp_path, suffix, ct=ct) / f"ct{suffix}"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="cut short"):
        read_volume(path)


def test_a_compressed_mha_that_is_cut_short(ct, tmp_path):
    sitk.WriteImage(ct, path := tmp_path / "ct.mha", useCompression=True)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match="cut short"):
        read_volume(path)


@pytest.mark.parametrize(
    ("line", "wrong", "message"),
    [
        (b"DimSize = 20 24 10", b"DimSize = 2000 2000 200", "more than the limit"),
        (b"DimSize = 20 24 10", b"DimSize = 20 240 1", "three dimensions"),
        (b"ElementSpacing = 12.8", b"ElementSpacing = 0.00128", "Correct its spacing"),
        (b"TransformMatrix = 1 0 0", b"TransformMatrix = 0.1 1 0", "right angles"),
    ],
)
def test_an_impossible_grid(ct, tmp_path, line, wrong, message):
    path = save(tmp_path, ct=ct) / "ct.mha"
    assert line in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(line, wrong))
    with pytest.raises(InputError, match=message):
        read_volume(path)


@pytest.mark.parametrize("code", ["LPS", "RAS", "PSL"])
def test_an_oblique_series_among_other_files(ct, tmp_path, code):
    oblique = moved(sitk.DICOMOrient(ct, code), (0.01, 0.002, 0.05), (3, 4, 5))[0]
    paths = save_series(tmp_path, oblique)
    paths[0].rename(tmp_path / "IM0001")
    structures = pydicom.dcmread(paths[1], stop_before_pixels=True)
    structures.SOPClassUID, structures.Modality = uid.RTStructureSetStorage, "RTSTRUCT"
    structures.save_as(tmp_path / "RS.dcm")
    save_series(tmp_path / "scout", ct, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    for name in ("Thumbs.db", "._CT.dcm", "DICOMDIR", "notes.txt"):
        (tmp_path / name).write_text("x")
    image = read_volume(tmp_path).image
    assert_same_grid(image, oblique)
    np.testing.assert_array_equal(array(image), array(oblique))


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless])
def test_a_compressed_series(ct, tmp_path, syntax):
    large = sitk.Expand(ct, (2, 2, 1), sitk.sitkNearestNeighbor)
    save_series(tmp_path, large, lambda one, _: one.compress(syntax))
    np.testing.assert_array_equal(array(read_volume(tmp_path).image), array(large))


def test_slope_and_intercept_of_each_slice(ct, tmp_path):
    def rescale(one, index):
        one.RescaleSlope, one.RescaleIntercept = 0.5, -1024 - 10 * index
        stored = (array(ct)[index] + 1024 + 10 * index) * 2
        one.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)

    save_series(tmp_path, ct, rescale)
    np.testing.assert_array_equal(array(read_volume(tmp_path).image), array(ct))


@pytest.mark.parametrize(("stored", "declared"), [(-2000, True), (-2000, False), (32000, True)])
def test_padding_becomes_air(ct, tmp_path, stored, declared):
    def pad(one, _):
        pixels = one.pixel_array.copy()
        pixels[0] = stored
        one.PixelData = pixels.tobytes()
        if declared:
            one.add_new("PixelPaddingValue", "SS", stored)

    save_series(tmp_path, ct, pad)
    hu, _ = hounsfield(voxels_of(read_volume(tmp_path).image))
    np.testing.assert_array_equal(hu, array(ct))


def test_positions_that_were_rounded(tmp_path):
    thin = image_of(np.zeros((40, 4, 4)), (0.5, 0.5, 0.625))

    def rounded(one, _):
        one.ImagePositionPatient = [f"{value:.1f}" for value in one.ImagePositionPatient]

    save_series(tmp_path, thin, rounded)
    assert read_volume(tmp_path).image.GetSpacing()[2] == pytest.approx(0.625, abs=0.002)


def cut_to(path, length):
    path.write_bytes(path.read_bytes()[:length])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda paths: paths[4].unlink(), "32.00 mm apart.*missing"),
        (lambda paths: shutil.copy(paths[4], paths[4].with_name("again.dcm")), "again.dcm.*same"),
        (lambda paths: cut_to(paths[-1], -100), "cut short"),
        (lambda paths: cut_to(paths[-1], 500), "cut short"),
        (lambda paths: cut_to(paths[-1], 140), "cut short"),
        (lambda paths: cut_to(paths[-1], 0), "cut short"),
        (lambda paths: [path.unlink() for path in paths[1:]], "single slice"),
        (lambda paths: [path.unlink() for path in paths], "no CT slice"),
        (lambda paths: save_series(paths[0].parent, head(1, (4, 8, 8))[0][:, :, :2]), "2 series"),
    ],
)
def test_a_series_that_is_not_one_volume(ct, tmp_path, harm, message):
    harm(save_series(tmp_path, ct))
    with pytest.raises(InputError, match=message):
        read_volume(tmp_path)


def test_raw_grey_values():
    cbct = array(head()[0]).clip(min=-1000)
    assert not hounsfield(cbct)[1]
    hu, was_raw = hounsfield(cbct + 1000)
    assert was_raw
    np.testing.assert_array_equal(hu, cbct)
    with pytest.raises(InputError, match="not in HU"):
        hounsfield(cbct + 1000, may_be_raw=False)


def test_zeros_outside_the_scan_are_not_water():
    cbct = array(head()[0])
    outside = np.hypot(*np.indices((64, 64)) - 31.5) > 32
    hu, _ = hounsfield(np.where(outside, 0, cbct))
    np.testing.assert_array_equal(hu, np.where(outside, -1000, cbct))


@pytest.mark.parametrize(
    "scale",
    [
        lambda hu: (hu + 1000) / 4000,
        lambda hu: (hu + 1000) / 16,
        lambda hu: (hu + 1000) * 8,
        lambda hu: hu + 32768,
        lambda hu: hu.clip(-160, 240),
        lambda hu: hu * 0 - 1000,
    ],
)
def test_values_that_are_not_hounsfield_units(scale):
    with pytest.raises(InputError, match="not in HU"):
        hounsfield(scale(array(head()[0]).astype(float)))
