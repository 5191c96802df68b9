import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import wardround
from wardround.core.runtime import choose_runtime
from wardround.tasks.classify import evidence
from wardround.tasks.classify.image_encoder import to_pixels
from wardround.tasks.classify.phantom import LABELS, draw_phantom
from wardround.workflows.models.model_folder import load_model


@pytest.fixture(scope="module")
def learner(classify_run):
    return load_model(classify_run.model, choose_runtime("cpu", "fp32")).learner


def every_label(learner, maps):
    return torch.arange(len(learner.labels)).expand(len(maps[0]), -1)


def maps_of(learner, **findings):
    rng, findings = np.random.default_rng(0), dict.fromkeys(LABELS, False) | findings
    images = [to_pixels(draw_phantom(rng, findings, 1), 56) for _ in range(20)]
    return learner.encoders.maps_of(torch.stack(images))


@torch.no_grad()
def test_the_evidence_adds_up_to_the_images_logit(learner):
    maps, network = maps_of(learner, Nodule=True), learner.network
    logits = network.embed_image(learner.encoders.image.pool(maps))
    by_patch, _ = evidence.evidence_maps(learner, maps, every_label(learner, maps))
    torch.testing.assert_close(by_patch.sum((2, 3)), logits - network.image.bias, atol=1e-3, rtol=0)


def test_an_effusions_evidence_lies_at_the_bottom(learner):
    maps = maps_of(learner, Effusion=True)
    by_patch, _ = evidence.evidence_maps(learner, maps, every_label(learner, maps))
    by_row = by_patch[:, LABELS.index("Effusion")].sum((0, 2))
    assert by_row[2:].sum() > 2 * by_row[:2].sum().abs()


def test_positive_inputs_are_drawn_up_to_a_limit(classify_run, chest_study, tmp_path, monkeypatch):
    scans = shutil.copytree(chest_study.parent / "unseen", tmp_path / "in")
    Image.new("L", (99, 99), 255).save(scans / "white.png")
    found = wardround.predict(classify_run.model, scans, tmp_path / "all").results
    positive = [r for r in found if any(r[f"positive/{k}"] for k in LABELS) and not r["unfamiliar"]]
    folder = tmp_path / "all/evidence"
    drawn = sorted(folder.rglob("*.png"))
    assert drawn == [folder / f"{row['image']}.overlay.png" for row in positive]
    red, _, blue = np.asarray(Image.open(drawn[0]), int).transpose(2, 0, 1)
    assert not (red - blue)[:, :400].any() and (red - blue).max() > 20

    monkeypatch.setattr(evidence, "_MOST_PICTURES", 3)
    assert wardround.predict(classify_run.model, scans, tmp_path / "some").results == found
    assert len(list((tmp_path / "some/evidence").rglob("*.png"))) == 3
