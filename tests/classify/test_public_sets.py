"""Each set's layout and columns, with made-up patients."""

import gzip
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scan_files import noise

import wardround
from wardround.core.progress import Progress
from wardround.tasks.classify.data import read_site
from wardround.tasks.classify.labels.partition import in_part
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite, Part

LABELS = ["No Finding", "Pleural Effusion", "Lung Lesion", "Fracture"]
LONG_ID = "123456789012345678901234567890123456789"
CHEXPERT_HEADER = f"Path,Sex,Age,Frontal/Lateral,AP/PA,{','.join(LABELS)}\n"
CHEXPERT = {
    "train.csv": CHEXPERT_HEADER
    + "CheXpert-v1.0/train/patient00001/study1/view1_frontal.jpg,Male,1,Frontal,AP,,1.0,-1.0,0.0\n"
    + "CheXpert-v1.0/train/patient00001/study1/view2_lateral.jpg,Male,1,Lateral,,,1.0,-1.0,0.0\n",
    "valid.csv": CHEXPERT_HEADER
    + "CheXpert-v1.0/valid/patient64541/study1/view1_frontal.jpg,Male,0,Frontal,PA,1.0,,,\n",
    "train/patient00001/study1/view1_frontal.jpg": 0,
    "train/patient00001/study1/view2_lateral.jpg": 1,
    "valid/patient64541/study1/view1_frontal.jpg": 2,
}
NIH = {
    "Data_Entry_2017.csv": "Image Index,Finding Labels,Follow-up #,Patient ID,"
    "OriginalImage[Width,Height],\n00000001_000.png,Effusion|Mass,0,1,9,9,\n"
    "00000002_000.png,No Finding,0,2,9,9,\n00000003_000.png,Hernia,0,3,9,9,\n",
    "BBox_List_2017.csv": "Image Index,Finding Label,Bbox [x,y,w,h],,,\n",
    "test_list.txt": "00000002_000.png\n",
    "images_001/images/00000001_000.png": 0,
    "images_002/images/00000002_000.png": 1,
}
PADCHEST = {
    "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz": (
        ",ImageID,PatientID,Projection,Report,Labels\n"
        f"0,a.png,{LONG_ID},PA, derram pleural pequeñ .,\"['nodule', ' pleural effusion', '']\"\n"
        f"1,b.png,{LONG_ID}0,AP_horizontal,nan,nan\n"
        f"2,c.png,{LONG_ID},L, derram .,['pleural effusion']\n"
        "3,d.png,5,PA, sin cambi .,['unchanged']\n"
    ),
    **{f"0/{name}.png": seed for seed, name in enumerate("abcd")},
}


def report(number, findings, *terms):
    return f"""<?xml version="1.0" encoding="utf-8"?><eCitation><uId id="CXR{number}"/>
    <MedlineCitation><Article><Abstract><AbstractText Label="INDICATION">Cough</AbstractText>
    <AbstractText Label="FINDINGS">{findings}</AbstractText>
    <AbstractText Label="IMPRESSION">As above.</AbstractText></Abstract></Article></MedlineCitation>
    <MeSH>{"".join(f"<major>{term}</major>" for term in terms)}<automatic>Mass</automatic></MeSH>
    <parentImage id="CXR{number}_IM-1001"/><parentImage id="CXR{number}_IM-2001"/></eCitation>"""


OPEN_I = {
    "ecgen-radiology/1.xml": report(
        1, "Left effusion.", "Pleural Effusion/left", "Fractures, Bone/ribs "
    ),
    "ecgen-radiology/2.xml": report(2, "", "No Indexing"),
    "CXR1_IM-1001.png": 0,
    "CXR1_IM-2001.png": 1,
    "CXR2_IM-1001.png": 2,
}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            Image.fromarray(noise(content)).save(path)
        else:
            path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    return folder


def read(folder, files, options=None, **keys):
    options = ClassifyOptions(**{"labels": LABELS} | (options or {}))
    return read_site(options, ClassifySite(data=write(folder, files), **keys), Progress())


@pytest.mark.parametrize("above", ["", "CheXpert-v1.0/"])
def test_chexpert(tmp_path, above):
    data = read(tmp_path, {above + name: content for name, content in CHEXPERT.items()})
    placed = [(case.patient, case.split) for case in data.cases]
    assert placed == [("patient00001", "train"), ("patient64541", "val")]
    assert data.values.tolist() == [[0, 1, -1, 0], [1, 0, 0, 0]]
    assert any("not frontal" in note and "view2_lateral" in note for note in data.notes)
    everything = read(tmp_path, {}, {"labels": None, "blank": "unknown"}, views="all")
    assert everything.values_of(LABELS).tolist() == [[-1, 1, -1, 0]] * 2 + [[1, -1, -1, -1]]
    assert set(everything.labels) == set(LABELS)


def test_nih(tmp_path):
    data = read(tmp_path, NIH)
    assert [(case.patient, case.split) for case in data.cases] == [("1", "train"), ("2", "test")]
    assert data.values_of(LABELS).tolist() == [[0, 1, 1, -1], [1, 0, 0, -1]]
    assert any("not in the folder" in note and "00000003_000" in note for note in data.notes)
    own = read(tmp_path, {}, {"labels": None})
    assert [own.labels[column] for column in np.flatnonzero(own.values[0])] == ["Effusion", "Mass"]


def test_padchest(tmp_path):
    data = read(tmp_path, PADCHEST)
    assert [case.patient for case in data.cases] == [LONG_ID, f"{LONG_ID}0", "5"]
    assert [case.report for case in data.cases] == ["derram pleural pequeñ .", "", "sin cambi ."]
    assert data.values.tolist() == [[0, 1, 1, 0], [-1] * 4, [-1] * 4]
    own = read(tmp_path, {}, {"labels": ["Nodule", "no such term"]})
    assert (own.labels, own.values[0].tolist()) == (["Nodule"], [1])


def test_open_i(tmp_path):
    data = read(tmp_path, OPEN_I)
    assert [(case.patient, case.report) for case in data.cases] == [
        *[("1", "Left effusion. As above.")] * 2,
        ("2", "As above."),
    ]
    assert data.values.tolist() == [[0, 1, 0, 1]] * 2 + [[-1] * 4]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (OPEN_I | {"ecgen-radiology/2.xml": "<eCitation><"}, r"2\.xml is not valid XML"),
        (OPEN_I | NIH, "holds NIH and Open-i"),
        (NIH | {"Data_Entry_2017_v2020.csv": NIH["Data_Entry_2017.csv"]}, "Keep one"),
        ({"train.csv": CHEXPERT["train.csv"], "a.png": 0}, "Unpack them"),
        ({"a.png": 0, "p.csv": "ImageID,PatientID,Labels\na.png,1,normal"}, "line 2: Labels is"),
        ({"a.png": 0, "p.csv": "ImageID,PatientID,Labels\na.png,1.2E+38,[]"}, "has rounded"),
    ],
)
def test_faults_are_named(tmp_path, files, message):
    with pytest.raises(wardround.InputError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize(("dirichlet", "skewed"), [(None, False), (0.5, True)])
def test_parts_share_out_all_patients_whole(dirichlet, skewed):
    patients = [str(number // 2) for number in range(4000)]
    present = np.random.default_rng(0).random((4000, 2)) < [0.4, 0.1]
    parts = np.array(
        [
            in_part(Part(number=n, of=4, dirichlet=dirichlet), patients, "ab", present)
            for n in range(1, 5)
        ]
    )
    assert Counter(parts.sum(0)) == {1: 4000}
    assert (parts[:, ::2] == parts[:, 1::2]).all()
    assert (np.ptp([present[part, 1].mean() for part in parts]) > 0.1) == skewed


def test_predict_reads_a_sets_reports(classify_run, tmp_path):
    done = wardround.predict(classify_run.model, write(tmp_path / "in", OPEN_I), tmp_path / "out")
    assert [(row["image"], row["report_used"]) for row in done.results] == [
        ("CXR1_IM-1001", True),
        ("CXR1_IM-2001", True),
        ("CXR2_IM-1001", False),
    ]


def test_the_example_study_reads_the_sets(tmp_path):
    study = shutil.copy(Path(__file__).parents[2] / "examples/p-fin.toml", tmp_path)
    row = "CheXpert-v1.0-small/train/patient{0:05}/study1/view1_frontal.jpg,,,Frontal,AP,1.0,,,\n"
    chexpert = {row.format(n).partition(",")[0]: n for n in range(20)}
    chexpert["CheXpert-v1.0-small/train.csv"] = CHEXPERT_HEADER + "".join(
        map(row.format, range(20))
    )
    write(tmp_path / "data", chexpert)
    write(tmp_path / "data/open-i", OPEN_I)
    write(tmp_path / "data/padchest", PADCHEST)
    cases = Counter()
    for name, site in wardround.check(study, tmp_path / "out").sites.items():
        cases[name.partition("-")[0]] += sum(site.cases.values())
    assert cases == {"chexpert": 20, "open": 3, "padchest": 3}
