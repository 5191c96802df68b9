import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import array, head, moved

from wardround.imaging.volumes.body import body_mask, is_cut_off, measured_region
from wardround.imaging.volumes.registration import deformable_transform, rigid_transform

SPACING = (5, 4, 4)


@pytest.fixture(scope="module")
def pair():
    return [sitk.Cast(image, sitk.sitkFloat32) for image in head()]


def test_the_mask_holds_the_body_and_its_air_but_no_couch(pair):
    cbct, ct = map(array, pair)
    cbct[:, 62] = 200
    mask = body_mask(cbct, SPACING)
    assert mask[ct > -700].all()
    assert mask[5, 29, 25:40].all() and ct[5, 29, 25:40].min() < -900  # across the airway
    assert not mask[:, 62].any()
    assert mask.sum() < 1.5 * (ct > -700).sum()


def test_the_mask_keeps_an_arm_and_a_lung_that_is_cut_open():
    hu = np.full((8, 60, 80), -1000, np.float32)
    hu[:, 10:50, 30:] = hu[:, 25:35, 5:15] = 0
    hu[:, 18:42, 55:] = -800
    assert body_mask(hu, SPACING)[hu > -900].all()


@pytest.mark.parametrize("noisy", [True, False])
def test_a_body_that_is_cut_off(pair, noisy):
    hu = array(pair[0 if noisy else 1])
    rows, columns = np.indices(hu.shape[1:]) - 31.5
    assert not is_cut_off(hu, SPACING)
    assert not is_cut_off(np.where(np.hypot(rows, columns) < 32, hu, -1000), SPACING)
    assert is_cut_off(np.where(np.hypot(rows, columns) < 18, hu, -1000), SPACING)
    assert is_cut_off(np.where(np.hypot(rows - 3, columns + 2) < 16, hu, -1000), SPACING)
    assert is_cut_off(hu[:, :, 22:], SPACING)


def mean_distance(cbct, found, true):
    indices = np.argwhere(array(cbct) > -400)[::50, ::-1].tolist()
    points = [cbct.TransformIndexToPhysicalPoint(index) for index in indices]
    return np.mean([np.linalg.norm(np.subtract(found(p), true(p))) for p in points])


@pytest.mark.parametrize(
    ("angles", "shift"), [((0, 0, 0), (6, -4, 9)), ((0.06, -0.04, 0.08), (300, -200, 900))]
)
def test_a_short_scan_is_found_in_a_ct_of_another_frame(pair, angles, shift):
    cbct = pair[0][:, :, 2:20]
    ct, true = moved(pair[1], angles, shift)
    mask = body_mask(array(cbct), SPACING)
    found = rigid_transform(cbct, mask, ct)
    assert mean_distance(cbct, found.TransformPoint, true.TransformPoint) < 1  # of 4 mm voxels
    assert found.GetParameters() == rigid_transform(cbct, mask, ct).GetParameters()


def test_deformable_registration_follows_a_bent_neck(pair):
    cbct, ct = pair
    bend = np.zeros((32, 64, 64, 3))
    bend[..., 1] = 6 * np.cos(np.linspace(0, 2 * np.pi, 32))[:, None, None]
    field = sitk.GetImageFromArray(bend, isVector=True)
    field.CopyInformation(ct)
    warp = sitk.DisplacementFieldTransform(field)
    bent = sitk.Resample(ct, warp, useNearestNeighborExtrapolator=True)
    found = deformable_transform(cbct, body_mask(array(cbct), SPACING), bent, sitk.Transform())
    # By values, since a phantom has even regions in which no shift can be seen.
    straightened = sitk.Resample(bent, found, useNearestNeighborExtrapolator=True)
    before, after = (np.abs(array(image - ct)).mean() for image in (bent, straightened))
    assert after < 0.6 * before


@pytest.mark.parametrize("noise", [0, 10])
def test_the_measured_region_follows_the_cone_but_not_the_skin(noise):
    z, y, x = np.ogrid[:12, -39.5:40, -39.5:40]
    # Cut off at both sides, with air in front and behind that must not count as unseen.
    body = np.where(np.abs(y) < 14 + 0 * z + 0 * x, 0, -990)
    hu = body + np.random.default_rng(0).normal(0, noise, body.shape) - 10 * (not noise)
    reach = np.array([0, 20, *[36] * 10])[:, None, None] - np.hypot(y, x)
    measured = measured_region(np.where(reach > 0, hu, -1000).astype(np.float32), (3, 2, 2))
    assert measured[reach > 3].all() and not measured[reach < 1].any()


def test_without_a_round_edge_only_a_cone_narrows_the_measured_region():
    z, y, x = np.ogrid[:6, -20:20, -20:20]
    hu = np.where(np.hypot(y / 1.5, x) < 8 + z / 2, 0, -1000).astype(np.float32)
    assert measured_region(hu, (3, 4, 4)).all()
    hu[0, np.hypot(y, x)[0] > 4] = -1000
    measured = measured_region(hu, (3, 4, 4))
    assert measured[1:].all() and measured[0].any() and not measured[0][hu[0] < 0].any()
