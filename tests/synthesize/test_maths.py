import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal
from torch import nn
from torch.nn import functional

from wardround.core.case_scores import scores_of_cases
from wardround.core.muon import Muon
from wardround.core.runtime import choose_runtime
from wardround.tasks.synthesize import metrics
from wardround.tasks.synthesize.options import SynthesizeOptions
from wardround.tasks.synthesize.pix2pix import Batch, Pix2PixLearner
from wardround.tasks.synthesize.pix2pix_network import Discriminator, Generator
from wardround.tasks.synthesize.residual import aligned
from wardround.tasks.synthesize.resizing import resized
from wardround.tasks.synthesize.task import SynthesizeTask


@pytest.fixture
def volumes():
    """Values beyond each of the ranges, and a mask that touches one face of the volume."""
    rng = np.random.default_rng(0)
    ct = rng.uniform(-1300, 3400, (14, 20, 22)).astype(np.float32)
    mask = np.zeros(ct.shape, bool)
    mask[:9, 5:15, 6:16] = rng.random((9, 10, 10)) < 0.8
    return ct + rng.normal(0, 600, ct.shape).astype(np.float32), ct, mask


def test_mae_and_psnr_by_their_definitions(volumes):
    ours, true = (volume[volumes[2]].astype(float) for volume in volumes[:2])
    assert metrics.mae(*volumes) == pytest.approx(np.abs(ours - true).mean())
    squared = ((ours.clip(-1024, 3000) - true.clip(-1024, 3000)) ** 2).mean()
    assert metrics.psnr(*volumes) == pytest.approx(20 * np.log10(4024) - 10 * np.log10(squared))


def test_ssim_window_by_window(volumes):
    mask = volumes[2]
    x, y = (
        sliding_window_view(np.where(mask, volume.clip(-1024, 3000) + 1024.0, 0), (7, 7, 7))[
            mask[3:-3, 3:-3, 3:-3]
        ].reshape(-1, 343)
        for volume in volumes[:2]
    )
    c1, c2 = (0.01 * 4024) ** 2, (0.03 * 4024) ** 2
    mx, my = x.mean(1), y.mean(1)
    covariance = ((x - mx[:, None]) * (y - my[:, None])).sum(1) / 342
    local = (2 * mx * my + c1) * (2 * covariance + c2)
    local /= (mx**2 + my**2 + c1) * (x.var(1, ddof=1) + y.var(1, ddof=1) + c2)
    assert metrics.ssim(*volumes) == pytest.approx(local.mean(), abs=1e-5)


def test_multi_scale_ssim_by_the_challenges_definition():
    rng = np.random.default_rng(0)
    ct = ndimage.gaussian_filter(rng.normal(0, 9000, (20, 60, 100)), 2).astype(np.float32)
    image = 0.8 * ct + rng.normal(-200, 300, ct.shape).astype(np.float32)
    mask = np.zeros(ct.shape, bool)
    mask[:, 12:50, 25:80] = True
    ends = [(38, 39), (18, 19), (0, 0)]
    x, y = (np.where(mask, v.clip(-1024, 3000) + 1024.0, 0) for v in (image, ct))
    x, y, inside = (np.pad(volume, ends, "edge") for volume in (x, y, mask))
    c1, c2, expected = (0.01 * 4024) ** 2, (0.03 * 4024) ** 2, 1
    for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        mx, my, xx, yy, xy = (
            ndimage.uniform_filter(v, 7)[3:-3, 3:-3, 3:-3][inside[3:-3, 3:-3, 3:-3]]
            for v in (x, y, x * x, y * y, x * y)
        )
        vx, vy, both = np.stack([xx - mx * mx, yy - my * my, xy - mx * my]) * 343 / 342
        luminance = (2 * mx * my + c1) / (mx**2 + my**2 + c1)
        contrast = (2 * np.sqrt(vx * vy) + c2) / (vx + vy + c2)
        structure = ((both + c2 / 2) / (np.sqrt(vx * vy) + c2 / 2)).clip(min=0)
        expected *= ((luminance * contrast * structure) ** weight).mean()
        x, y = (signal.fftconvolve(v, np.ones((2, 2, 2)) / 8, "same") for v in (x, y))
        x, y, inside = (volume[::2, ::2, ::2] for volume in (x, y, inside))
    assert 0.5 < expected < 0.95
    assert metrics.ms_ssim(image, ct, mask) == pytest.approx(expected, abs=1e-4)
    mask[:, 25:35] = False  # the coarsest scale has only the middle row
    assert metrics.ms_ssim(image, ct, mask) is None


def test_the_body_of_water_has_the_cts_outline():
    ct = np.full((1, 9, 9), -990, np.float32)
    ct[:, 2:7, 2:7], ct[:, 4, 4], ct[:, 3, 3] = 40, -1000, 900
    expected = np.pad(np.zeros((1, 5, 5)), [(0, 0), (2, 2), (2, 2)], constant_values=-1000)
    np.testing.assert_array_equal(metrics.water_filled(ct), expected)


def test_path_length_through_a_block_that_is_a_tenth_too_light():
    ct = np.full((4, 30, 30), -1000, np.float32)
    ct[:, 5:15, 5:25] = 0  # 20 mm deep and 60 mm wide
    error = metrics.path_length_error(np.where(ct == 0, -100, ct), ct, ct < 1, (5, 2, 3))
    assert error == pytest.approx((20 * 2.0 + 10 * 6.0) / 30)


def test_each_patient_counts_once_and_small_groups_are_withheld():
    rows = [
        {"case": "a", "patient": "1", "mae": 10, "mae/bone": None},
        {"case": "b", "patient": "1", "mae": 30, "mae/bone": None},
        {"case": "c", "patient": "2", "mae": 60, "mae/bone": 99},
    ]
    assert scores_of_cases(rows, metrics.MEASURES, 2).metrics == {"mae": 40, "mae/bone": None}


@given(st.tuples(*[st.integers(8, 30)] * 3), st.tuples(*[st.integers(8, 30)] * 3))
def test_resizing_keeps_every_place(shape, new_shape):
    def ramp(size):
        return sum((index + 0.5) / n for index, n in zip(np.indices(size), size, strict=True))

    inner = (slice(2, -2),) * 3
    there = resized(ramp(shape).astype(np.float32), new_shape)
    np.testing.assert_allclose(there[inner], ramp(new_shape)[inner], atol=0.02)
    np.testing.assert_allclose(resized(there, shape)[inner], ramp(shape)[inner], atol=0.03)


def test_the_loss_forgives_a_shift_but_not_a_wrong_level():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(13, 40, 40)), 2) * 10
    made = torch.tensor(ndimage.shift(smooth, (0.2, -0.3, 0.25), mode="nearest")[None, 6]).float()
    ct, mask = torch.tensor(smooth[None, 4:9]).float(), torch.ones(1, 40, 40)
    assert (aligned(ct, made, mask) - made).abs().mean() < 0.25 * (ct[:, 2] - made).abs().mean()
    brighter = ct[:, 2] + 0.1
    assert (aligned(ct, brighter, mask) - brighter).abs().mean() > 0.09


def test_muon_agrees_with_pytorchs():
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.randn(8, 4, 3, 3).to(memory_format=torch.channels_last))
    start = kernel.detach().clone()
    matrix = nn.Parameter(start.flatten(1).clone())
    ours, theirs = Muon([kernel], 0.1), torch.optim.Muon([matrix], 0.1, 0, 0.9)
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    difference = (kernel.flatten(1) - matrix).norm() / (kernel - start).norm()
    assert difference < 0.03  # theirs is in bf16


def test_the_papers_networks_have_pix2pixs_shape():
    with torch.device("meta"):
        generator, discriminator = Generator(256, 64), Discriminator(64)
        assert len(generator.down) == len(generator.up) + 1 == 8
        assert len(Generator(128, 64).down) == 7
        assert sum(p.numel() for p in generator.parameters()) == pytest.approx(54.4e6, rel=1e-3)
        image = generator(torch.empty(2, 1, 256, 256))
        assert discriminator(image, image).shape == (2, 1, 30, 30)


def test_both_steps_have_the_gradients_of_plain_pix2pix():
    options = SynthesizeOptions(network="pix2pix", image_size=32, width=4)
    learner = Pix2PixLearner(options, choose_runtime("cpu", "fp32"))
    plain = copy.deepcopy(learner.model)
    for layer in plain.modules():
        for kind in (nn.Conv2d, nn.ConvTranspose2d):
            if isinstance(layer, kind):
                layer.__class__ = kind
    for model in (plain, learner.model):
        for layer in model.modules():
            layer.training = not isinstance(layer, nn.Dropout)
    torch.manual_seed(0)
    cbct, ct, mask = torch.rand(3, 4, 1, 32, 32)
    batch = Batch(cbct, ct, mask.round())

    def judged(image, label):
        logits = plain.discriminator(cbct, image)
        return functional.binary_cross_entropy(logits.sigmoid(), torch.full_like(logits, label))

    made = torch.where(batch.mask > 0, plain.generator(cbct), -1)
    expected = {
        "generator": judged(made, 1) + 100 * (made - ct).abs()[batch.mask > 0].mean(),
        "discriminator": (judged(ct, 1) + judged(made.detach(), 0)) / 2,
    }
    for part, loss_of in zip(
        expected, (learner._generator_loss, learner._adversary_loss), strict=True
    ):
        loss = loss_of(batch)
        loss.backward()
        torch.testing.assert_close(loss, expected[part])
        slopes = torch.autograd.grad(expected[part], list(plain[part].parameters()))
        for parameter, slope in zip(learner.model[part].parameters(), slopes, strict=True):
            torch.testing.assert_close(parameter.grad, slope, atol=1e-4, rtol=1e-3)


def test_the_spacing_is_planned_from_the_sites_that_may_report():
    def planned(*summaries, **options):
        named = dict(enumerate(summaries))
        return SynthesizeTask().plan(SynthesizeOptions(**options), named)["spacing_mm"]

    fine = {"cases": 20, "pixel_mm": 0.5, "slice_mm": 1.0}
    coarse = {"cases": 10, "pixel_mm": 4.0, "slice_mm": 8.0}
    assert planned(fine, coarse, {}, coarse) == [1.4, 1.4, 2.8]
    assert planned(fine) == [1, 1, 2]
    assert planned({}) == [2, 2, 3]
    assert planned(fine, spacing=[3, 3, 3]) == [3, 3, 3]
