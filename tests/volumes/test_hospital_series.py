"""Series as hospitals hold them: enhanced, tilted, uneven, among others, with empty items."""

import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import array, assert_same_grid, head, image_of, moved, save_enhanced, save_series
from pydicom import Dataset, dcmread, uid
from scipy import ndimage

from wardround import InputError
from wardround.imaging.volumes.files import read_volume
from wardround.imaging.volumes.hounsfield import NO_DATA
from wardround.imaging.volumes.series import is_cone_beam
from wardround.imaging.volumes.stacking import MissingSliceError

SLOPES = np.array([7, -5, 9])


@pytest.fixture(scope="module")
def ct():
    return head(shape=(10, 24, 20))[1]


def save_ramp(folder, gaps, degrees=0, along=(0, 0, 1), thickness=None, numbers=None):
    """Scan a phantom whose value is linear in space, so that interpolation is exact."""
    depths, angle = np.cumsum([0, *gaps]), np.radians(degrees)
    across, down = np.array([1, 0, 0]), np.array([0, np.cos(angle), np.sin(angle)])
    rows, columns = np.indices((12, 10))[..., np.newaxis]

    def scan(one, index):
        corner = np.array([-10, -20, 5]) + depths[index] * np.array(along)
        one.ImagePositionPatient = [f"{value:.4f}" for value in corner]
        one.ImageOrientationPatient = [f"{value:.8f}" for value in (*across, *down)]
        one.InstanceNumber = numbers[index] if numbers else index + 1
        one.SliceThickness = thickness and thickness[index]
        hu = (corner + 2 * columns * across + 3 * rows * down) @ SLOPES
        one.set_pixel_data((hu + 1024).round().astype(np.int16), "MONOCHROME2", 16)

    return save_series(folder, image_of(np.zeros((len(depths), 12, 10)), (2, 3, 1)), scan)


def assert_is_the_ramp(image):
    true = (
        array(
            sitk.PhysicalPointSource(
                sitk.sitkVectorFloat64,
                image.GetSize(),
                image.GetOrigin(),
                image.GetSpacing(),
                image.GetDirection(),
            )
        )
        @ SLOPES
    )
    # Beyond the outermost slice's centre, its values are repeated.
    rim = np.ones((2 * round(3 / image.GetSpacing()[2]) + 1, 3, 3))
    inner = ndimage.binary_erosion(array(image) != NO_DATA, rim)
    assert inner.sum() > 400
    np.testing.assert_allclose(array(image)[inner], true[inner], atol=0.51)


@pytest.mark.parametrize(
    ("gaps", "degrees", "along", "note"),
    [
        ([2] * 15, 20, (0, 0, 1), "tilt or shear of 20.0 degrees"),
        ([2] * 15, -8, (0, 0, 1), "of 8.0 degrees"),
        ([2] * 15, 0, (0, 0.6, 0.8), "of 36.9 degrees"),
        ([4] * 3 + [2] * 8, 0, (0, 0, 1), "2 to 4 mm apart"),
        ([1] * 5 + [3] + [5] * 4, 15, (0, 0, 1), "1 to 5 mm apart"),
        ([2.5] * 8 + [3] * 8, 0, (0, 0, 1), "2.5 to 3 mm apart"),
        ([2] * 6 + [1.1] + [2] * 3 + [2.8] + [2] * 3, 0, (0, 0, 1), "1.1 to 2.8 mm apart"),
    ],
)
def test_tilted_and_uneven_slices_keep_their_place(tmp_path, gaps, degrees, along, note):
    save_ramp(tmp_path, gaps, degrees, along)
    volume = read_volume(tmp_path)
    assert volume.resampled and note in " ".join(volume.notes)
    np.testing.assert_allclose(volume.image.GetDirection(), np.eye(3).ravel(), atol=1e-4)
    assert_is_the_ramp(volume.image)
    length = volume.image.GetDepth() * volume.image.GetSpacing()[2]
    assert length > sum(gaps) * along[2]


@pytest.mark.parametrize(
    "gaps",
    [
        [2, 2, 2, 4, 2, 2, 2],
        [4, 2, 2, 2, 2],
        [2, 2, 2, 4, 4, 2, 2, 2],
        [2, 2, 2, 4, 6, 2, 2, 2],
        [4, 4, 4, 2, 4, 2, 2, 2],
        [2, 2, 2, 4, 4, 4, 8, 4, 4, 4],
        [2, 4, 2],
    ],
)
def test_a_missing_slice_is_no_protocol(tmp_path, gaps):
    paths = save_ramp(tmp_path, gaps)
    with pytest.raises(MissingSliceError, match="a slice is missing") as caught:
        read_volume(tmp_path)
    assert sum(path.name in str(caught.value) for path in paths) == 2


def test_thickness_and_numbers_tell_thick_slices_from_lost_ones(tmp_path):
    save_ramp(tmp_path / "thick", [2] * 8 + [4, 6], thickness=[2] * 9 + [6, 6])
    assert_is_the_ramp(read_volume(tmp_path / "thick").image)
    gaps, thin = [2] * 4 + [4] * 3, [2] * 8
    save_ramp(tmp_path / "spaced", gaps, thickness=thin)
    assert read_volume(tmp_path / "spaced").resampled
    save_ramp(tmp_path / "lost", gaps, thickness=thin, numbers=[1, 2, 3, 4, 5, 7, 9, 11])
    with pytest.raises(MissingSliceError):
        read_volume(tmp_path / "lost")


def test_resampling_blends_no_padding(tmp_path):
    voxels = np.zeros((12, 8, 8))
    voxels[:, :3] = NO_DATA
    save_series(tmp_path, image_of(voxels), ImageOrientationPatient=[1, 0, 0, 0, 0.96, 0.28])
    assert set(np.unique(array(read_volume(tmp_path).image))) == {0, NO_DATA}


def test_a_slice_beside_the_others_is_named(tmp_path):
    def shift(one, index):
        one.ImagePositionPatient[0] += 9 * (index == 3)

    paths = save_series(tmp_path, image_of(np.zeros((8, 4, 4))), shift)
    with pytest.raises(InputError, match=f"{paths[3].name} lies 9.0 mm beside"):
        read_volume(tmp_path)


@pytest.mark.parametrize(
    "kind", [uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage]
)
def test_enhanced_ct_has_geometry_and_rescale_by_frame(ct, tmp_path, kind):
    def rescale(one, index):
        one.RescaleSlope, one.RescaleIntercept = 0.5, -1024 - 10 * index
        stored = (array(ct)[index] + 1024 + 10 * index) * 2
        one.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)

    oblique = moved(ct, (0.1, 0, 0.05), (3, 4, 5))[0]
    paths = sorted(save_series(tmp_path / "classic", oblique, rescale))
    path = save_enhanced(tmp_path / "one/all.dcm", paths, kind)
    for source in (path, path.parent):
        image = read_volume(source).image
        assert_same_grid(image, oblique)
        np.testing.assert_array_equal(array(image), array(ct))


def test_enhanced_ct_that_is_not_whole(ct, tmp_path):
    paths = save_series(tmp_path / "classic", ct)
    with pytest.raises(MissingSliceError, match=r"frame 4 of a\.dcm and frame 5 of a\.dcm"):
        read_volume(save_enhanced(tmp_path / "a.dcm", paths[:4] + paths[5:]))
    whole = save_enhanced(tmp_path / "b.dcm", paths)
    whole.write_bytes(whole.read_bytes()[:-2000])
    with pytest.raises(InputError, match="cut short"):
        read_volume(whole)
    part = dcmread(first := save_enhanced(tmp_path / "parts/1.dcm", paths[:5]))
    part.InConcatenationTotalNumber = 2
    part.save_as(first)
    with pytest.raises(MissingSliceError, match="1 of the series' 2 files"):
        read_volume(first.parent)
    save_enhanced(tmp_path / "parts/2.dcm", paths[5:])
    np.testing.assert_array_equal(array(read_volume(first.parent).image), array(ct))


def test_localisers_screens_and_our_results_are_passed_over(ct, tmp_path):
    series = dcmread(save_series(tmp_path, ct)[0]).SeriesInstanceUID
    front = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    save_series(tmp_path, ct[:, :, :1], **front)
    save_series(tmp_path, ct[:, :, :1], SeriesInstanceUID=series, **front)
    save_series(tmp_path, ct, ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"], PixelSpacing=None)
    save_series(tmp_path, ct + 1, Manufacturer="wardround")
    np.testing.assert_array_equal(array(read_volume(tmp_path).image), array(ct))


def test_a_series_is_chosen_only_on_evidence(ct, tmp_path):
    save_series(tmp_path, ct + 1)
    save_series(tmp_path, ct, ManufacturerModelName="On-Board Imager")
    volume = read_volume(tmp_path, wanted=is_cone_beam)
    np.testing.assert_array_equal(array(volume.image), array(ct))
    assert "Of several series" in volume.notes[0]
    save_series(tmp_path, ct + 2, SeriesDescription="kV CBCT 2")
    with pytest.raises(InputError, match="3 series"):
        read_volume(tmp_path, wanted=is_cone_beam)


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleSlope": None, "SliceThickness": None, "ImageType": None, "NumberOfFrames": None},
        {"ModalityLUTSequence": []},
        {"ModalityLUTSequence": [Dataset()]},
        {"PixelPaddingValue": None},
        {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": None},
    ],
)
def test_empty_optional_items(ct, tmp_path, tags):
    save_series(tmp_path, ct, **tags)
    np.testing.assert_array_equal(array(read_volume(tmp_path).image), array(ct))
