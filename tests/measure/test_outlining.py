"""The two steps of outlining, with a network that takes whatever is bright for the structure."""

import numpy as np
import pytest
from PIL import Image

from wardround.tasks.measure.augmentation import training_batch
from wardround.tasks.measure.geometry.outlining import Outliner
from wardround.tasks.measure.metrics import dice
from wardround.tasks.measure.views import View


def bright_things(windows):
    count, side, _ = windows.shape
    cells = windows.reshape(count, 1, side // 2, 2, side // 2, 2).mean((3, 5))
    return 12 * (cells - 0.5), np.zeros((count, 1), np.float32)


def ovals(size, *each):
    y, x = np.mgrid[: size[1], : size[0]] + 0.5
    return np.any([((x - cx) / a) ** 2 + ((y - cy) / b) ** 2 <= 1 for cx, cy, a, b in each], 0)


def outlined(mask, spacing=None):
    image = Image.fromarray(mask).convert("L")
    (found,), _ = Outliner(bright_things, 96, mirror=True).outlines([image], [spacing])
    return found.get(0)


@pytest.mark.parametrize("spacing", [None, (0.2, 0.5)])
@pytest.mark.parametrize(
    ("size", "oval"),
    [
        ((640, 480), (400, 130, 90, 30)),
        ((97, 1201), (40, 900, 30, 70)),
        ((300, 200), (20, 90, 70, 50)),
    ],
)
def test_a_mask_lies_on_its_structure_to_a_fraction_of_a_pixel(size, oval, spacing):
    true = ovals(size, oval)
    found = outlined(true, spacing)
    assert dice(found.mask, true) > 0.985 and found.score > 0.7
    assert np.argwhere(found.mask).mean(0) == pytest.approx(np.argwhere(true).mean(0), abs=0.35)


def test_two_distant_pieces_get_a_close_up_each_and_a_speck_is_dropped():
    pieces = (80, 80, 30, 20), (700, 500, 25, 25)
    found = outlined(ovals((800, 600), *pieces, (400, 300, 7, 7)))
    assert dice(found.mask, ovals((800, 600), *pieces)) > 0.98
    assert not found.mask[300, 400]


def test_a_structure_of_which_only_a_part_was_found_is_traced_whole():
    true, calls = ovals((600, 400), (300, 200, 110, 30)), []

    def short_sighted(windows):
        logits, descriptors = bright_things(windows)
        if not calls:
            logits[..., :22] = -6
        calls.append(windows)
        return logits, descriptors

    image = Image.fromarray(true).convert("L")
    (found,), _ = Outliner(short_sighted, 96, mirror=True).outlines([image], [None])
    assert dice(found[0].mask, true) > 0.985


def test_a_ring_keeps_its_hole():
    ring = ovals((300, 300), (150, 150, 90, 90)) & ~ovals((300, 300), (150, 150, 60, 60))
    assert dice(outlined(ring).mask, ring) > 0.98


@pytest.mark.parametrize("fill", [False, True])
def test_a_blank_frame_has_no_outline(fill):
    assert outlined(np.full((50, 70), fill)) is None


def test_augmented_masks_stay_on_their_structure_and_an_unlabelled_class_is_unknown():
    image = Image.fromarray(ovals((300, 200), (100, 90, 60, 25))).convert("L")
    view = View(image, {1: image}, np.array([[1, 40, 65, 160, 115]], float), aspect=1.5)
    batch = training_batch([view] * 6, [[False, True]] * 6, 64, np.random.default_rng(0), True)
    assert batch.pixels.shape == (9, 1, 64, 64) and not batch.known[:, 0].any()
    seen = bright_things(batch.pixels[:, 0].numpy())[0][:, 0] > -1
    assert dice(seen, batch.masks[:, 1].numpy() > 0.5) > 0.93
