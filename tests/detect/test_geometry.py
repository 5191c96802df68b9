import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from wardround.core.runtime import choose_runtime
from wardround.encoders.vit import VisionTransformer, VitShape
from wardround.tasks.detect.augmentation import STRONG, Augmentation
from wardround.tasks.detect.batches import Example, batch_of
from wardround.tasks.detect.boxes import Targets, cell_centres, complete_iou, iou, suppress
from wardround.tasks.detect.heads.centres import centre_focal_loss
from wardround.tasks.detect.heads.fine import FineHead
from wardround.tasks.detect.heads.refiner import Refiner
from wardround.tasks.detect.heads.yolo import YoloHead, assign, distribution_focal_loss
from wardround.tasks.detect.learning import names_a_side
from wardround.tasks.detect.model import Detector, View
from wardround.tasks.detect.options import DetectOptions

CPU = torch.device("cpu")


def test_complete_iou_by_hand():
    shape = 4 / math.pi**2 * (math.atan(1) - math.atan(2)) ** 2
    expected = 1 / 11 - (4 + 1) / (25 + 9) - shape**2 / (1 - 1 / 11 + shape)
    found = complete_iou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 1, 5, 3]))
    assert float(found) == pytest.approx(expected, abs=1e-6)


def test_distribution_focal_loss_is_two_cross_entropies():
    logits = torch.linspace(-1, 2, 16).sin()
    expected = 0.7 * F.cross_entropy(logits, torch.tensor(3)) + 0.3 * F.cross_entropy(
        logits, torch.tensor(4)
    )
    torch.testing.assert_close(distribution_focal_loss(logits, torch.tensor(3.3)), expected)


def test_centre_focal_loss_by_hand():
    found = centre_focal_loss(torch.tensor([0.8, 0.8]).logit(), torch.tensor([1.0, 0.5]))
    assert found.tolist() == pytest.approx(
        [-0.04 * math.log(0.8), -0.0625 * 0.64 * math.log(0.2)], rel=1e-5
    )


def test_task_aligned_assignment_equals_plain_loops():
    torch.manual_seed(0)
    cells = cell_centres(8, 8, 10, CPU)
    boxes = torch.cat([cells - 10 - 15 * torch.rand(64, 2), cells + 10 + 15 * torch.rand(64, 2)], 1)
    logits, true = torch.randn(64, 2), torch.tensor([[2.0, 2, 52, 48], [22, 12, 68, 62]])
    overlap, alignment, claims = {}, {}, {}
    for t, (x0, y0, x1, y1) in enumerate(true):
        inside = [c for c, (x, y) in enumerate(cells) if x0 < x < x1 and y0 < y < y1]
        for c in inside:
            overlap[t, c] = max(float(complete_iou(boxes[c], true[t])), 1e-3)
            alignment[t, c] = float(logits[c, t].sigmoid()) ** 0.5 * overlap[t, c] ** 6
        for c in sorted(inside, key=lambda c: -alignment[t, c])[:10]:
            claims.setdefault(c, []).append((t, c))
    assert any(len(pairs) > 1 for pairs in claims.values())
    won = [max(pairs, key=overlap.get) for pairs in claims.values()]
    expected = {}
    for t, c in won:
        own = [pair for pair in won if pair[0] == t]
        expected[t, c] = alignment[t, c] / max(map(alignment.get, own)) * max(map(overlap.get, own))
    targets = Targets(torch.tensor([0, 0]), torch.tensor([0, 1]), true, torch.ones(2))
    rows = zip(
        *(x.tolist() for x in assign(logits[None], boxes[None], cells, targets, 10)), strict=True
    )
    assert {(t, c): quality for t, c, quality in rows if quality} == pytest.approx(
        expected, rel=1e-4
    )


HEADS = [(FineHead(8, 3), 15), (YoloHead(8, 3, 14), 67)]


@pytest.mark.parametrize(("head", "channels"), HEADS)
def test_the_loss_is_least_at_the_true_boxes(head, channels):
    """Two of one class, and one that is thinner than a cell."""
    true = torch.tensor([[5.0, 6, 35, 40], [50, 45, 90, 85], [60, 11, 80, 16]])
    targets = Targets(torch.tensor([0, 0, 0]), torch.tensor([0, 0, 1]), true, torch.ones(3))
    output = torch.zeros(1, channels, 12, 12, requires_grad=True)
    optimiser = torch.optim.Adam([output], 0.1)
    for step in range(300):
        optimiser.param_groups[0]["lr"] = 0.2 * (1 - step / 300)
        optimiser.zero_grad()
        head.loss(output, targets).backward()
        optimiser.step()
    scores, boxes = head.candidates(output.detach())
    (found,) = suppress(scores, boxes / 200, head.max_iou, vote=head.votes)
    assert sorted(found.label[:3]) == [0, 0, 1]
    assert iou(torch.tensor(found.box[:3, None]) * 200, true).amax(0).min() > 0.85


@pytest.mark.parametrize(("head", "channels"), HEADS)
def test_an_empty_frame_trains_only_the_classes_that_the_site_labels(head, channels):
    nothing = torch.zeros(0, dtype=torch.long)
    output = torch.zeros(1, channels, 4, 4, requires_grad=True)
    head.loss(
        output, Targets(nothing, nothing, torch.zeros(0, 4), torch.tensor([1, 0, 1]))
    ).backward()
    scores, _ = head.candidates(output.detach() - output.grad)
    assert (scores[0].amax(1) < 0.5).tolist() == [True, False, True]


def test_suppression_is_by_class_and_votes_by_squared_score():
    boxes = torch.tensor([[0.1, 0.1, 0.5, 0.5], [0.2, 0.1, 0.6, 0.5], [0.7, 0.7, 1.2, 0.9]])
    scores = torch.tensor([[0.8, 0.4, 0.3], [0.0, 0.6, 0.0]])
    (found,) = suppress(scores[None], boxes.expand(1, 2, 3, 4), 0.5, vote=True)
    assert found.label.tolist() == [0, 1, 0]
    np.testing.assert_allclose(
        found.box, [[0.12, 0.1, 0.52, 0.5], boxes[1], [0.7, 0.7, 1, 0.9]], atol=1e-6
    )


@given(seed=st.integers(0, 10_000), rows=st.integers(8, 12), columns=st.integers(8, 12))
def test_pixels_features_and_boxes_move_together(seed, rows, columns):
    y, x = np.mgrid[: rows * 16, : columns * 16] + 0.5
    ellipse = ((x / columns / 16 - 0.45) / 0.2) ** 2 + ((y / rows / 16 - 0.55) / 0.1) ** 2 < 1
    pixels = torch.tensor(ellipse * 255, dtype=torch.uint8)[None]
    view, rng = View(pixels, F.avg_pool2d(pixels / 255, 4)), np.random.default_rng(seed)
    # Beside an image of another size, so that one of them is padded.
    other = View(torch.full((1, 144, 176), 255, dtype=torch.uint8), torch.ones(1, 36, 44))
    box = np.array([[0.25, 0.45, 0.65, 0.65]])
    examples = [Example(one, np.array([0]), box, [True]) for one in (view, other)]
    changes = [Augmentation.draw(rng, STRONG, may_mirror=True) for _ in examples]
    batch = batch_of(examples, changes, 16, rng)
    features, box = batch.features, batch.targets.box[0]
    for moved, stride in (
        (batch.pixels(), 1),
        (F.grid_sample(features.values.float(), features.grid, align_corners=False), 16),
    ):
        ys, xs = np.nonzero(moved[0, 0].numpy() > 0.4)
        bounds = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) * stride
        np.testing.assert_allclose(bounds, box, atol=1 + stride)


def test_sided_classes_are_not_mirrored():
    assert all(names_a_side([name]) for name in ("left kidney", "Kidney_R", "RightOvary"))
    assert not names_a_side(["bright spot", "cleft lip", "liver"])


@pytest.mark.parametrize("may_mirror", [True, False])
def test_the_refiner_learns_to_move_a_box_onto_its_structure(may_mirror):
    torch.manual_seed(0)
    image, true = torch.zeros(1, 80, 120), torch.tensor([[40 / 120, 30 / 80, 70 / 120, 46 / 80]])
    image[:, 30:46, 40:70] = 0.7
    refiner, label = Refiner(2, may_mirror=may_mirror), torch.tensor([1])
    in_pixels = torch.tensor([40.0, 30, 70, 46])
    optimiser = torch.optim.Adam(refiner.parameters())
    for step in range(120):
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 - step / 120)
        optimiser.zero_grad()
        refiner.loss(image.expand(8, 1, -1, -1), in_pixels.expand(8, 4), label.expand(8)).backward()
        optimiser.step()
    rough = true + torch.tensor([4 / 120, -3 / 80, 4 / 120, -3 / 80])
    assert iou(rough, true) < 0.55
    assert iou(refiner(image, rough, label), true) > 0.75


@pytest.mark.parametrize("may_mirror", [True, False])
def test_both_looks_put_a_box_in_the_same_place(may_mirror, monkeypatch):
    """The head is replaced by one that answers with the bounds of what is bright."""

    def bounds(pixels, features):
        ys, xs = np.nonzero(pixels[0, 0].numpy() > 0.5)
        box = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / np.tile(
            pixels.shape[:1:-1], 2
        )
        scores = F.avg_pool2d(pixels, 8).flatten(2)
        return scores, torch.tensor(box).float().expand(*scores.shape, 4)

    shape = VitShape(8, 1, 1, 8, 14, 5, 0, 1e-6, (0.5,) * 3, (0.5,) * 3)
    options, runtime = DetectOptions(head="pyramid"), choose_runtime("cpu")
    detector = Detector(VisionTransformer(shape), 1, options, runtime, may_mirror=may_mirror)
    monkeypatch.setattr(detector, "_candidates", bounds)
    pixels = torch.zeros(1, 1, 320, 448)
    pixels[..., 64:96, 56:112] = 1
    scores, boxes, _ = detector.infer(pixels)
    assert scores.max() > 0.99
    np.testing.assert_allclose(boxes[0, 0, scores.argmax()], [0.125, 0.2, 0.25, 0.3], atol=0.003)
