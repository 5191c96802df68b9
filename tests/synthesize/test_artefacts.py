"""The simulated scanner, the two stages, and scans whose air or slices are wrong."""

import json

import numpy as np
import pytest
import torch
from ct_files import array, head, image_of, save
from skimage.transform import radon

import wardround
from wardround.imaging.volumes.body import body_mask
from wardround.imaging.volumes.hounsfield import lifted_air, stretch_of, without_haze
from wardround.tasks.synthesize.flaws import blank_slices
from wardround.tasks.synthesize.rescanning import rescanned, window
from wardround.tasks.synthesize.residual_network import TwoStages
from wardround.tasks.synthesize.resizing import resized, without_fine_noise
from wardround.tasks.synthesize.scanner_physics import extrapolated, project, reconstruct
from wardround.tasks.synthesize.two_stage import tissue_weights


def disc(radius, x=0.0, y=0.0, side=161, reach=2):
    axis = ((torch.arange(side) + 0.5) * 2 / side - 1) * reach
    return (torch.hypot(axis - x, axis[:, None] - y) < radius).float()


def test_projections_agree_with_scikit_images():
    body = disc(0.9, 0.3, -0.2) + disc(0.3, -0.2, 0.1)
    theirs = radon(body.numpy(), -np.arange(32) * 180 / 32).T * 4 / 161
    bins = (np.arange(80) + 0.5) * 161 / 80 - 0.5
    theirs = np.stack([np.interp(bins, np.arange(161), view) for view in theirs])
    assert np.abs(project(body[None])[0].numpy() - theirs).mean() < 0.02


def test_reconstruction_gives_back_the_densities():
    made = reconstruct(project((disc(0.8) + disc(0.25, 0.3, -0.2))[None])[0])
    for x, y, density in ((0.3, -0.2, 2), (-0.3, 0.2, 1), (0.85, 0.85, 0)):
        inside = disc(0.15, x, y, side=40, reach=1) > 0
        assert made[inside].mean() == pytest.approx(density, abs=0.05)


def test_a_body_that_is_cut_off_gets_a_bright_rim_on_that_side():
    true = project(disc(1.1, x=0.6)[None])[0]
    error = reconstruct(extrapolated(true[:, 20:60], 0.1) - true)
    assert error[20, -2] > 0.5 and abs(error[20, 12]) < 0.15


def test_a_rescanned_slab_keeps_scan_ct_and_mask_together():
    torch.manual_seed(0)
    ct = torch.from_numpy(array(head()[1])[14:19] / 1000 + 1).float()
    slab, rng, errors = torch.stack([ct, ct, (ct > 0.1).float()]), np.random.default_rng(0), []
    for _ in range(12):
        scan, true, mask = rescanned(slab, 4, rng)[:, 2]
        assert scan[0, 0] == true[0, 0] == mask[0, 0] == 0
        assert (mask[true > 0.8] == 1).all()
        assert np.corrcoef(scan.flatten(), true.flatten())[0, 1] > 0.7
        errors.append((scan - true)[mask > 0].abs().mean())
    assert 0.05 < np.mean(errors) < 0.3
    assert slab[0].equal(ct)


def test_fine_noise_goes_and_a_fine_bone_stays():
    true = np.full((6, 80, 80), 1000, np.float32)
    true[:, 40, 30:50] = 2000
    noisy = true + np.random.default_rng(0).normal(0, 30, true.shape).astype(np.float32)
    made = without_fine_noise(noisy, resized(noisy, (6, 20, 20)))
    assert made[:, :30].std() < 12 and made[:, 40, 30:50].mean() > 1950
    np.testing.assert_array_equal(without_fine_noise(noisy, noisy), noisy)


def test_a_window_is_filled_with_zeros():
    assert window(torch.arange(1, 7).view(2, 3), (-1, 2), 2).tolist() == [[0, 0], [3, 0]]


def test_pockets_and_dense_bone_weigh_more_but_not_lungs_or_the_air_outside():
    ct = torch.zeros(1, 60, 60)
    ct[:, 10:50, 10:50] = 1
    ct[:, 14:17, 14:17], ct[:, 14:17, 30:33], ct[:, 26:44, 20:40] = 0, 2, 0.2
    weights = tissue_weights(ct, 4)[0]
    assert weights[15, 15] == weights[15, 31] == weights[13, 31] == 2
    assert weights[35, 30] == weights[9, 30] == weights[20, 22] == 1


def test_the_far_side_of_a_slice_counts():
    torch.manual_seed(0)
    slices = torch.rand(1, 5, 160, 160, requires_grad=True)
    TwoStages(4, 3)(slices)[2][0, 80, 20].backward()
    assert slices.grad[..., 140:].abs().sum() > 0


@pytest.fixture(scope="module")
def scans():
    """A scan in a round field of view, the same with hazy air, and with a scale half as wide."""
    cbct = array(head(7, (24, 40, 40))[0]).astype(np.float32)
    in_view = np.hypot(*np.indices((40, 40)) - 19.5) < 20
    clean = np.where(in_view, cbct, -1024)
    hazy = np.where(in_view & (cbct < -850), cbct + 400, clean)
    return {"clean": clean, "hazy": hazy, "narrow": cbct / 2}


def test_haze_is_taken_from_air_and_not_from_tissue(scans):
    clean, hazy = scans["clean"], scans["hazy"]
    assert lifted_air(hazy) == pytest.approx(-590, abs=20)
    assert without_haze(hazy)[clean < -900].mean() < -970
    np.testing.assert_array_equal(without_haze(hazy)[clean > -250], clean[clean > -250])
    masks = [body_mask(hu, (6.7, 6.4, 6.4)) for hu in (clean, hazy)]
    assert (masks[0] != masks[1]).mean() < 0.02


def test_lungs_dark_shading_and_a_window_are_not_lifted_air(scans):
    rng = np.random.default_rng(0)
    chest = np.full((4, 40, 40), -1000, np.float32)
    chest[:, 5:35, 5:35] = 0
    chest[:, 9:31, 9:31] = rng.normal(-650, 20, (4, 22, 22))
    shaded = np.broadcast_to(np.linspace(-1000, 200, 40, dtype=np.float32), (4, 40, 40))
    assert [lifted_air(hu) for hu in (chest, shaded, scans["clean"])] == [None] * 3
    assert stretch_of(scans["clean"].clip(min=-500)) == stretch_of(scans["hazy"]) == 1
    assert stretch_of(scans["narrow"]) == pytest.approx(2, rel=0.03)


def test_only_blank_slices_within_the_body_count(scans):
    hu = scans["clean"].copy()
    hu[:2] = hu[-1] = -1000
    assert blank_slices(hu) == 0
    hu[5:8] = np.random.default_rng(0).normal(-1000, 20, hu[5:8].shape)
    assert blank_slices(hu) == 3


def test_predict_copes_with_lifted_air_and_names_blank_slices(head_run, scans, tmp_path, caplog):
    blank = scans["clean"].copy()
    blank[5:8] = 0
    images = {
        name: image_of(hu, (6.4, 6.4, 6.7)) for name, hu in (scans | {"blank": blank}).items()
    }
    done = wardround.predict(head_run.model, save(tmp_path / "in", **images), tmp_path / "out")
    counts = {row["case"]: row["blank_slices"] for row in json.loads(done.file.read_text())}
    assert counts == {"clean": 0, "hazy": 0, "narrow": 0, "blank": 3}
    for words in ("are blank", "Air reads far above", "all values were scaled"):
        assert caplog.text.count(words) == 1
    clean, hazy, narrow = (array(tmp_path / f"out/{name}/sct.mha") for name in scans)
    assert np.abs(hazy - clean).mean() < 15 and np.abs(narrow - clean).mean() < 15
    assert hazy[scans["clean"] < -950].mean() < -985
