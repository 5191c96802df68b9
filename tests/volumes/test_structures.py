import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from ct_files import array, image_of, moved, save_series
from matplotlib.path import Path
from structure_files import ball, circle, read_structures, save_structures

from wardround.core.errors import InputError
from wardround.imaging.volumes.contours import mask_of, on_slices

GRID = image_of(np.zeros((20, 50, 60)), (1, 1.5, 2), (-30, -37, -20))
LEVELS = np.arange(-20, 20, 2)


def centres(grid):
    geometry = (grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection())
    return array(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))


def masks(tmp_path, structures, grid=GRID, transform=None):
    return read_structures(save_structures(tmp_path / "rs.dcm", structures), grid, transform)


@pytest.mark.parametrize("code", ["LPS", "RAI", "SRP"])
def test_a_voxel_is_inside_if_its_centre_is(tmp_path, code):
    rng, grid = np.random.default_rng(0), sitk.DICOMOrient(GRID, code)
    # Jagged stars, which reach beyond the grid.
    stars = [circle((3, -2, z), rng.uniform(5, 45, (60, 1))).round(4) for z in (4, 6, 8)]
    points, expected = centres(grid), np.zeros(grid.GetSize()[::-1], bool)
    for star in stars:
        level = np.isclose(points[..., 2], star[0, 2])
        expected[level] = Path(star[:, :2]).contains_points(points[level][:, :2])
    np.testing.assert_array_equal(masks(tmp_path, [("star", stars)], grid)["star"], expected)


def test_holes_breaks_copies_points_and_equal_names(tmp_path):
    ring = [circle((0, 0, z), r) for z in (0, 2, 4, 8, 10) for r in (20, 10)]
    far = [circle((0, 0, 500), 9)]
    found = masks(tmp_path, [("a", ring + ring[:1]), ("a", far), ("iso", [[(0, 0, 0)]]), ("b", [])])
    assert list(found) == ["a", "a (2)"] and not found["a (2)"].any()
    assert LEVELS[found["a"].any((1, 2))].tolist() == [0, 2, 4, 8, 10]
    assert found["a"].sum() * 1.5 / 5 == pytest.approx(np.pi * (400 - 100), rel=0.02)


def test_thicker_slices_leave_no_gaps(tmp_path):
    rod = [circle((0, 0, z), 9) for z in (-16, -12, -8, -6, -4, -2, 0)]
    filled = masks(tmp_path, [("rod", rod)])["rod"].any((1, 2))
    assert LEVELS[filled].tolist() == list(range(-16, 2, 2))


@pytest.mark.parametrize("slice_mm", [1, 3])
def test_a_ball_keeps_its_place_and_volume_on_a_turned_grid(tmp_path, slice_mm):
    rigid = moved(GRID, (0.1, -0.2, 0.3), (4, -3, 2))[1]
    outlines = ball((5, 1, 3), 13, np.arange(-20.3, 20, slice_mm))
    centre = rigid.GetInverse().TransformPoint((5, 1, 3))
    direct = masks(tmp_path, [("ball", outlines)], GRID, rigid)["ball"]
    recut = on_slices(outlines, slice_mm, GRID, rigid)
    assert np.isin(np.concatenate(recut)[:, 2].round(6), LEVELS).all()
    for mask in (direct, mask_of(recut, 2, GRID)):
        assert mask.sum() * 3 == pytest.approx(4 / 3 * np.pi * 13**3, rel=0.02)
        assert centres(GRID)[mask].mean(0) == pytest.approx(centre, abs=0.2)


def test_contours_on_the_slices_stay_as_drawn():
    outlines = ball((5, 1, 16), 13, np.arange(-20, 40, 2))
    np.testing.assert_allclose(on_slices(outlines, 2, GRID), outlines[:8], atol=1e-9)


@pytest.mark.parametrize("undefined_length", [False, True])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.999])
def test_a_cut_file_is_refused(tmp_path, share, undefined_length):
    path = save_structures(tmp_path / "rs.dcm", [("ball", ball((0, 0, 0), 9, LEVELS))])
    content = pydicom.dcmread(path)
    for element in content.iterall():
        element.is_undefined_length = undefined_length and element.VR == "SQ"
    content.save_as(path)
    assert read_structures(path, GRID)["ball"].any()
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"rs\.dcm is cut short"):
        read_structures(path, GRID)


def test_another_kind_of_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="not an RT Structure Set"):
        read_structures(save_series(tmp_path, GRID[:, :, :2])[0], GRID)
