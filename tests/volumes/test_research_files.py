"""Volume files as research tools write them. ITK is the oracle for those that it reads too."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import array, assert_same_grid, head, moved, save

from wardround import InputError
from wardround.imaging.volumes.files import read_labels, read_volume
from wardround.imaging.volumes.hounsfield import NO_DATA


@pytest.fixture(scope="module")
def ct():
    return moved(head(shape=(10, 24, 20))[1], (0.1, -0.05, 0.2), (3, 4, 5))[0]


@pytest.fixture
def nifti(ct, tmp_path):
    return nibabel.load(save(tmp_path, ".nii", plain=ct) / "plain.nii")


def read(image, path):
    nibabel.save(image, path)
    return read_volume(path)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("more_axes", [(), (1,), (1, 1)])
def test_both_versions_with_axes_of_length_one(ct, nifti, tmp_path, kind, more_axes):
    voxels = nifti.get_fdata().reshape(*nifti.shape, *more_axes)
    volume = read(kind(voxels, nifti.affine), tmp_path / "ct.nii.gz")
    assert_same_grid(volume.image, ct)
    np.testing.assert_array_equal(array(volume.image), array(ct))
    assert not volume.notes


@pytest.mark.parametrize("suffix", [".mha", ".nrrd", ".nii"])
def test_a_fourth_axis(ct, tmp_path, suffix):
    save(tmp_path, suffix, one=sitk.JoinSeries([ct]), two=sitk.JoinSeries([ct, ct]))
    image = read_volume(tmp_path / f"one{suffix}").image
    assert_same_grid(image, ct)
    np.testing.assert_array_equal(array(image), array(ct))
    with pytest.raises(InputError, match="20 x 24 x 10 x 2"):
        read_volume(tmp_path / f"two{suffix}")


@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 2), (1, 1), (1, 2)])
@pytest.mark.parametrize("unit", ["mm", "unknown", "micron"])
def test_nifti_reads_as_itk_reads_it(nifti, tmp_path, codes, unit):
    voxels = nifti.get_fdata(dtype=np.float32)
    voxels[0, 0] = np.nan
    affine = np.diag([1000] * 3 + [1]) @ nifti.affine if unit == "micron" else nifti.affine
    image = nibabel.Nifti1Image(voxels, affine)
    image.set_qform(affine, codes[0])
    image.set_sform(affine, codes[1])
    image.header.set_xyzt_units(unit)
    ours = read(image, tmp_path / "ct.nii").image
    theirs = sitk.ReadImage(tmp_path / "ct.nii")
    assert_same_grid(ours, theirs)
    np.testing.assert_array_equal(array(ours), array(theirs))


def test_the_sform_wins_over_a_stale_qform(ct, nifti, tmp_path):
    mirrored = nifti.slicer[::-1]
    mirrored.set_qform(nifti.affine, 1, update_affine=False)
    volume = read(mirrored, tmp_path / "ct.nii")
    assert "qform and sform disagree" in volume.notes[0]
    assert_same_grid(volume.image[::-1], ct)
    np.testing.assert_array_equal(array(volume.image[::-1]), array(ct))


@pytest.mark.parametrize("shear", [0.001, 0.3])
def test_shear_is_resampled_unless_it_is_slight(tmp_path, shear):
    affine = np.diag([-2.0, -2, 3, 1])
    affine[1, 2] = 3 * shear
    # Each voxel holds its own distance to the back, in millimetres.
    _, rows, slices = np.indices((8, 20, 10))
    image = nibabel.Nifti1Image(2.0 * rows - 3 * shear * slices, affine)
    volume = read(image, tmp_path / "ct.nii")
    assert volume.resampled == (shear > 0.01)
    for index in [(3, 8, 2), (4, 15, 7)]:
        back = volume.image.TransformIndexToPhysicalPoint(index)[1]
        assert volume.image[index] == pytest.approx(back, abs=1e-4)
    assert (array(volume.image) == NO_DATA).any() == volume.resampled
    nibabel.save(nibabel.Nifti1Image((rows > 9).astype(np.uint8), affine), tmp_path / "mask.nii")
    (mask,) = read_labels(tmp_path / "mask.nii")
    assert_same_grid(mask, volume.image)
    assert set(np.unique(array(mask))) == {0, 1}


def test_the_librarys_reason_is_passed_on(ct, tmp_path):
    path = save(tmp_path, ".nrrd", ct=ct) / "ct.nrrd"
    path.write_bytes(path.read_bytes().replace(b"encoding: raw", b"encoding: bzip2"))
    with pytest.raises(InputError, match="bzip2") as caught:
        read_volume(path)
    assert "damaged" not in str(caught.value)


def test_a_nifti_file_with_a_wrong_checksum(ct, tmp_path):
    path = save(tmp_path, ".nii.gz", ct=ct) / "ct.nii.gz"
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match="CRC"):
        read_volume(path)
