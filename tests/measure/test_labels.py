import base64
import io
import json

import highdicom as hd
import numpy as np
import pydicom
import pytest
from faster_coco_eval.core import mask as run_lengths
from PIL import Image, ImageDraw
from pydicom.sr.codedict import codes
from scan_files import item, noise, region, write_dicom
from scipy.ndimage import center_of_mass, gaussian_filter
from skimage.measure import points_in_poly

from wardround import InputError
from wardround.core.errors import Remarks
from wardround.core.progress import Progress
from wardround.imaging.labels.drawings import rasterise
from wardround.imaging.labels.pen_lines import filled_to_middle
from wardround.imaging.prediction_inputs import find_inputs
from wardround.tasks.detect import data as detect
from wardround.tasks.detect.options import DetectOptions, DetectSite
from wardround.tasks.measure.data import pool, read_site
from wardround.tasks.measure.options import MeasureOptions, MeasureSite

WIDTH, HEIGHT = SIZE = 120, 90
Y, X = np.mgrid[:HEIGHT, :WIDTH] + 0.5
CORNERS = np.array([(10.2, 12.3), (61.7, 8.1), (70.4, 50.9), (40.1, 31.3), (18.6, 60.2)])


def within(corners):
    return points_in_poly(np.c_[X.ravel(), Y.ravel()], corners).reshape(X.shape)


def disc(x, y, radius):
    return np.hypot(X - x, Y - y) < radius


HEAD, EYE, NONE = within(CORNERS), disc(95, 60, 14), X < 0
NUMBERS = (HEAD + 2 * EYE).astype(np.uint8)


def coloured(*colours, numbers=NUMBERS):
    return np.array(colours, np.uint8)[numbers]


def paletted(numbers, *colours):
    image = Image.fromarray(numbers.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def white(mask):
    return mask * np.uint8(255)


def write(folder, files):
    """A number stands for the scan of that seed, and None for no file."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = noise(content, X.shape)
        if isinstance(content, np.ndarray):
            content = Image.fromarray(content)
        if isinstance(content, Image.Image):
            content.save(path)
        elif content is not None:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def read(folder, files, classes=None, **keys):
    site = MeasureSite(data=write(folder, files), **keys)
    return read_site(MeasureOptions(classes=classes), site, Progress())


def assert_masks(case, **expected):
    masks = case.masks()
    assert masks.keys() == expected.keys()
    assert all(np.array_equal(masks[name], expected[name]) for name in masks)


def coco(segmentation, **more):
    return {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],
        "categories": [{"id": 0, "name": "background"}, {"id": 5, "name": "head"}],
        "annotations": [{"image_id": 1, "category_id": 5, "segmentation": segmentation} | more],
    }


def labelme(*shapes, **more):
    keys = "label", "shape_type", "points", "mask"
    shapes = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"shapes": shapes, "imagePath": "..\\old name.png"} | more


def as_base64(mask):
    Image.fromarray(mask.astype(np.uint8)).save(content := io.BytesIO(), "PNG")
    return base64.b64encode(content.getvalue()).decode()


SCANS = {"images/a.png": 0, "images/b.png": 1, "classes.txt": "head\n"}
SITE = SCANS | {"masks/a.png": white(HEAD), "masks/b.png": white(NONE)}
TWO = SITE | {"classes.txt": "head\neye", "masks/a.png": NUMBERS}
BLACK, RED, GREEN = (0, 0, 0), (255, 0, 0), (0, 128, 0)
COUNTS = run_lengths.encode(np.asfortranarray(HEAD, np.uint8))["counts"].decode()
RUNS = np.diff(np.flatnonzero(np.r_[1, np.diff(HEAD.T.ravel()), 1])).tolist()
POLYGON_ROW = "0 " + " ".join(f"{value:.6f}" for value in (CORNERS / SIZE).ravel())
POLYGON = ("head", "polygon", CORNERS.tolist())
NO_SHAPES = SCANS | {"images/b.json": labelme(), "classes.txt": None}


def named(pattern):
    return {pattern.format("a"): white(HEAD), pattern.format("b"): white(NONE)}


@pytest.mark.parametrize(
    "files",
    [
        *(
            SITE | {"masks/a.png": mask}
            for mask in (
                HEAD,
                HEAD.astype(np.uint8),
                HEAD.astype(np.uint16) * 65535,
                coloured(BLACK, RED, numbers=HEAD * 1),
                coloured((0, 0, 0, 255), (255, 255, 255, 255), numbers=HEAD * 1),
                coloured((255, 255, 255, 0), (255, 0, 0, 100), numbers=HEAD * 1),
                coloured((0, 0, 0, 0), (0, 0, 0, 255), numbers=HEAD * 1),
                paletted(HEAD, BLACK, RED),
                paletted(HEAD, (68, 1, 84), RED),
                paletted(HEAD, BLACK, BLACK),
                paletted(~HEAD, RED, BLACK),
            )
        ),
        SITE | {"classes.txt": "\ufeff_background_\r\nhead \r\n\r\n"},
        SITE | {"classes.txt": "1 head"},
        SCANS | {"masks/a.tif": HEAD.astype(np.float32), "masks/b.bmp": NONE},
        *(
            SCANS | named(pattern)
            for pattern in (
                "masks/{}_mask.png",
                "Masks/{}.png.PNG",
                "masks/images/{}.png.png",
                "images/{}_Annotation.png",
                "labels/{}.png",
                "masks/Head/{}.png",
                "head_masks/{}.png",
            )
        ),
        SCANS
        | named("images/{}_mask.png")
        | {"images/a_mask.png": HEAD & (X < 30), "images/a_mask_1.png": HEAD & (X > 20)},
        SCANS | {"labels/a.txt": POLYGON_ROW + "\n0 0.9 0.9 0.9 0.9 0.91 0.9", "labels/b.txt": ""},
        SCANS | {"all.json": coco([CORNERS.ravel().tolist()], bbox=[1, 1, 9, 9])},
        SCANS | {"all.json": coco(CORNERS[::-1].ravel().tolist())},
        SCANS | {"all.json": coco({"size": [HEIGHT, WIDTH], "counts": COUNTS})},
        SCANS | {"all.json": coco({"size": [HEIGHT, WIDTH], "counts": RUNS})},
        NO_SHAPES | {"images/a.json": labelme(POLYGON, ("BPD", "line", [[1, 1], [5, 5]]))},
        NO_SHAPES
        | {
            "json/a.json": labelme(
                ("head", "mask", [[5, 3], [79, 69]], as_base64(HEAD[3:70, 5:80]))
            )
        },
    ],
)
def test_each_format_gives_the_same_cases(tmp_path, files):
    data = read(tmp_path / "other", files)
    assert_masks(data.cases[0], head=HEAD)
    assert_masks(data.cases[1])
    assert data.fingerprint == read(tmp_path / "clean", SITE).fingerprint
    assert data.fault() is None


@pytest.mark.parametrize(
    ("classes", "mask"),
    [
        ("head\neye", NUMBERS),
        ("Background\nhead\neye", NUMBERS.astype(np.uint16)),
        ("head\neye", paletted(NUMBERS, BLACK, RED, GREEN)),
        ("head\neye", coloured(BLACK, (1, 1, 1), (2, 2, 2))),
        ("255: eye\n128: head", coloured(0, 128, 255)),
        ("0 background\n1 eye\n7 head", coloured(0, 7, 1)),
        ("head = 300\neye = 2", np.array([0, 300, 2], np.uint16)[NUMBERS]),
        ("head #FF0000\neye #008000", coloured(BLACK, RED, GREEN)),
        ("255 0 0 head\n0 128 0 eye", paletted(2 - NUMBERS, GREEN, RED, BLACK)),
        (
            "# label:color_rgb:parts:actions\nbackground:0,0,0::\nhead:255,0,0::\neye:0,128,0::",
            coloured(BLACK, RED, GREEN),
        ),
    ],
)
def test_values_and_colours_name_their_classes(tmp_path, classes, mask):
    data = read(tmp_path, TWO | {"classes.txt": classes, "masks/a.png": mask})
    assert_masks(data.cases[0], head=HEAD, eye=EYE)
    assert sorted(data.classes) == ["eye", "head"]


def test_a_name_may_hold_a_number(tmp_path):
    names = ["4 chamber view", "vertebra 1"]
    assert read(tmp_path, TWO | {"classes.txt": "\n".join(names)}).classes == names


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("a.jpg", white(HEAD)),
        ("a.jpg", coloured(BLACK, RED, numbers=HEAD * 1)),
        ("a.png", gaussian_filter(white(HEAD), 0.8)),
    ],
)
def test_a_blurred_edge_is_cut_at_half_height(tmp_path, name, mask):
    data = read(tmp_path, SITE | {"masks/a.png": None} | {f"masks/{name}": mask})
    found = data.cases[0].masks()["head"]
    assert found.sum() == pytest.approx(HEAD.sum(), rel=0.02)
    assert (found != HEAD).sum() < 0.04 * HEAD.sum()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (SITE | {"masks/a.png": HEAD.T}, r"a\.png: it was labelled at 90 x 120 .* 120 x 90"),
        (SITE | {"masks/a.png": coloured(0, 255, 7)}, "the values 7, 255, where only 'head'"),
        (SITE | {"masks/b.png": EYE * np.uint8(7)}, r"b\.png: the value 7 is unknown"),
        (SITE | {"masks/a.png": 3}, "where only 'head'"),
        (SITE | {"masks/a.png": "no picture"}, "cannot be decoded"),
        (SITE | {"masks/a_mask.png": HEAD}, "is a mask of images/a.png too"),
        (SITE | {"images/a.jpg": 4}, "could belong to images/a.jpg, images/a.png"),
        (SITE | {"masks/b.png": None, "masks/c.png": EYE}, "masks without an image"),
        (SITE | {"classes.txt": None}, "does not name its classes"),
        (SITE | {"labels/a.txt": POLYGON_ROW}, 'labels = "yolo" or "masks"'),
        (SCANS | named("masks/rater 1/{}.png"), "'rater 1' is no class in classes.txt"),
        (SCANS, "has no labels"),
        (TWO | {"masks/b.png": white(EYE)}, r"unknown values 255, .* 1 \(head\), 2 \(eye\)"),
        (TWO | {"masks/a.png": coloured(BLACK, RED, GREEN)}, "unknown values #008000, #ff0000"),
        (TWO | {"classes.txt": "head\neye\nbackground"}, "background after a class"),
        (TWO | {"classes.txt": "head: 2\neye"}, "but not to 'eye'"),
        (TWO | {"classes.txt": "0 head\n1 eye"}, "gives 0 to both 'head' and 'the background'"),
        (
            TWO
            | {"masks/a.png": paletted(NUMBERS, BLACK, RED, GREEN)}
            | {"masks/b.png": paletted(EYE, BLACK, GREEN)},
            "palette shows the number 1 as #008000",
        ),
        (SCANS | {"labels/a.txt": "0 0.5 0.5 0.2 0.2"}, "boxes without outlines"),
        (SCANS | {"labels/a.txt": "0 0.5 0.5 0.6 0.6 0.7 0.7"}, "covers no pixel"),
        (SCANS | {"all.json": coco([], bbox=[1, 1, 9, 9])}, "boxes without outlines"),
        (SCANS | {"all.json": coco([[0.1, 0.1, 0.5, 0.1, 0.5, 0.5]])}, "holds fractions"),
        (SCANS | {"all.json": coco([[200, 1, 300, 1, 300, 9]])}, "outside the image"),
        (SCANS | {"all.json": coco([[5, 5, 9, 9]])}, "3 or more corners"),
        (SCANS | {"all.json": coco({"size": SIZE, "counts": COUNTS})}, "labelled at 90 x 120"),
        (SCANS | {"all.json": coco({"size": X.shape, "counts": [5, 3]})}, "do not add up"),
        (SCANS | {"a.json": labelme(("haed", *POLYGON[1:]))}, "Did you mean 'head'"),
        (SCANS | {"a.json": labelme(POLYGON, imageWidth=7)}, "labelled at 7 x"),
        (SCANS | {"a.json": labelme(("head", "mask", [[1, 1]] * 2, "AAAA"))}, "mask is damaged"),
        (SCANS | {"z.json": labelme(POLYGON)}, "there is no image"),
    ],
)
def test_faults_are_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [
        SITE | {"masks/b.png": None},
        SCANS | {"a.json": labelme(POLYGON)},
        SCANS | {"a.json": labelme(POLYGON), "b.json": labelme(("head", "point", [[4, 4]]))},
    ],
)
def test_an_image_without_an_outline_is_no_negative(tmp_path, files):
    data = read(tmp_path, files)
    assert [case.name for case in data.cases] == ["images/a.png"]
    assert any("left out" in note and "images/b.png" in note for note in data.notes)


def test_class_folders_may_overlap_and_a_missing_file_is_unknown(tmp_path):
    files = SCANS | named("masks/head/{}.png") | {"classes.txt": "head\neye"}
    data = read(tmp_path, files | {"masks/eye/a.png": disc(30, 30, 9)})
    assert_masks(data.cases[0], head=HEAD, eye=disc(30, 30, 9))
    assert [case.labelled for case in data.cases] == [["head", "eye"], ["head"]]


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}", "{split}_{kind}"])
def test_namesakes_in_split_folders_keep_their_own_masks(tmp_path, layout):
    files = {"classes.txt": "head"}
    for seed, (split, mask) in enumerate({"train": HEAD, "test": EYE}.items()):
        files[layout.format(kind="images", split=split) + "/a.png"] = seed
        files[layout.format(kind="masks", split=split) + "/a.png"] = mask
    data = read(tmp_path, files)
    assert_masks(data.of("train")[0], head=HEAD)
    assert_masks(data.of("test")[0], head=EYE)


def test_a_site_may_lack_a_class(tmp_path):
    one, two = read(tmp_path / "1", SITE, ["eye", "Head"]), read(tmp_path / "2", TWO, ["eye"])
    assert (one.labelled, one.lacking, two.summary(1)) == (["head"], ["eye"], {"classes": ["eye"]})
    assert_masks(two.cases[0], eye=EYE)
    assert pool([one, two]).classes == ["head", "eye"]


def test_copies_whose_masks_disagree_are_left_out(tmp_path):
    files = SITE | {"images/c.png": 0, "masks/c.png": np.roll(HEAD, 1)}
    assert len(read(tmp_path, files).cases) == 2
    assert [c.name for c in read(tmp_path, {"masks/c.png": EYE}).cases] == ["images/b.png"]


def test_masks_that_are_black_on_white_are_a_fault(tmp_path):
    data = read(tmp_path, SITE | {"masks/a.png": ~HEAD, "masks/b.png": ~NONE})
    assert "black on white" in data.fault().advice
    assert not data.fault().is_isolated
    data = read(tmp_path, {"classes.txt": "background: 255\nhead: 0"})
    assert_masks(data.cases[0], head=HEAD)


def test_a_clips_masks_are_cut_to_its_region(tmp_path):
    area = [region(5, 4, 99, 79)]
    write_dicom(
        tmp_path / "images/a.dcm", noise(0, (5, *X.shape)), SequenceOfUltrasoundRegions=area
    )
    files = {"classes.txt": "head", "masks/a/1.png": HEAD, "masks/a.dcm.frame-3.png": NONE}
    data = read(tmp_path, files)
    assert [(c.frame, c.scan.shape.spacing) for c in data.cases] == [
        (n, (0.2, 0.3)) for n in (1, 3)
    ]
    assert_masks(data.cases[0], head=HEAD[4:80, 5:100])
    drawn = np.asarray(next(iter(data.survey().tiles)).picture)
    edge = np.ptp(drawn, axis=-1) > 0
    assert 0 < edge.sum() < 0.25 * HEAD.sum()
    assert HEAD[4:80, 5:100][edge].all()
    with pytest.raises(InputError, match=r"name it masks/a/FRAME\.png"):
        read(tmp_path, {"masks/a.png": HEAD})


def test_a_mask_turns_with_its_exif_tag_as_a_scan_does(tmp_path):
    write(tmp_path, SITE)
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(white(HEAD))).save(tmp_path / "masks/a.png", exif=exif)
    assert_masks(read(tmp_path, {}).cases[0], head=HEAD)


def test_labelmes_circles_rectangles_and_holes(tmp_path):
    shapes = [
        ("eye", "circle", [[95, 60], [95, 74]]),
        ("Head", "rectangle", [[50, 40], [10, 20]]),
        ("_background_", "circle", [[30, 30], [34, 30]]),
    ]
    data = read(tmp_path, NO_SHAPES | {"images/a.json": labelme(*shapes)})
    box = (abs(X - 30) < 20) & (abs(Y - 30) < 10)
    assert_masks(data.cases[0], eye=EYE, Head=box & ~disc(30, 30, 4))


def test_detect_takes_the_bounds_of_any_outline(tmp_path):
    def boxes(name, files):
        site = DetectSite(data=write(tmp_path / name, SCANS | files))
        return [c.boxes for c in detect.read_site(DetectOptions(), site, Progress()).cases]

    expected = boxes("yolo", SITE | {"labels/a.txt": POLYGON_ROW, "a.json": labelme()})
    assert expected[0][0][1:] == pytest.approx(
        [*CORNERS.min(0) / SIZE, *CORNERS.max(0) / SIZE], 1e-5
    )
    assert boxes("labelme", {"a.json": labelme(POLYGON), "b.json": labelme()}) == expected
    assert boxes("coco", {"all.json": coco([CORNERS.ravel().tolist()])}) == expected


def test_polygons_cover_the_pixels_whose_centres_they_hold():
    random = np.random.default_rng(0)
    for _ in range(20):
        corners = (random.uniform(-0.3, 1.3, (7, 2)) * SIZE).round(2)
        assert np.array_equal(rasterise([corners / SIZE], *SIZE), within(corners))
    # Two halves that meet on pixel centres share none of them, and miss none.
    halves = [[(2.5, 2.5), (42.5, 42.5), corner] for corner in ((2.5, 42.5), (42.5, 2.5))]
    assert sum(rasterise([np.array(half) / SIZE], *SIZE).sum() for half in halves) == 40 * 40


def pen(x, y, radius, width):
    return disc(x, y, radius + width / 2) & ~disc(x, y, radius - width / 2)


@pytest.mark.parametrize("width", [1, 2, 3, 6])
@pytest.mark.parametrize(
    "circle", [(60.3, 44.6, 33), (20.2, 44, 38), (4, 3, 60), (60, 45, 52), (60, 35.4, 33)]
)
def test_a_line_is_filled_to_its_middle_even_where_it_leaves_the_frame(circle, width):
    filled, true = filled_to_middle(pen(*circle, width)), disc(*circle)
    assert filled.sum() == pytest.approx(true.sum(), rel=0.01)
    assert center_of_mass(filled) == pytest.approx(center_of_mass(true), abs=0.2)


def test_a_line_that_resizing_broke_is_filled():
    filled = filled_to_middle(pen(60, 45, 33, 1) & (noise(0, X.shape) > 25))
    assert filled.sum() == pytest.approx(disc(60, 45, 33).sum(), rel=0.02)


def test_a_line_around_a_bent_shape_is_filled():
    line = Image.new("1", SIZE)
    ImageDraw.Draw(line).polygon((CORNERS - 0.5).round().ravel().tolist(), outline=1)
    filled = filled_to_middle(np.asarray(line) > 0)
    assert filled.sum() == pytest.approx(within((CORNERS - 0.5).round() + 0.5).sum(), rel=0.02)


def test_the_site_decides_between_lines_and_rings(tmp_path):
    def areas(masks, **keys):
        files = {f"images/{n}.png": n for n in range(len(masks))} | {"classes.txt": "head"}
        files |= {f"masks/{n}.png": mask for n, mask in enumerate(masks)}
        return [case.masks()["head"].sum() for case in read(tmp_path, files, **keys).cases]

    lines = [pen(60, 45, 30, 2), pen(20, 45, 30, 2), disc(60, 45, 30)]
    whole = [disc(x, 45, 30).sum() for x in (60, 20, 60)]
    assert areas(lines) == pytest.approx(whole, rel=0.01)
    assert areas(lines, labels="masks") == [mask.sum() for mask in lines]
    rings = [pen(60, 45, 30, width) for width in (7, 9, 2)]
    assert areas(rings) == [mask.sum() for mask in rings]
    vessels = [abs(Y - X / 2 - n) < 1.5 for n in (5, 9, 20)]
    assert areas(vessels) == [mask.sum() for mask in vessels]
    unclear = [pen(60, 45, 11, 4)] * 3
    with pytest.raises(InputError, match='labels = "outlines" fills them'):
        areas(unclear)
    assert areas(unclear, labels="outlines")[0] == pytest.approx(disc(60, 45, 11).sum(), rel=0.05)
    with pytest.raises(InputError, match=r"not closed in the masks of images/2\.png"):
        areas([*lines[:2], lines[0] & ~disc(90, 45, 5)])
    with pytest.raises(InputError, match="not closed"):
        areas([lines[0] & ~disc(90, 45, 5)] * 3)


def segmentation(scan, kind, masks):
    """The segmentation of a still image, as highdicom writes it."""
    source = pydicom.dcmread(scan)
    source.update(dict.fromkeys(["PatientID", "PatientName", "PatientBirthDate", "PatientSex"], ""))
    source.update(dict.fromkeys(["AccessionNumber", "StudyID", "StudyDate", "StudyTime"], ""))
    tissue = codes.SCT.Tissue
    segments = [
        hd.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(masks, 1)
    ]
    pixels = np.stack(list(masks.values()), -1)[None]
    pixels = pixels * 0.6 + 0.2 if kind == "FRACTIONAL" else pixels
    return hd.seg.Segmentation(
        [source], pixels, kind, segments, hd.UID(), 1, hd.UID(), 1, "x", "x", "1", "1"
    )


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_dicom_segmentation_labels_the_image_that_it_refers_to(tmp_path, kind):
    scans = [write_dicom(tmp_path / f"{n}.dcm", noise(n, (89, 119))) for n in range(3)]
    head, eye = HEAD[1:, 1:], EYE[1:, 1:]  # so that frames of bits do not end with a byte
    segmentation(scans[0], kind, {"head": head, "eye": eye}).save_as(tmp_path / "x.dcm")
    segmentation(scans[1], kind, {"Eye": eye}).save_as(tmp_path / "y")
    data = read(tmp_path, {})
    assert_masks(data.cases[0], head=head, eye=eye)
    assert_masks(data.cases[1], eye=eye)
    assert [case.labelled for case in data.cases] == [["head", "eye"], ["eye"]]
    assert any("in no segmentation" in note and "2.dcm" in note for note in data.notes)
    assert list(find_inputs(tmp_path, Remarks())) == ["0.dcm", "1.dcm", "2.dcm"]


def test_a_dicom_segmentation_of_a_clip_and_its_faults(tmp_path):
    still = write_dicom(tmp_path / "still.dcm", noise(0, X.shape))
    content, site = segmentation(still, "BINARY", {"head": HEAD}), tmp_path / "site"
    source = content.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    source = source.SourceImageSequence[0]
    upright = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    uid = source.ReferencedSOPInstanceUID
    write_dicom(site / "a.dcm", noise(0, (4, *X.shape)), SOPInstanceUID=uid, **upright)

    def read_with(name="seg.dcm", **tags):
        source.update(tags)
        content.save_as(site / name)
        return read(site, {})

    with pytest.raises(InputError, match=r"which frame of a\.dcm"):
        read_with()
    (case,) = read_with(ReferencedFrameNumber=3).cases
    assert case.frame == 2
    assert_masks(case, head=HEAD)
    with pytest.raises(InputError, match="images that are not in"):
        read_with(ReferencedSOPInstanceUID="1.2.3")
    with pytest.raises(InputError, match=r"has 'head' for a\.dcm too"):
        read_with(ReferencedSOPInstanceUID=uid) and read_with("twin.dcm")
    mirrored = item(ImageOrientationPatient=[-1, 0, 0, 0, 1, 0])
    content.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence = [mirrored]
    del source.SpatialLocationsPreserved
    with pytest.raises(InputError, match=r"do not lie on those of a\.dcm"):
        read_with()
