import gzip

import numpy as np
import pytest
from PIL import Image
from scipy.sparse.csgraph import connected_components
from scipy.stats import zscore

from wardround import InputError
from wardround.imaging import lookalikes, tables
from wardround.imaging.formats import recording
from wardround.imaging.frames import FrameReader
from wardround.imaging.images import list_files
from wardround.imaging.lookalikes import first_lookalike, thumbnail
from wardround.imaging.name_index import NameIndex
from wardround.imaging.tables import read_table
from wardround.tasks.detect.phantom import SCANNERS, draw_phantom

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)


def read_image(path):
    return FrameReader().read(path)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_any_mode_of_a_grey_scan_is_its_grey_twin(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.PNG")
    np.testing.assert_array_equal(read_image(tmp_path / "a.PNG"), GREY)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_images_keep_their_contrast(tmp_path, bits, name):
    Image.fromarray((GREY / 255 * (2**bits - 1)).round().astype(np.uint16)).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), GREY)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(np.asarray(read_image(tmp_path / "a.jpg"), int), GREY, atol=2)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_PIXELS", 100)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="limit of 100 pixels"):
        read_image(tmp_path / "a.png")


def test_listing_follows_links_but_not_loops_or_litter(tmp_path):
    for name in ("site/a.png", "site/._a.png", "site/__MACOSX/a.png", "elsewhere/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "site/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "site/loop").symlink_to(tmp_path / "site")
    assert list(list_files(tmp_path / "site")) == ["a.png", "more/b.png"]


@pytest.mark.parametrize(
    "written",
    ["images/é.png", "é.png", "é", r".\Images\É.PNG", "e\u0301.png", r"D:\study\images\é.png"],
)
def test_an_image_is_found_however_its_name_is_typed(written):
    assert NameIndex(["images/é.png", "images/b.png"]).matches(written) == ["images/é.png"]


@pytest.mark.parametrize(
    "text",
    [
        "image,patient_id\na.png,007\n",
        "\ufeffImage;Patient ID\r\n\r\na.png;007\r\n;\r\n",
        "Our cases, 2026\n\nimage\tpatient_id\t\na.png \t 007\t\n",
        'sep=;\n"image";"patient-id"\n"a.png";"007"',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    (row,) = read_table(tmp_path / "cases.csv", ["image"]).rows
    assert (row.cells["image"], row.cells["patient_id"]) == ("a.png", "007")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,patient_id\n", "no header row"),
        (b"image,Image\n", "twice"),
        (b"image,patient_id\na.png,Doe, Jane\n", "line 2: more cells"),
        (b'image,patient_id\na.png,"open\nb.png,2\n', "line 3"),
        ("image".encode("utf-16")[:-1], "not text"),
    ],
)
def test_broken_tables_name_the_cause(tmp_path, content, message):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "cases.csv", ["image"])


def test_lookalikes_are_grouped_and_other_scans_are_not():
    rng = np.random.default_rng(0)
    scans = [draw_phantom(rng, SCANNERS["north"])[0] for _ in range(8)]
    next_frame = scans[2].rotate(0, translate=(1, 1)).point(lambda grey: grey * 0.9)
    small = [thumbnail(scan) for scan in [*scans, next_frame]]
    assert first_lookalike(9, small.__getitem__) == [*range(8), 2]


@pytest.mark.parametrize("limit", [2000, 1000], ids=["all pairs", "trees"])
def test_the_search_for_lookalikes_equals_comparing_all_pairs(monkeypatch, limit):
    monkeypatch.setattr(lookalikes, "_ALL_PAIRS_UP_TO", limit)
    monkeypatch.setattr(lookalikes, "_LEAF", 200)
    rng = np.random.default_rng(0)
    scenes = rng.normal(128, 30, (700, 576))
    noisy = scenes[rng.integers(0, 700, 1300)] + rng.normal(size=(1300, 576)) * rng.uniform(
        4, 10, (1300, 1)
    )
    small = noisy.clip(0, 255).astype(np.uint8)
    scaled = zscore(small.astype(float), 1)
    alike = np.corrcoef(small) >= 0.95
    alike[alike] = [np.abs(scaled[a] - scaled[b]).max() <= 1.5 for a, b in np.argwhere(alike)]
    groups = connected_components(alike)[1].tolist()
    assert 700 < max(groups) < 1200
    found = first_lookalike(1300, lambda index: small[index].tobytes())
    assert found == [groups.index(group) for group in groups]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_an_image_that_is_cut_short_is_named(tmp_path, name):
    Image.fromarray(np.tile(GREY, (9, 1))).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name} cannot be decoded .*truncated"):
        read_image(path)


def test_a_deep_tiff_in_which_white_is_zero(tmp_path):
    deep = (4095 - GREY / 255 * 4095).round().astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / "a.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), GREY)


def test_tables_past_a_limit_are_refused(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"image\n" + b"a\n" * 500))
    for limit, message in (("MAX_ROWS", "100 lines"), ("MAX_TEXT_BYTES", "unpacks to more")):
        with monkeypatch.context() as patch, pytest.raises(InputError, match=message):
            patch.setattr(tables, limit, 100)
            read_table(tmp_path / "a.csv.gz", ["image"])
