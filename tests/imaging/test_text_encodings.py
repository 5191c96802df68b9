"""Text files give the same result in each encoding that Windows programs write."""

import gzip

import pytest

from wardround import InputError
from wardround.core.files import read_text
from wardround.core.study.reading import read_study
from wardround.imaging.tables import read_table

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
WESTERN = [
    "Müller",
    "fémur",
    "Größe",
    "Muñoz",
    "Noël",
    "Søren",
    "Åsa",
    "coração",
    "più",
    "œdème",
    "5 µm",
]
WESTERN += ["niño", "Hélène", "tálamo", "Épanchement à droite"]


def cells(path):
    return [row.values for row in read_table(path, ["image"]).rows]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_short_western_european_table(tmp_path, encoding):
    for word in WESTERN:
        (tmp_path / "a.csv").write_bytes(f"image;patient_id\r\na.png;{word}\r\n".encode(encoding))
        assert cells(tmp_path / "a.csv") == [("a.png", word)]


@pytest.mark.parametrize(
    ("encoding", "report"),
    [
        ("cp1253", "Χωρίς παθολογικά ευρήματα"),
        ("cp1251", "Легкие без очаговых теней"),
        ("cp874", "ปอดปกติ ไม่พบความผิดปกติ"),
        ("cp932", "肺野に異常なし"),
        ("gbk", "双肺未见明显异常"),
    ],
)
def test_other_code_pages(tmp_path, encoding, report):
    (tmp_path / "a.csv").write_bytes(f"image;report\r\na.png;{report}\r\n".encode(encoding))
    assert cells(tmp_path / "a.csv") == [("a.png", report)]


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\r\nimage;report\r\na.png;é, ça\r\n",
        "sep=~\r\nimage~report\r\na.png~é, ça\r\n",
        '#TYPE Selected.System.IO.FileInfo\r\n"image","report"\r\n"a.png","é, ça"\r\n',
    ],
)
def test_the_first_lines_of_excel_and_powershell(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode("utf-16"))
    assert cells(tmp_path / "a.csv") == [("a.png", "é, ça")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_decides_too(tmp_path, encoding):
    text = "image,report\n" + f"a.png,{'normal ' * 200}\n" * 200 + "b.png,José\n"
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode(encoding)))
    assert cells(tmp_path / "a.csv.gz")[-1] == ("b.png", "José")


def test_a_pasted_non_breaking_space_is_named(tmp_path):
    (tmp_path / "study.toml").write_text('seed = 1\ntask =\N{NO-BREAK SPACE}"detect"', "utf-8")
    with pytest.raises(InputError, match="Line 2 has a non-breaking space"):
        read_study(tmp_path / "study.toml")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_study_file_and_a_class_list(tmp_path, encoding):
    text = 'task = "measure"\r\n[sites."Zürich"]\r\ndata = "Zürich"\r\n'
    (tmp_path / "study.toml").write_bytes(text.encode(encoding))
    assert list(read_study(tmp_path / "study.toml").sites) == ["Zürich"]
    (tmp_path / "classes.txt").write_bytes("fémur\r\ntálamo\r\n".encode(encoding))
    assert read_text(tmp_path / "classes.txt") == "fémur\ntálamo\n"
