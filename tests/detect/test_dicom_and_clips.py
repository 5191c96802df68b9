import json

import highdicom as hd
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scan_files import REAL, noise, region, write_dicom, write_video

import wardround
from wardround.core.progress import Progress
from wardround.core.task import Box
from wardround.imaging.frames import open_recording
from wardround.imaging.predicting import Frame
from wardround.tasks.detect.boxes import Detections, iou
from wardround.tasks.detect.data import read_site
from wardround.tasks.detect.model import fitted
from wardround.tasks.detect.options import DetectOptions, DetectSite
from wardround.tasks.detect.prediction import detections

ROW, BOX = "0 0.5 0.5 0.5 0.25\n", Box("palate", 0.25, 0.375, 0.75, 0.625)


def read(folder, texts, **keys):
    for name, text in ({"data.yaml": "names: [palate]"} | texts).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return read_site(DetectOptions(), DetectSite(data=folder, **keys), Progress())


def coco(*frames):
    images = [{"id": n, "file_name": "loop.dcm", "frame": frame} for n, frame in enumerate(frames)]
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [10, 12, 20, 8]}]
    classes = [{"id": 1, "name": "palate"}]
    return json.dumps({"images": images, "annotations": boxes, "categories": classes})


@pytest.fixture
def loop(tmp_path):
    return write_dicom(tmp_path / "images/loop.dcm", noise(0, (12, 32, 40)), PatientID="P 1")


@pytest.mark.parametrize(
    "labels",
    [
        {"labels/loop/2.txt": ROW, "labels/loop/10.txt": ""},
        {"images/loop/frame_000002.txt": ROW, "images/loop/frame_000010.txt": ""},
        {"labels.json": coco(2, 10)},
    ],
)
def test_a_clips_labelled_frames_are_cases_of_one_patient(tmp_path, loop, labels):
    data = read(tmp_path, labels)
    assert [(c.frame, c.patient, c.boxes) for c in data.cases] == [
        (2, "p 1", [BOX]),
        (10, "p 1", []),
    ]
    assert "loop.dcm (2 of 12 labelled)" in data.notes[0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"labels/loop.txt": ROW}, "name it labels/loop/FRAME.txt"),
        ({"labels/loop/12.txt": ROW}, "no frame 12; the frames are 0 to 11"),
        ({"labels/loop/1.txt": ROW, "labels/loop/01.txt": ROW}, "labels frame 1 too"),
        ({"labels.json": coco(None)}, 'give each entry a "frame"'),
        ({"train.json": coco(1), "test.json": coco(2)}, "frames in test and in train"),
    ],
)
def test_faults_in_a_clips_labels(tmp_path, loop, labels, message):
    with pytest.raises(wardround.InputError, match=message):
        read(tmp_path, labels)


def test_a_video_is_one_patient(tmp_path):
    write_video(tmp_path / "a.mp4", [noise(seed) for seed in range(4)])
    data = read(tmp_path, {f"a/{frame}.txt": ROW for frame in range(4)})
    assert [case.patient for case in data.cases] == ["a"] * 4


@pytest.mark.parametrize("tags", [{"PatientID": "007"}, {"StudyInstanceUID": "1.2.3"}])
def test_the_header_shows_one_patient_in_two_splits(tmp_path, tags):
    write_dicom(tmp_path / "train/1.2.840.1", noise(0), **tags)
    write_dicom(tmp_path / "test/IM1", noise(1), **tags)
    with pytest.raises(wardround.InputError, match=r"1\.2\.840\.1 in train, test/IM1 in test"):
        read(tmp_path, {"train/1.2.840.1.txt": ROW})
    data = read(tmp_path, {"cases.csv": "image,patient_id\n1.2.840.1,a\nIM1,b"})
    assert [(case.patient, case.boxes) for case in data.cases] == [("a", [BOX]), ("b", [])]


def test_a_box_outside_the_region_is_an_error(tmp_path):
    write_dicom(tmp_path / "a.dcm", noise(0), SequenceOfUltrasoundRegions=[region(0, 0, 9, 9)])
    with pytest.raises(
        wardround.InputError, match=r"line 1: .* outside the file's ultrasound region"
    ):
        read(tmp_path, {"a.txt": ROW})


@given(
    sides=st.tuples(st.integers(40, 300), st.integers(40, 300)),
    form=st.sampled_from([*range(1, 9), "region", "region"]),
    corners=st.tuples(*[st.floats(0.3, 0.4)] * 2, *[st.floats(0.6, 0.8)] * 2),
)
def test_a_box_survives_the_round_trip(tmp_path_factory, sides, form, corners):
    """From the label, to the bright pixels that the model is given, and back to the display."""
    folder, (width, height) = tmp_path_factory.mktemp("trip"), sides
    x0, y0, x1, y1 = true = (np.array(corners) * (sides * 2)).astype(int)
    shown = np.zeros((height, width), np.uint8)
    shown[y0:y1, x0:x1] = 255
    if form == "region":
        area = region(width // 4, height // 8, width - 3, height - 5)
        path = write_dicom(folder / "a.dcm", shown, SequenceOfUltrasoundRegions=[area])
    else:
        # What a camera stores under each EXIF orientation.
        turned = [shown, shown[:, ::-1], shown[::-1, ::-1], shown[::-1]]
        turned += [shown.T, shown.T[::-1], shown.T[::-1, ::-1], shown.T[:, ::-1]]
        path, exif = folder / "a.jpg", Image.Exif()
        exif[0x0112] = form
        Image.fromarray(turned[form - 1]).save(path, exif=exif, quality=100)
    row = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / (sides * 2)
    (case,) = read(folder, {"a.txt": f"0 {' '.join(map(str, row))}"}).cases

    opened = open_recording(path)
    frame = Frame("a", opened, 0, next(opened.frames()))
    view = frame.seen.resize(fitted(*frame.seen.size, 320, 16), Image.Resampling.BILINEAR)
    ys, xs = np.nonzero(np.asarray(view) > 127)
    edges = np.array([case.boxes[0][1:]], np.float32)
    bright = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
    np.testing.assert_allclose(edges[0] * (view.size * 2), bright, atol=1)
    (result,) = detections(frame, Detections(np.array([0]), edges, np.ones(1)), ["palate"])
    np.testing.assert_allclose(result["box"], true, atol=0.01)


@pytest.fixture(scope="module")
def predicted(detect_run, phantom_study, tmp_path_factory):
    """A scan, the same inside a screen of text, and in the third frame of a cine and a video."""
    folder = tmp_path_factory.mktemp("dicom")
    scan = np.asarray(Image.open(phantom_study.parent / "unseen/images/phantom-001.png"))
    height, width = scan.shape
    screen = noise(0, (height + 70, width + 50))
    screen[60:-10, 30:-20] = scan
    tags = {"SequenceOfUltrasoundRegions": [region(30, 60, width + 29, height + 59)]}
    named = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "PatientID": "007"}
    write_dicom(folder / "in/still", screen, **tags, **named)
    write_dicom(folder / "in/cine.dcm", np.stack([0 * screen, 0 * screen, screen]), **tags)
    write_dicom(folder / "in/stripped.dcm", scan, StudyInstanceUID=None)
    write_dicom(folder / "in/blank.dcm", 0 * scan)
    write_video(folder / "in/video.mp4", [0 * scan, 0 * scan, scan, 0 * scan])
    cut = write_dicom(folder / "in/cut.dcm", np.stack([scan] * 3))
    cut.write_bytes(cut.read_bytes()[:-100])
    Image.fromarray(scan).save(folder / "in/plain.png")
    return wardround.predict(detect_run.model, folder / "in", folder / "out", precision="fp32")


def results_of(predicted, name):
    return [result for result in predicted.results if result["file"] == name]


def test_only_the_region_is_used_and_sizes_are_in_millimetres(predicted):
    plain, still = results_of(predicted, "plain.png"), results_of(predicted, "still")
    assert plain
    for before, after in zip(plain, still, strict=True):
        x0, y0, x1, y1 = before["box"]
        assert after["box"] == pytest.approx([x0 + 30, y0 + 60, x1 + 30, y1 + 60], abs=0.02)
        sizes = (after["box_width_mm"], after["box_height_mm"])
        assert sizes == pytest.approx(((x1 - x0) * 0.2, (y1 - y0) * 0.3), abs=0.02)
        assert "box_width_mm" not in before


def test_an_overlay_shows_no_text_from_outside_the_region(predicted):
    plain, still = (
        np.asarray(Image.open(predicted.file.parent / f"overlays/{name}.overlay.png"))
        for name in ("plain.png", "still")
    )
    assert not still[:58, :200].any()
    np.testing.assert_array_equal(still[60:-10, 30:40], plain[:, :10])


@pytest.mark.parametrize("name", ["cine.dcm", "video.mp4"])
def test_a_clips_results_keep_their_frame_and_the_best_is_named(predicted, name):
    out = predicted.file.parent
    best = [
        row for row in json.loads((out / "best_frames.json").read_text()) if row["file"] == name
    ]
    assert [(row["label"], row["frame"]) for row in best] == [
        ("corpus_callosum", 2),
        ("cerebellum", 2),
    ]
    assert {result["frame"] for result in results_of(predicted, name)} == {2}
    assert [p.name for p in out.glob(f"overlays/{name}*")] == [f"{name}.frame-2.overlay.png"]


def test_a_clip_that_fails_halfway_gives_no_results_and_costs_no_other_file(predicted):
    (problem,) = predicted.problems
    assert "cut.dcm is cut short" in problem
    assert (predicted.inputs, results_of(predicted, "cut.dcm")) == (6, [])


@pytest.mark.parametrize(("name", "frames"), [("still", None), ("cine.dcm", 3)])
def test_the_structured_report_holds_the_boxes(predicted, name, frames):
    out = predicted.file.parent
    report = hd.sr.srread(out / f"reports/{name}.sr.dcm")
    source = open_recording(out.parent / "in" / name).header
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert (report.StudyInstanceUID, report.PatientName) == (
        source.StudyInstanceUID,
        source.get("PatientName", ""),
    )
    groups = report.content.get_planar_roi_measurement_groups()
    for group, result in zip(groups, results_of(predicted, name), strict=True):
        assert group.finding_type.meaning == result["label"]
        assert group.roi.value[[0, 2]].ravel() == pytest.approx(result["box"], abs=1e-3)
        (image,) = group.roi.ContentSequence[0].ReferencedSOPSequence
        assert image.ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert image.get("ReferencedFrameNumber") == frames
        assert {m.name.meaning: m.value for m in group.get_measurements()} == {
            "Model score": result["score"],
            "Width of the box (not biometry)": result["box_width_mm"],
            "Height of the box (not biometry)": result["box_height_mm"],
        }


def test_dicom_without_the_tags_for_a_report_gets_its_other_results(predicted):
    reports = {path.name for path in predicted.file.parent.glob("reports/*")}
    assert reports == {"still.sr.dcm", "cine.dcm.sr.dcm", "blank.dcm.sr.dcm"}
    boxes = (
        torch.tensor(results_of(predicted, n)[0]["box"]) for n in ("stripped.dcm", "plain.png")
    )
    assert iou(*boxes) > 0.999


def test_a_real_file_with_dates_in_the_old_form_gets_its_report(detect_run, tmp_path):
    wardround.predict(detect_run.model, REAL / "ExplVR_BigEnd.dcm", tmp_path)
    report = hd.sr.srread(tmp_path / "reports/ExplVR_BigEnd.dcm.sr.dcm")
    assert (report.StudyDate, report.StudyTime) == ("19970424", "140438")


def test_a_real_cine(detect_run, tmp_path, caplog):
    done = wardround.predict(
        detect_run.model, REAL / "examples_ybr_color.dcm", tmp_path, min_score=0
    )
    assert {result["frame"] for result in done.results} == set(range(30))
    assert hd.sr.srread(tmp_path / "reports/examples_ybr_color.dcm.sr.dcm").PatientID == "204"
    assert "does not fit their pixels" in caplog.text
