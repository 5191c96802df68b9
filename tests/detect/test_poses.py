import csv
import json
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import wardround
from wardround.tasks.detect.boxes import Detections, iou
from wardround.tasks.detect.heads.refiner import Refiner
from wardround.tasks.detect.model import Detector
from wardround.tasks.detect.poses import OTHER_POSES, PoseSearch, parts_of


def bounds_of(picture):
    return np.array(picture.point(lambda grey: grey > 127).getbbox()) / (picture.size * 2)


@pytest.mark.parametrize("pose", OTHER_POSES, ids=str)
def test_a_box_returns_to_where_the_structure_is(pose):
    frame = Image.new("L", (400, 280))
    ImageDraw.Draw(frame).rectangle((120, 50, 330, 200), 60)
    ImageDraw.Draw(frame).ellipse((230, 70, 290, 130), 255)
    part = parts_of(frame, pose)[-1]
    seen = Detections(np.array([0]), bounds_of(part.picture)[None], np.array([1.0]))
    np.testing.assert_allclose(part.in_frame(seen).box[0], bounds_of(frame), atol=0.008)


def test_a_black_half_is_not_looked_at():
    assert parts_of(Image.new("L", (40, 30), 5), OTHER_POSES[-1]) == []


@pytest.fixture(scope="module")
def scan(phantom_study):
    """An unseen phantom, and the box of its corpus callosum in pixels."""
    site = phantom_study.parent / "unseen"
    image = Image.open(site / "images/phantom-001.png")
    centre, size = np.loadtxt(site / "labels/phantom-001.txt")[0, 1:].reshape(2, 2) * image.size
    return image, np.r_[centre - size / 2, centre + size / 2]


def is_found(results, file, box):
    """The test's model is trained for seconds, so its boxes are rough."""
    boxes = [r["box"] for r in results if (r["file"], r["label"]) == (file, "corpus_callosum")]
    return any(iou(torch.tensor(found), torch.tensor(box)) > 0.35 for found in boxes)


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_turned_dual_and_empty_scans(detect_run, scan, tmp_path, caplog):
    image, box = scan
    (folder := tmp_path / "in").mkdir()
    width = image.width
    image.save(folder / "=upright.png")
    image.transpose(Image.Transpose.ROTATE_90).save(folder / "quarter.png")
    Image.fromarray(np.tile(image, (1, 2))).save(folder / "dual.png")
    Image.new("L", image.size).save(folder / "black.png")
    done = wardround.predict(detect_run.model, folder, tmp_path / "out")

    x0, y0, x1, y1 = box
    assert is_found(done.results, "=upright.png", box)
    assert is_found(done.results, "quarter.png", [y0, width - x1, y1, width - x0])
    assert all(is_found(done.results, "dual.png", box + np.tile([dx, 0], 2)) for dx in (0, width))
    assert done.without_result == ["black.png"]
    assert "nothing was found in 1 of 4 inputs: black.png" in caplog.text
    inputs = {row["file"]: row for row in table(tmp_path / "out/inputs.csv")}
    assert inputs.keys() == {"'=upright.png", "black.png", "dual.png", "quarter.png"}
    assert inputs["dual.png"]["read"] == "as two scans side by side"
    assert inputs["quarter.png"]["read"].startswith("turned by -")
    assert inputs["black.png"]["not_found"] == "corpus_callosum; cerebellum"

    rows = table(tmp_path / "out/detections.csv")
    assert [[float(row[key]) for key in ("x0", "y0", "x1", "y1")] for row in rows] == [
        result["box"] for result in json.loads(done.file.read_text())
    ]


def test_only_boxes_that_may_be_reported_are_refined(detect_run, scan, tmp_path, monkeypatch):
    honest, refined = Refiner.redrawn, []
    monkeypatch.setattr(
        Refiner, "redrawn", lambda *given: refined.extend(given[3]) or honest(*given)
    )
    monkeypatch.setattr(Detector, "searches_poses", False)
    scan[0].save(file := tmp_path / "scan.png")
    done = wardround.predict(detect_run.model, file, tmp_path / "out", min_score=0.2)
    assert len(refined) == len(done.results) > 0


def test_a_clips_best_plane_shows_all_structures(detect_run, scan, tmp_path):
    image, box = scan
    partial = image.copy()
    partial.paste(80, [round(edge) for edge in box + np.array([-8, -8, 8, 8])])
    frames = [Image.new("L", image.size), partial, image.copy(), partial]
    frames[0].save(tmp_path / "clip.tif", save_all=True, append_images=frames[1:])
    done = wardround.predict(detect_run.model, tmp_path / "clip.tif", tmp_path / "out")
    assert done.best_planes == {"clip.tif": 2}
    assert table(tmp_path / "out/inputs.csv")[0]["best_plane"] == "2"
    assert (tmp_path / "out/overlays/clip.tif.frame-2.overlay.png").is_file()


@pytest.mark.parametrize(
    ("scores", "searched"), [([0.7, 0.6], False), ([0.5, 0.5], True), ([1, 0.3], True)]
)
def test_only_a_doubtful_frame_is_tried_in_other_poses(scores, searched):
    detector = SimpleNamespace(searches_poses=True)
    upright = Detections(np.arange(2), np.array([[0, 0, 1, 1]] * 2), np.array(scores))
    read = Mock(side_effect=InterruptedError)
    with suppress(InterruptedError):
        PoseSearch(detector, np.array([0.25, 0.25]), 0.25).best(upright, torch.zeros(1), read)
    assert read.called == searched


@pytest.mark.parametrize(
    ("classes", "gain", "turned"), [(2, 0.12, False), (2, 0.2, True), (9, 0.12, True)]
)
def test_with_few_classes_another_pose_must_gain_more(classes, gain, turned):
    def found(score):
        boxes = np.array([[0.4, 0.4, 0.6, 0.6]] * classes)
        return Detections(np.arange(classes), boxes, np.full(classes, score))

    detector = Mock(
        options=Mock(image_size=64),
        head=Mock(side_multiple=32),
        glimpse=lambda views: np.full((len(views), classes), 0.9),
        detect=lambda views, _: ([found(0.4 + gain)], torch.zeros(1, 1)),
    )
    search = PoseSearch(detector, np.full(classes, 0.25), 0.25)
    best = search.best(found(0.4), torch.zeros(1), lambda: Image.new("L", (64, 64), 128))
    assert (best.pose.degrees != 0) == turned
