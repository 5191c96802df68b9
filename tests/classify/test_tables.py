import openpyxl
import pytest
from PIL import Image
from scan_files import noise, write_dicom

from wardround import InputError
from wardround.core.progress import Progress
from wardround.tasks.classify.data import read_site
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite

CLEAN = 'image,patient_id,report,Edema,Lung Lesion\na.png,007,"Big, wet.",1,0\nb.png,7,,-1,\n'


@pytest.fixture
def read(tmp_path):
    for seed, name in enumerate("ab"):
        Image.fromarray(noise(seed)).save(tmp_path / f"{name}.png")

    def read(table=CLEAN, reports=True, **options):
        if table:
            (tmp_path / "cases.csv").write_bytes(table.encode())
        site = ClassifySite(data=tmp_path, reports=reports)
        return read_site(ClassifyOptions(**options), site, Progress())

    return read


def test_a_clean_table(read):
    data = read()
    assert [(case.patient, case.report) for case in data.cases] == [("007", "Big, wet."), ("7", "")]
    assert (data.labels, data.values.tolist()) == (
        ["Edema", "Lung Lesion"],
        [[1, 0], [UNKNOWN] * 2],
    )
    assert "2 of 4 label cells" in data.notes[-1]


@pytest.mark.parametrize(
    "table",
    [
        "\ufeffChest\r\nImage;Patient ID;Report;EDEMA;lung_lesion\r\n"
        "b;7;NA;-1,0;\r\n\r\na;007;Big, wet.;1,0E+00;0,0",
        "image,PatientID,age,report,Lung Lesion,Edema\n"
        'a.png,007,1,"Big, wet.",FALSE,yes\nb.png,7,0, . ,nan,-1.0',
    ],
)
def test_a_spreadsheets_table_is_its_clean_twin(read, table):
    labels = ["Edema", "Lung Lesion"]
    assert read(table, labels=labels).fingerprint == read(labels=labels).fingerprint


def test_policies_for_uncertain_and_blank(read):
    assert read(uncertain="positive", blank="negative").values[1].tolist() == [1, 0]
    assert read(uncertain="negative").values[1].tolist() == [0, UNKNOWN]


def test_a_label_that_the_site_lacks_is_unknown(read):
    labels = ["Nodule", "edema"]
    assert read(labels=labels).values_of(labels).tolist() == [[UNKNOWN, 1], [UNKNOWN, UNKNOWN]]


def test_a_site_without_reports_holds_no_text(read):
    assert [case.report for case in read(reports=False).cases] == ["", ""]


@pytest.mark.parametrize(
    ("table", "labels", "message"),
    [
        (CLEAN.replace(",1,0", ",2,0"), ["Edema"], "line 2: Edema is '2'"),
        (CLEAN.replace(",1,0", ",0.5,0"), ["Edema"], "Edema is '0.5'"),
        (CLEAN, ["Oedema"], "Did you mean 'Edema'"),
        (CLEAN.replace("b.png", "c.png"), None, "line 3: there is no image"),
        (CLEAN.replace("b.png", "a.png"), None, "also on line 2"),
        ("image,age\na.png,50\n", None, "no label column"),
        ("image,Edema\na.png,1\nb.png,\n", None, "Say what blank means"),
        ("image,Edema\na.png,1\nb.png,l\n", None, "line 3: Edema is 'l'"),
        ("image,Edema\n", None, "a row for each image"),
    ],
)
def test_faults_are_named(read, table, labels, message):
    with pytest.raises(InputError, match=message):
        read(table, labels=labels)


def save_workbook(path, *sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        sheet["B4"].number_format = "000"
    book.save(path)


SHEET = [
    ["Chest cases"],
    [],
    ["Image", "Patient ID", "Report", "Edema", "Lung Lesion"],
    ["a.png", 7, "Big, wet.", True, 0.0],
    [],
    ["b.png", "7", None, -1],
]


def test_a_workbook_is_its_clean_twin(read, tmp_path):
    clean = read()
    save_workbook(tmp_path / "Cases.xlsx", SHEET)
    with pytest.raises(InputError, match="Keep only the one"):
        read()
    (tmp_path / "cases.csv").unlink()
    assert read(None).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([SHEET, SHEET], "Put them on one"),
        ([[*SHEET[:5], ["b.png", 123456789012345678, None, 1]]], "line 6: .* has rounded"),
        ([], "no header row"),
    ],
)
def test_faults_of_a_workbook(read, tmp_path, sheets, message):
    save_workbook(tmp_path / "cases.xlsx", *sheets)
    with pytest.raises(InputError, match=message):
        read(None)


def test_long_ids_and_reports_in_any_language_stay_text(read):
    report = "左側胸水。Derrame pleural pequeño. " * 2000
    data = read(f"image,patient_id,report,Edema\na,{'1' * 39},{report},1\nb,{'1' * 38}2,,0")
    assert [(case.patient, case.report) for case in data.cases] == [
        ("1" * 39, report.strip()),
        ("1" * 38 + "2", ""),
    ]


def test_faults_in_the_table_and_in_the_images_come_together(read, tmp_path):
    (tmp_path / "b.png").write_bytes(b"")
    for table, message in ((CLEAN.replace(",1,0", ",2,0"), "Edema is '2'"), ("x", "no header")):
        with pytest.raises(InputError, match=f"(?s){message}.*b.png cannot be decoded"):
            read(table, labels=["Edema"])


def test_a_row_labels_every_frame_of_its_clip(read, tmp_path):
    write_dicom(tmp_path / "loop", noise(0, (3, 8, 8)), PatientID="p")
    data = read("image,Edema\nloop,1\na,0")
    assert [(case.patient, case.frame) for case in data.cases] == [
        ("a", 0),
        ("p", 0),
        ("p", 1),
        ("p", 2),
    ]
    assert data.values.ravel().tolist() == [0, 1, 1, 1]
    assert dict(data.survey().labels["Edema"]) == {data.cases[1].split: 3}
    with pytest.raises(InputError, match="column 'frame'"):
        read("image,frame,Edema\nloop,2,1\na,0,0")
