"""Input past a limit is refused by name. benchmarks/limits.py has the time and memory."""

import json
import os

import openpyxl
import pytest
from PIL import Image
from scan_files import noise

import wardround
from wardround.imaging.labels import coco as coco_labels
from wardround.imaging.tables import read_table


@pytest.fixture
def problems(tmp_path):
    (site := tmp_path / "site").mkdir()
    for seed, name in enumerate("ab"):
        Image.fromarray(noise(seed)).save(site / f"{name}.png")

    def problems(task, files, **settings):
        for name, text in files.items():
            os.mkfifo(site / name) if text is None else (site / name).write_text(text)
        (study := tmp_path / "study.toml").write_text(f'task = "{task}"\nsites.a.data = "site"')
        settings["privacy"] = {"min_patients": 1}
        return wardround.check(study, tmp_path / "out", overrides=settings).problems

    return problems


def test_too_many_label_columns_unless_the_study_lists_a_few(problems):
    header = ",".join(f"c{n}" for n in range(4000))
    table = {"cases.csv": f"image,split,{header}\na,train{',1' * 4000}\nb,train{',0' * 4000}\n"}
    assert "limit of 1,000 label columns" in problems("classify", table)[0]
    assert not problems("classify", table, classify={"labels": ["c3999"]})


def test_a_workbook_formatted_to_its_last_column_keeps_no_empty_cell(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for number, row in enumerate([("image", "edema"), ("a", 1), ("b", None)], 1):
        sheet.append(row)
        sheet.cell(number, 16_384).font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "cases.xlsx")
    table = read_table(tmp_path / "cases.xlsx", ["image"])
    assert table.columns == ["image", "edema"]
    assert [(row.line, row.values, row.get("edema")) for row in table.rows] == [
        (2, ("a", "1"), "1"),
        (3, ("b",), ""),
    ]


@pytest.mark.parametrize("row", ["0 0.5 0.5 0.1 0.1\n", "not a box\n"])
def test_too_many_yolo_boxes_are_one_problem(problems, row):
    (problem,) = problems("detect", {"classes.txt": "x", "a.txt": row * 5000})
    assert "limit of 1,000 boxes" in problem


def test_too_many_coco_boxes_are_one_problem(problems, monkeypatch):
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}] * 5000,
        "categories": [{"id": 1, "name": "x"}],
    }
    (problem,) = problems("detect", {"labels.json": json.dumps(document)})
    assert "a.png is past the limit of 1,000 boxes" in problem
    monkeypatch.setattr(coco_labels, "MAX_BOXES_IN_FILE", 4000)
    assert "limit of 4,000 boxes" in problems("detect", {})[0]


@pytest.mark.parametrize(("key", "message"), [("train", "plain list"), ("names", "list of class")])
def test_nested_aliases(problems, key, message):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(12))
    text = f"l0: &l0 [a]\n{levels}{key}: *l12\n" + "names: [x]\n" * (key != "names")
    assert message in problems("detect", {"data.yaml": text, "a.txt": ""})[0]


@pytest.mark.parametrize("name", ["x.png", "x.dcm", "x.mp4", "b.txt", "cases.csv", "x.json"])
def test_a_pipe_is_named_and_not_waited_for(problems, name):
    found = problems("detect", {"classes.txt": "x", "a.txt": "", name: None})
    assert f"{name} is a pipe" in found[0]


@pytest.mark.parametrize("name", ["cbct.mha", "cbct/1.dcm"])
def test_a_pipe_among_volumes(problems, tmp_path, name):
    (tmp_path / "site/case" / name).parent.mkdir(parents=True)
    found = problems("synthesize", {f"case/{name}": None, "case/ct.mha": ""})
    assert "is a pipe" in found[0]


def test_a_pipe_that_a_header_names(problems, tmp_path):
    (tmp_path / "site/case").mkdir(parents=True)
    header = "NDims = 3\nDimSize = 32 32 32\nElementType = MET_SHORT\nElementDataFile = x.raw\n"
    found = problems("synthesize", {"case/cbct.mhd": header, "case/x.raw": None, "case/ct.mha": ""})
    assert "x.raw is a pipe" in found[0]
