import json

import numpy as np
import pytest
from PIL import Image

from wardround import InputError
from wardround.core.progress import Progress
from wardround.core.task import Box
from wardround.imaging.label_names import agree_on_names
from wardround.tasks.detect.data import read_site
from wardround.tasks.detect.options import DetectOptions, DetectSite

ROW, BOX = "1 0.5 0.5 0.5 0.25\n", Box("palate", 0.25, 0.375, 0.75, 0.625)
NAMES = "names: [thalami, palate]\n"


def write(folder, files):
    """A number stands for the image of that seed, and a second one brightens it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            seed, brighter = content if isinstance(content, tuple) else (content, 0)
            noise = np.random.default_rng(seed).integers(0, 250, (32, 40), np.uint8)
            Image.fromarray(noise + brighter).save(folder / name)
        else:
            (folder / name).write_bytes(content.encode())
    return folder


def read(folder, files, classes=None, **keys):
    site = DetectSite(data=write(folder, files), **keys)
    return read_site(DetectOptions(classes=classes), site, Progress())


def coco(*file_names, bbox=(10, 12, 20, 8), width=40):
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": name, "width": width, "height": 32}
                for n, name in enumerate(file_names)
            ],
            "annotations": [{"id": 0, "image_id": "0", "category_id": 7, "bbox": bbox}],
            "categories": [{"id": 3, "name": "thalami"}, {"id": 7, "name": "palate"}],
        }
    )


YOLO = {"images/a.png": 0, "images/b.png": 1, "labels/a.txt": ROW, "labels/b.txt": ""}
YOLO["data.yaml"] = NAMES


@pytest.mark.parametrize(
    "files",
    [
        YOLO | {"labels/a.txt": "\ufeff1.0\t0,5 0,5 0,5 0,25 \r\n\r\n"},
        YOLO | {"labels/a.txt": "1 0.25 0.375 0.75 0.4 0.5 0.625\n" + ROW},
        YOLO | {"data.yaml": "train: images\nval: images\nnames:\n  1: palate\n  0: thalami\n"},
        YOLO
        | {
            "labels/a.txt": f"{ROW.strip()} 0.4 0.5 0.6 0.5",
            "data.yaml": f"{NAMES}kpt_shape: [2, 2]",
        },
        YOLO | {"meta.json": "{}\n{}", "environment.yml": "name: x"},
        YOLO | {".DS_Store": "x", "images/._a.png": "x", "images/Thumbs.db": "x"},
        {"a.png": 0, "b.PNG": 1, "a.txt": ROW, "b.txt": "", "classes.txt": "thalami\npalate\n"},
        {"images/a.png": 0, "images/b.png": 1, "annotations/all.json": coco("a.png", "b.png")},
        {"a.png": 0, "b.png": 1, "labels.json": coco(r"C:\scans\a.png", "old/b.png")},
    ],
)
def test_each_layout_gives_the_same_cases(tmp_path, files):
    clean, other = read(tmp_path / "clean", YOLO), read(tmp_path / "other", files)
    assert [case.boxes for case in other.cases] == [[BOX], []]
    assert other.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    "files",
    [
        {"images/test/a.png": 0, "images/val/b.png": 1, "labels/test/a.txt": ROW},
        {"test/images/a.png": 0, "Valid/images/b.png": 1, "test/labels/a.txt": ROW},
        {
            "test/a.png": 0,
            "val/b.png": 1,
            "test/x.json": coco("a.png"),
            "val/x.json": coco("b.png"),
        },
        {
            "a.png": 0,
            "b.png": 1,
            "instances_test2017.json": coco("a.png"),
            "val.json": coco("b.png"),
        },
        {"obj_test_data/a.png": 0, "val_set/b.png": 1, "obj_test_data/a.txt": ROW},
        YOLO | {"test.txt": "/d/JPEGImages/a.png", "valid.txt": "b.png"},
        YOLO | {"cases.csv": "image,split\na.png,Test\nb,validation\n"},
        YOLO
        | {
            "data.yaml": f"{NAMES}test: ../x/t.txt\nval: v.txt",
            "t.txt": "./images/a.png",
            "v.txt": "b.png",
        },
    ],
)
def test_a_given_split_is_kept(tmp_path, files):
    data = read(tmp_path, {"data.yaml": NAMES} | files)
    assert [case.split for case in data.cases] == ["test", "val"]


def test_an_external_site_is_all_test(tmp_path):
    files = YOLO | {"cases.csv": "image,split\na,train\nb,val\n"}
    assert len(read(tmp_path, files, role="external").of("test")) == 2


@pytest.mark.parametrize("source", ["table", "pattern", "likeness"])
def test_frames_of_one_patient_share_a_split(tmp_path, source):
    frames = [(patient, frame) for patient in range(20) for frame in range(3)]
    files = {f"p{p:02}_{f}.png": (p, f) if source == "likeness" else 3 * p + f for p, f in frames}
    if source == "table":
        files["cases.csv"] = "image,patient_id\n" + "".join(f"{n},{n[1:3]}\n" for n in files)
    keys = {"patient_pattern": r"p(\d+)_"} if source == "pattern" else {}
    data = read(tmp_path, files | {"p00_0.txt": ROW, "data.yaml": NAMES}, **keys)
    assert len({(case.scan.name[:3], case.split) for case in data.cases}) == 20
    assert len({case.split for case in data.cases}) > 1
    assert len({case.patient for case in data.cases}) == 20
    assert any("no patient id" in note for note in data.notes) == (source == "likeness")


def test_a_pattern_sees_one_patient_in_two_split_folders(tmp_path):
    files = {"images/train/p1_a.png": 0, "images/test/p1_b.png": 1, "labels/train/p1_a.txt": ROW}
    with pytest.raises(InputError, match="'p1' is in more than one split"):
        read(tmp_path, files | {"data.yaml": NAMES}, patient_pattern="^([^_]+)_")


def test_overlays_and_odd_file_names(tmp_path):
    files = {"images/a.png.overlay.png": 2, "images/M\udcfcller.png": 3}
    assert len(read(tmp_path, YOLO | files).cases) == 3


def test_roboflows_parent_category_is_no_class(tmp_path):
    labels = json.loads(coco("a.png"))
    for category in labels["categories"]:
        category["supercategory"] = "Palate"
    labels["categories"].append({"id": 0, "name": "Palate", "supercategory": "none"})
    data = read(tmp_path, {"a.png": 0, "labels.json": json.dumps(labels)})
    assert data.classes == ["thalami", "palate"]


def test_a_class_that_a_site_never_drew_is_not_taken_as_absent(tmp_path):
    assert read(tmp_path / "few", YOLO).labelled == ["thalami", "palate"]
    data = read(tmp_path := tmp_path / "many", YOLO | {f"images/{n}.png": n for n in range(2, 20)})
    assert (data.classes, data.labelled) == (["thalami", "palate"], ["palate"])
    assert {tuple(case.labelled) for case in data.cases} == {("palate",)}
    with pytest.raises(InputError, match="has no box of thalami, and only of palate"):
        read(tmp_path, {}, classes=["thalami"])


def test_a_file_without_a_partner_is_counted(tmp_path):
    notes = read(tmp_path / "1", YOLO | {"images/c.png": 2}).notes
    assert "no label file, and count as showing no structure (1): images/c.png" in notes[0]
    assert "labels/d.txt" in read(tmp_path / "2", YOLO | {"labels/d.txt": ROW}).notes[0]


@pytest.mark.parametrize("label", ["labels/c_1.txt", "images/c_1.txt"])
def test_a_misnamed_label_file_makes_no_negative(tmp_path, label):
    with pytest.raises(InputError, match=rf"without an image \({label}\).*images/c\.png"):
        read(tmp_path, YOLO | {"images/c.png": 2, label: ROW})


def test_a_split_without_label_files_is_left_out(tmp_path):
    files = {"train/images/a.png": 0, "train/labels/a.txt": ROW, "data.yaml": NAMES}
    data = read(tmp_path, files | {f"test/images/{n}.png": n for n in range(1, 21)})
    assert [case.name for case in data.cases] == ["train/images/a.png"]


def test_choosing_a_class_keeps_the_other_images_as_negatives(tmp_path):
    data = read(tmp_path, YOLO, classes=["Thalami"])
    assert (data.classes, [case.boxes for case in data.cases]) == (["thalami"], [[], []])


def test_classes_are_matched_by_name():
    sites = [["nasal bone", "palate"], ["Palate", "Nasal_Bone", "no"]]
    assert agree_on_names(None, sites) == ["nasal bone", "palate", "no"]
    with pytest.raises(InputError, match="'thalami', which no training site labels"):
        agree_on_names(["palate", "thalami"], sites)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels/a.txt": f"{ROW}1 20 16 20 8"}, r"a\.txt, line 2: expected fractions"),
        ({"labels/a.txt": "2 0.5 0.5 0.1 0.1"}, "line 1: there is no class 2"),
        ({"labels/a.txt": "1 0.5 0.5 0 0.1"}, "no area"),
        ({"labels/a.txt": "1 0.5 0.5 nan 0.1"}, "expected fractions"),
        ({"labels/a.txt": "1 0.5 0.5 0.1"}, "expected 4 values"),
        ({"labels/a.txt": "palate 0.5 0.5 0.1 0.1"}, "expected numbers"),
        ({"images/b.png": "no picture"}, r"b\.png cannot be decoded"),
        ({"images/c.dcm": "x"}, r"c\.dcm is cut short"),
        ({"images/a.jpg": 5}, "share the labels"),
        ({"data.yaml": "nc: 2"}, "needs a list of class names"),
        ({"data.yaml": "names: [a, A]"}, "twice"),
        ({"all.json": coco("a.png")}, "both YOLO labels and"),
        ({"cases.csv": "image,patient_id\na,1\n"}, r"no row for images/b\.png"),
        ({"cases.csv": "image,patient_id\na,1\nb,1\nc,1\n"}, "line 4: there is no image 'c'"),
        ({"cases.csv": "image,Patient No\na,1\nb,1\n"}, "name it patient_id"),
        ({"cases.csv": "image,split\na,train\nb,tset\n"}, "line 3: the split is 'tset'"),
        ({"cases.csv": "image,patient_id,split\na,1,train\nb,1,test\n"}, "more than one split"),
        ({"cases.csv": "image,subset\na,train\nb,test\n"}, "name it split"),
        ({"test.txt": "z.png"}, "line 1: 0 images match"),
        ({"train.txt": "a.png\nb.png", "test.txt": "b.png"}, "both train and test"),
        ({"cases.xlsx": "x"}, "not an XLSX workbook"),
        ({"cases.xls": "x"}, r"Save it as cases\.xlsx"),
        ({"images/c.wmv": "x"}, "Convert it"),
        ({"labels/a/1.txt": ROW, "labels/c/1.txt": ROW, "images/c.png": 2}, "there is no frame 1"),
    ],
)
def test_yolo_faults_are_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, YOLO | change)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (coco("a.png", bbox=(0.1, 0.1, 0.5, 0.5)), "annotation 1: bbox holds fractions"),
        (coco("a.png", bbox=(50, 1, 5, 5)), "outside the image"),
        (coco("a.png", bbox=(1, 1, 5)), "annotation 1: bbox: List should have at least 4"),
        (coco("a.png", width=80), "labelled at 80 x 32"),
        (coco("z.png"), "no such file"),
        (coco("a.png", "a.png"), "listed twice"),
        ("{}", "has no labels"),
    ],
)
def test_coco_faults_are_named(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {"a.png": 0, "labels.json": labels})


def test_a_slip_in_a_splits_path_puts_no_test_case_into_training(tmp_path):
    files = {"fit/a.png": 0, "fit/a.txt": ROW, "held/b.png": 1}
    with pytest.raises(InputError, match=r"'test: hold', where .* no split to held/b\.png"):
        read(tmp_path, files | {"data.yaml": f"{NAMES}train: fit\ntest: hold"})
    data = read(tmp_path, {"data.yaml": f"{NAMES}train: fit\nval: ../valid/images\ntest: held"})
    assert [case.split for case in data.cases] == ["train", "test"]
    assert any("'val: ../valid/images'" in note for note in data.notes)


def test_accents_match_however_they_are_stored(tmp_path):
    whole, parted = "r\N{LATIN SMALL LETTER E WITH ACUTE}", "re\N{COMBINING ACUTE ACCENT}"
    assert agree_on_names(None, [[whole], [parted]]) == [whole]
    data = read(tmp_path, YOLO | {"cases.csv": f"image,patient_id\na,{whole}\nb,{parted}"})
    assert {case.patient for case in data.cases} == {whole}
