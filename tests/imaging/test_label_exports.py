"""Labelling tools' exports, as they are downloaded. Images are 40 x 32 pixels."""

import io
import json
import zipfile
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from scan_files import noise, write_dicom, write_video

from wardround import InputError
from wardround.core.errors import Remarks
from wardround.core.progress import Silent
from wardround.imaging import archives
from wardround.imaging.prediction_inputs import find_inputs
from wardround.tasks.detect import data as detect
from wardround.tasks.detect.options import DetectOptions, DetectSite
from wardround.tasks.measure import data as measure
from wardround.tasks.measure.options import MeasureOptions, MeasureSite

ROW = "0 0.5 0.5 0.5 0.25\n"
BOX, TURNED = [10, 12, 30, 20], [16, 6, 24, 26]
YOLO = {"images/a.png": 0, "labels/a.txt": ROW, "data.yaml": "names: [fémur]"}


def content_of(content):
    """A number stands for the image of that seed."""
    if isinstance(content, int):
        Image.fromarray(noise(content)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()
    if isinstance(content, dict | list):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content_of(content))
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content_of(content))
    return folder


def read(folder, files, version=2, **keys):
    site = DetectSite(data=write(folder, files), **keys)
    return detect.read_site(DetectOptions(reader_version=version), site, Silent())


def mask_in(folder, files):
    site = MeasureSite(data=write(folder, {"a.png": 0} | files))
    (case,) = measure.read_site(MeasureOptions(reader_version=2), site, Silent()).cases
    return case.masks()["fémur"]


def boxes(case):
    assert {box.label for box in case.boxes} <= {"fémur"}
    return [np.multiply(box[1:], (40, 32, 40, 32)).round(2).tolist() for box in case.boxes]


def voc(more="", name="a.png", right=30):
    return (
        f"<annotation><filename>{name}</filename><size><width>40</width><height>32</height></size>"
        f"<object><name>fémur</name><bndbox><xmin>10</xmin><ymin>12</ymin><xmax>{right}</xmax>"
        f"<ymax>20</ymax></bndbox>{more}</object></annotation>"
    )


def cvat(body, meta=""):
    return {
        "annotations.xml": '<?xml version="1.0" encoding="utf-8"?>\n<annotations>'
        f"<version>1.1</version><meta><task>{meta}</task></meta>{body}</annotations>"
    }


def cvat_image(shapes, name="a.png"):
    return cvat(f'<image id="0" name="{name}" width="40" height="32">{shapes}</image>')


def cvat_box(more=""):
    return f'<box label="fémur" xtl="10.00" ytl="12.00" xbr="30.00" ybr="20.00" {more}/>'


def coco(name="a.png", size=(40, 32), **annotation):
    return {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 12, 20, 8]} | annotation],
        "categories": [{"id": 1, "name": "fémur"}],
    }


SIZE = {"original_width": 40, "original_height": 32}
RECTANGLE = {"x": 25, "y": 37.5, "width": 50, "height": 25, "rectanglelabels": ["fémur"]}


def task(*values, image="/data/upload/1/0a1b2c3d-a.png", **keys):
    results = [SIZE | {"id": "one", "value": value} for value in values]
    return {"data": {"image": image}, "annotations": [{"result": results} | keys]}


ROTATION = (
    "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
)
A = {"images/a.png": 0}
RUNS = {"size": [32, 40], "counts": [332, *[8, 24] * 19, 8, 332]}


@pytest.mark.parametrize(
    ("files", "box"),
    [
        ({"JPEGImages/a.png": 0, "Annotations/a.xml": voc()}, BOX),
        ({"a.png": 0, "a.xml": voc(name="renamed since.jpg").encode("cp1252")}, BOX),
        ({"a.png": 0, "a.xml": voc(ROTATION)}, TURNED),
        (A | cvat_image(cvat_box() + '<tag label="good"/>'), BOX),
        (A | cvat_image(cvat_box('rotation="90.00"')), TURNED),
        (A | cvat_image('<polygon label="fémur" points="10,12;30,14;20,20"/>'), BOX),
        (
            A | cvat_image('<ellipse label="fémur" cx="20" cy="16" rx="10" ry="4" rotation="90"/>'),
            TURNED,
        ),
        ({"images/frame_000007.PNG": 0} | cvat_image(cvat_box(), "frame_000007"), BOX),
        (A | {"annotations/instances.json": coco(attributes={"rotation": 90.0})}, TURNED),
        (A | {"coco.json": coco(bbox=[], segmentation=[[10, 12, 30, 14, 20, 20]])}, BOX),
        (A | {"result.json": coco("images\\1\\0a1b2c3d-a.png")}, BOX),
        (A | {"project-1.json": [task(RECTANGLE)]}, BOX),
        (A | {"p.json": [task(RECTANGLE | {"x": 60, "y": 18.75, "rotation": 90})]}, TURNED),
        (A | {"p.json": [task(RECTANGLE, image="/data/local-files/?d=us%2Fimages%2Fa.png")]}, BOX),
        (
            A
            | {
                "p.json": [
                    task(RECTANGLE | {"rectanglelabels": []}, {"x": 25, "labels": ["fémur"]})
                ]
            },
            BOX,
        ),
        (A | {"p.json": [{"image": "s3://us/a.png", "label": [SIZE | RECTANGLE]}]}, BOX),
        (YOLO | {"labels/a.txt": "0 0.6 0.1875 0.6 0.8125 0.4 0.8125 0.4 0.1875"}, TURNED),
        (YOLO | {"labels/a.txt": ROW.encode("utf-16")}, BOX),
        (YOLO | {"labels/a.txt": "0 0.5 0.5 0.5 0.25 17"}, BOX),
        (A | {"obj_train_data/a.txt": ROW, "obj.names": "fémur"}, BOX),
        (A | {"labels.zip": zipped({"labels/train/a.txt": ROW, "classes.txt": "fémur"})}, BOX),
        (A | {"e/labels/train/a.txt": ROW, "e/data.yaml": "names: [fémur]"}, BOX),
        (A | {"a.json": coco(image_id=1.0, category_id=1.0)}, BOX),
        ({"train/a.png": 0, "train/a.txt": ROW, "train/_darknet.labels": "fémur"}, BOX),
        (A | {"a.json": coco(segmentation=RUNS, attributes={"rotation": 90})}, BOX),
        ({"images/fé 1.png": 0, "labels/f%C3%A9%201.txt": ROW, "classes.txt": "fémur"}, BOX),
        ({"us/a (1).png": 0, "labels/0a1b2c3d-a_1.txt": ROW, "classes.txt": "fémur"}, BOX),
        ({"images/a.png": 0, "labels/0a1b2c3d__us%5Ca.txt": ROW, "classes.txt": "fémur"}, BOX),
        ({f"export/{name}": content for name, content in YOLO.items()}, BOX),
        ({"export/images/default/a.png": 0, "export/annotations/a.json": coco()}, BOX),
        ({"export.zip": zipped(YOLO)}, BOX),
        ({"export.zip": zipped({f"x\\{n}".replace("/", "\\"): c for n, c in YOLO.items()})}, BOX),
        (A | {"labels.zip": zipped(cvat_image(cvat_box()))}, BOX),
        (YOLO | {"old.zip": b"no archive", "a.xml": voc(right=35)}, BOX),
    ],
)
def test_an_export_gives_its_box_and_its_folder_stays_as_it_is(tmp_path, files, box):
    (case,) = read(tmp_path, files).cases
    assert boxes(case) == [box]
    assert case.picture().size == (40, 32)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == len(files)


def test_a_run_of_the_first_reader_keeps_its_unrotated_box(tmp_path):
    (case,) = read(tmp_path, A | {"a.json": coco(attributes={"rotation": 90})}, version=1).cases
    assert boxes(case) == [BOX]


def test_cvats_mask_runs_along_the_rows_of_its_bounds(tmp_path):
    shape = '<mask label="fémur" rle="1, 3, 2" left="5" top="7" width="3" height="2"/>'
    assert np.argwhere(mask_in(tmp_path, cvat_image(shape))).tolist() == [[7, 6], [7, 7], [8, 5]]


def test_label_studios_brush_and_polygon(tmp_path):
    def run(length, value):
        return f"111{length - 1:016b}{value:08b}"

    # The second and third rows, and then one pixel whose four values are written out.
    bits = f"{4 * 40 * 32:032b}00111" + "0010" + "0011" + "0111" + "1111"
    bits += run(160, 0) + run(320, 255) + "000011" + "0" * 24 + "1" * 8 + run(4636, 0)
    packed = list(int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8)))
    brushed = mask_in(tmp_path, {"p.json": [task({"rle": packed, "brushlabels": ["fémur"]})]})
    assert np.flatnonzero(brushed).tolist() == list(range(40, 121))
    polygon = {"points": [[0, 0], [50, 0], [50, 25], [0, 25]], "polygonlabels": ["fémur"]}
    drawn = mask_in(tmp_path, {"p.json": [task(polygon)]})
    assert drawn[:8, :20].all() and drawn.sum() == 160


def test_a_skipped_task_is_no_negative_and_an_empty_one_is(tmp_path):
    tasks = [task(RECTANGLE), task(image="b.png"), task(image="c.png", was_cancelled=True)]
    tasks[0]["annotations"].insert(0, {"result": [], "updated_at": ""})
    data = read(tmp_path, {"a.png": 0, "b.png": 1, "c.png": 2, "p.json": tasks})
    assert {case.name: boxes(case) for case in data.cases} == {"a.png": [BOX], "b.png": []}
    assert "which are left out (1): c.png" in " ".join(data.notes)


def test_cvats_tracks_label_the_frames_of_their_clip(tmp_path):
    write_video(tmp_path / "loop.mp4", [noise(seed) for seed in range(4)])
    shapes = cvat_box('frame="1" outside="0"') + cvat_box('frame="2" outside="1"')
    meta = "<original_size><width>40</width><height>32</height></original_size>"
    files = cvat(
        f'<track id="0" label="fémur">{shapes}</track>', f"{meta}<source>loop.mp4</source>"
    )
    assert {case.frame: boxes(case) for case in read(tmp_path, files).cases} == {1: [BOX], 2: []}


def test_lists_and_the_table_are_found_one_folder_down(tmp_path):
    files = YOLO | {"images/b.png": 1, "labels/b.txt": "", "lists/held.txt": "b.png"}
    files |= {"data.yaml": "names: [fémur]\ntest: lists/held.txt", "train.txt": "data/a.png"}
    files["cases.csv"] = "image,patient_id\na.png,7\nb.png,8"
    cases = read(tmp_path, {f"export/{name}": content for name, content in files.items()}).cases
    assert [(case.patient, case.split) for case in cases] == [("7", "train"), ("8", "test")]


def test_vocs_image_sets_are_kept(tmp_path):
    files = {"JPEGImages/a.png": 0, "Annotations/a.xml": voc(), "ImageSets/Main/test.txt": "a\n"}
    assert [case.split for case in read(tmp_path, files).cases] == ["test"]


def test_everything_in_train_is_split_unless_the_table_says_so(tmp_path):
    names = [f"obj_train_data/frame_{number:06d}" for number in range(12)]
    files = {f"{name}.png": seed for seed, name in enumerate(names)} | {"obj.names": "fémur"}
    files |= {f"{name}.txt": ROW for name in names}
    assert {case.split for case in read(tmp_path, files).cases} == {"train", "val", "test"}
    assert {case.split for case in read(tmp_path, {}, version=1).cases} == {"train"}
    table = "\n".join(["image,split", *(f"{name},train" for name in names)])
    assert {case.split for case in read(tmp_path, {"cases.csv": table}).cases} == {"train"}


def test_an_archives_name_and_a_label_folder_give_the_split(tmp_path):
    files = {"train.zip": zipped({"a.png": 0, "a.txt": ROW}), "classes.txt": "fémur"}
    files["test.zip"] = zipped({"b.png": 1, "b.txt": ROW})
    assert [case.split for case in read(tmp_path / "zips", files).cases] == ["train", "test"]
    files = A | {"labels/val/a.txt": ROW, "classes.txt": "fémur"}
    assert [case.split for case in read(tmp_path / "labels", files).cases] == ["val"]


def test_roboflows_augmented_copies_stay_in_one_split(tmp_path):
    names = [f"train/{number // 2}_png.rf.{number:032x}" for number in range(4)]
    files = {f"{name}.png": seed for seed, name in enumerate(names)} | {"classes.txt": "fémur"}
    cases = read(tmp_path, files | {f"{name}.txt": ROW for name in names}).cases
    assert cases[0].patient == cases[1].patient != cases[2].patient == cases[3].patient


def test_an_uploads_prefix_hides_neither_the_patient_nor_the_row(tmp_path):
    names = ["0a1b2c3d-P1_x", "9f8e7d6c-P1_y"]
    files = {f"images/{name}.png": seed for seed, name in enumerate(names)}
    files |= {f"labels/{name}.txt": ROW for name in names} | {"classes.txt": "fémur"}
    cases = read(tmp_path, files, patient_pattern="([^/_]+)_[^/]*$").cases
    assert [case.patient for case in cases] == ["p1", "p1"]
    cases = read(tmp_path, {"cases.csv": "image,patient_id\nP1_x.png,7\nP1_y.png,8"}).cases
    assert [case.patient for case in cases] == ["7", "8"]


def test_labels_of_pixels_that_are_not_square_may_have_either_size(tmp_path):
    write_dicom(tmp_path / "a.dcm", noise(0, (32, 20)), PixelAspectRatio=[1, 2])
    table = {"cases.csv": "image,pixel_width_mm,pixel_height_mm\na.dcm,0.4,0.2"}
    for document in (coco("a.dcm"), coco("a.dcm", (20, 32), bbox=[5, 12, 10, 8])):
        (case,) = read(tmp_path, table | {"coco.json": document}).cases
        assert (boxes(case), case.scan.shape.spacing) == ([BOX], (0.2, 0.2))


def test_a_mask_of_the_stored_size_is_stretched_with_its_clip(tmp_path):
    write_video(tmp_path / "images/a.mp4", [noise(0, (32, 20))] * 2, aspect=Fraction(2))
    stored = np.zeros((32, 20), bool)
    stored[12:20, 5:15] = True
    Image.fromarray(stored).save(file := io.BytesIO(), "PNG")
    write(tmp_path, {"masks/a/0.png": file.getvalue(), "classes.txt": "x"})
    data = measure.read_site(MeasureOptions(reader_version=2), MeasureSite(data=tmp_path), Silent())
    np.testing.assert_array_equal(data.cases[0].masks()["x"], stored.repeat(2, 1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (A | {"labels/b.txt": ROW, "classes.txt": "x"}, "match an image's name, only labels/b"),
        (YOLO | {"images/0a1b2c3d-b.png": 1, "labels/9f8e7d6c-b.txt": ROW}, "without an image"),
        ({"a.png": 0, "a.xml": voc(), "b.xml": voc(name="b.png")}, "no image 'b.png'"),
        (YOLO | {"images/b.png": 1, "images/b.xml": voc(name="b.png")}, r"only in .*images/b\.xml"),
        (YOLO | {"b.png": 1, "c.txt": "0.0e+00" + " 5.0e-01" * 4}, "files without an image"),
        (YOLO | {"e/b.png": 1, "e/b.txt": ROW, "e/data.yaml": "names: [x]"}, "classes differently"),
        ({f"{e}/{name}": YOLO[name] for name in YOLO for e in "ef"}, "several exports"),
        (YOLO | {"labels/a.txt": "0 0.5 0.5 0.5 0.25 0.93"}, "found 5"),
        (A | {"p.json": [task({"vertices": [], "vectorlabels": ["x"]})]}, "vectorlabels are not"),
        ({"a.png": 0, "a.xml": voc(right="NaN")}, "shape 1: bndbox/xmax is 'NaN'"),
        ({"a.png": 0, "a.xml": voc()[:-20]}, "not valid XML"),
        (A | cvat_image('<cuboid label="x"/>'), "image 'a.png': shape 1: a cuboid is not read"),
        (A | {"p.json": [task(RECTANGLE, image="z.png")]}, "task 1: there is no image 'z.png'"),
        (A | {"p.json": [task({"rle": [0, 0], "brushlabels": ["x"]})]}, "mask is cut short"),
        ({"export.zip": zipped(YOLO)[:200]}, r"export\.zip cannot be unpacked"),
        ({"export.tar.gz": b""}, r"export\.tar\.gz, unpack it"),
    ],
)
def test_a_fault_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


def test_a_site_may_be_the_zip_itself_up_to_a_limit(tmp_path, monkeypatch):
    write(tmp_path, {"a.zip": zipped(YOLO | {"../../out.txt": ""}), "b.zip": zipped(YOLO)})
    (case,) = read(tmp_path / "a.zip", {}).cases
    assert (case.scan.folder / "out.txt").exists()
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match=r"b\.zip is past the limit"):
        read(tmp_path / "b.zip", {})


def test_predict_does_not_call_an_archive_undecodable(tmp_path):
    with pytest.raises(InputError, match="is an archive"):
        find_inputs(write(tmp_path, {"a.zip": zipped(A)}) / "a.zip", Remarks())
