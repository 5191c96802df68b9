"""The short cuts of prediction, and the training steps on a stand-in for a GPU."""

import numpy as np
import pytest
import torch
from ct_files import head, save
from stand_in_gpu import STAND_IN, train_without_waiting
from torch.nn import functional

from wardround.core.cache import Cache
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.tasks.synthesize import learning
from wardround.tasks.synthesize.augmentation import _blurred
from wardround.tasks.synthesize.data import read_site
from wardround.tasks.synthesize.options import SynthesizeOptions, SynthesizeSite
from wardround.tasks.synthesize.residual_network import Corrector, TwoStages
from wardround.tasks.synthesize.task import SynthesizeTask

CPU = choose_runtime("cpu", "fp32")


def learner(runtime, **options):
    chosen = SynthesizeOptions(width=4, batch_size=3, **options)
    return SynthesizeTask().learner(chosen, {"spacing_mm": [8, 8, 13]}, runtime)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, (cbct, ct) = tmp_path_factory.mktemp("one-case"), head(0, (12, 32, 32))
    save(folder / "train/case", cbct=cbct, ct=ct)
    return read_site(SynthesizeSite(data=folder), Progress())


@pytest.mark.parametrize("network", [Corrector, TwoStages])
@pytest.mark.parametrize("levels", [3, 4])
def test_a_window_of_the_result_is_that_part_of_the_whole(network, levels):
    torch.manual_seed(0)
    model, slabs = network(4, levels), torch.rand(1, 5, 64, 80)
    whole, rng = torch.stack(model(slabs)), np.random.default_rng(0)
    windows = [(slice(0, 64), slice(79, 80)), (slice(31, 32), slice(40, 41))]
    windows += [
        tuple(slice(*sorted(rng.choice(side + 1, 2, replace=False).tolist())) for side in (64, 80))
        for _ in range(6)
    ]
    for window in windows:
        part = torch.stack(model(slabs, window=window))
        torch.testing.assert_close(part, whole[..., *window], rtol=0, atol=3e-7)


def test_the_blur_is_a_mean_of_nine_pixels():
    images = torch.rand(2, 3, 6, 7)
    torch.testing.assert_close(
        _blurred(images)[..., 1:-1, 1:-1], functional.avg_pool2d(images, 3, 1)
    )


def test_baselines_are_scored_once(site, monkeypatch):
    model = learner(CPU)
    with Cache() as cache, torch.no_grad():
        prepared = model.prepare(site, cache, Progress())
        first = model.score(prepared, "train", {}, 1).metrics
        monkeypatch.delattr(learning, "score_baselines")
        assert model.score(prepared, "train", {}, 1).metrics == first
    assert first["mae_cbct"] > 0


@pytest.mark.parametrize(
    "options", [{"network": "two_stage"}, {}, {"network": "pix2pix", "image_size": 32}]
)
def test_a_step_leaves_no_tensor_on_the_cpu_and_never_waits(site, options):
    with Cache() as cache:
        prepared = learner(CPU, **options).prepare(site, cache, Progress())
        train_without_waiting(learner(STAND_IN, **options), prepared)
