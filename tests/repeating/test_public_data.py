"""Each script in benchmarks/data, on a mock of its download. wardround must read the result."""

import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest
import SimpleITK as sitk
from PIL import Image, ImageDraw

from benchmarks.data import (
    callosum,
    chest,
    chest_cases,
    common,
    fetal_brain,
    head_circumference,
    head_neck,
    ultrasound,
)
from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.core.study.reading import read_study

STUDIES = Path(common.__file__).parents[1] / "studies"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else content.save(path)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width), dtype="u1"))


@pytest.fixture
def download(tmp_path):
    return tmp_path / "download"


@pytest.fixture
def cases_made_by(tmp_path, download):
    """Run a script for one site, and read that site through the real study file."""

    def run(script, name, site, ids):
        script.prepare(common.Download(download), tmp_path / "prepared" / name, {site: ids})
        put(file := tmp_path / "studies" / "study.toml", (STUDIES / f"{name}.toml").read_text())
        study = read_study(file)
        return find_task(study.task).read_site(study.options, study.sites[site], Silent()).cases

    return run


@pytest.mark.parametrize("name", sorted(p.stem for p in STUDIES.iterdir() if p.stem != "head-neck"))
def test_a_list_has_the_sites_of_its_study(name):
    sites = tomllib.loads((STUDIES / f"{name}.toml").read_text())["sites"]
    assert common.listed_sites(name).keys() == sites.keys()


def test_ultrasound_boxes_count_w_from_the_left(download, cases_made_by):
    put(download / "Set1" / "Standard" / "6.png", noise(500, 400))
    book = openpyxl.Workbook()
    book.active.append(["fname", "structure", "h_min", "w_min", "h_max", "w_max"])
    book.active.append(["6.png", "CM", 100, 50, 200, 400])
    book.save(download / "ObjectDetection.xlsx")
    (case,) = cases_made_by(ultrasound, "ultrasound", "mixed", ["6"])
    ((label, *corners),) = case.boxes
    assert (label, case.scan.shape.width) == ("cisterna_magna", 448)
    assert corners == pytest.approx([0.1, 0.25, 0.8, 0.5], abs=1e-4)


def test_fetal_brain_drops_the_box_of_the_brain(download, cases_made_by):
    name = "Patient00188_Plane3_2_of_3"
    put(download / f"{name}.png", noise(959, 661))
    with ZipFile(download / "Trans-ventricular-YOLO-1.1-.zip", "w") as labels:
        labels.writestr(f"obj_train_data/{name}.txt", "0 .5 .5 .8 .8\r\n2 .5 .6 .2 .2\r\n")
    (case,) = cases_made_by(fetal_brain, "fetal-brain", "aloka", [name])
    ((label, *corners),) = case.boxes
    assert (label, case.patient) == ("lateral ventricle", "188")
    assert corners == pytest.approx([0.4, 0.5, 0.6, 0.7], abs=1e-4)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_the_callosum_is_turned_upright(download, cases_made_by, degrees):
    arch = Image.new("L", (512, 512))
    ImageDraw.Draw(arch).arc((170, 200, 310, 290), 180, 360, 255, 14)
    for folder, kind in (("image", "msp"), ("mask", "cc")):
        name = f"UM_1_0050272_abide_{kind}.nii-slice000.jpg"
        put(download / "train" / folder / name, arch.rotate(degrees).convert("RGB"))
    (case,) = cases_made_by(callosum, "callosum", "um", ["0050272"])
    mask = case.masks()["corpus callosum"]
    upright = np.asarray(arch.crop(arch.getbbox())) > 0
    found = Image.fromarray(mask)
    assert (np.asarray(found.crop(found.getbbox())) == upright).mean() > 0.99
    assert ((np.asarray(Image.open(case.scan.path)) > 127) == mask).mean() > 0.999


def test_a_head_that_leaves_the_frame_is_filled(download, cases_made_by):
    line = Image.new("L", (800, 540))
    ImageDraw.Draw(line).ellipse((199, -21, 601, 281), outline=255, width=2)
    put(download / "training_set" / "010_2HC_Annotation.png", line)
    put(download / "training_set" / "010_2HC.png", noise(800, 540))
    table = "filename,pixel size(mm),head circumference (mm)\n010_2HC.png,0.1,110.5\n"
    put(download / "training_set_pixel_size_and_HC.csv", table)
    (case,) = cases_made_by(head_circumference, "head-circumference", "early", ["010_2HC"])
    y, x = np.indices((540, 800))
    true_mm2 = (np.hypot((x - 400) / 200.5, (y - 130) / 150.5) < 1).sum() * 0.1**2
    area = case.masks()["head"].sum() * np.prod(case.scan.shape.spacing)
    assert area == pytest.approx(true_mm2, rel=0.01)


def test_a_chest_image_keeps_its_labels_and_gets_its_listed_report(download, cases_made_by):
    put(download / "images_001" / "images" / "00000013_022.png", noise(300, 300))
    table = "Image Index,Finding Labels,Patient ID\n00000013_022.png,Infiltration|Mass,13\n"
    put(download / "Data_Entry_2017_v2020.csv", table)
    sections = {"COMPARISON": "None.", "FINDINGS": "A mass.", "IMPRESSION": "Opacity."}
    texts = "".join(f'<AbstractText Label="{k}">{v}</AbstractText>' for k, v in sections.items())
    put(download / "ecgen-radiology" / "7.xml", f"<eCitation>{texts}</eCitation>")
    (case,) = cases_made_by(chest, "chest", "site-01", ["00000013_022:7"])
    (row,) = common.read_rows(download.parent / "prepared/chest/site-01/cases.csv")
    assert (case.patient, row["report"]) == ("nih-13", "A mass. Opacity.")
    assert [name for name in row if row[name] == "1"] == ["Lung Opacity", "Lung Lesion"]


def test_chest_cases_are_frontal_radiographs_of_the_site(download, cases_made_by):
    put(download / "images" / "a.jpg", noise(300, 360))
    rest = "images,a.jpg,,https://{}.org/1,CC BY,Fever.,Courtesy"
    rows = [
        "patientid,finding,view,modality,folder,filename,doi,url,license,clinical_notes,other_notes",
        "20,Pneumonia/Viral/COVID-19,AP Supine,X-ray," + rest.format("eurorad"),
        "20,Pneumonia/Viral/COVID-19,L,X-ray," + rest.format("eurorad"),
        "20,Pneumonia/Viral/COVID-19,PA,X-ray," + rest.format("radiopaedia"),
        "21,Pneumonia,PA,X-ray," + rest.format("eurorad"),
    ]
    put(download / "metadata.csv", "\n".join(rows))
    (case,) = cases_made_by(chest_cases, "chest-cases", "eurorad", ["20"])
    (row,) = common.read_rows(download.parent / "prepared/chest-cases/eurorad/cases.csv")
    assert (case.patient, row["covid19"], row["credit"]) == ("case-20", "1", "Courtesy")


def test_a_sparse_ct_becomes_an_upright_pair(download, cases_made_by):
    def sparse(place, value):
        indices = np.arange(128**3).reshape(128, 128, 128)[place].ravel()
        return ",data\n" + "".join(f"{index},{value}\n" for index in indices)

    patient = download / "validation-pats" / "pt_201"
    put(patient / "ct.csv", sparse(np.s_[50:70, 50:80, 20:40], 1064))
    put(patient / "Brainstem.csv", sparse(np.s_[60, 60, 20], ""))
    put(patient / "LeftParotid.csv", sparse(np.s_[58, 75, 30], ""))
    put(patient / "voxel_dimensions.csv", "5.0e+00\n5.0e+00\n3.0e+00\n")
    (case,) = cases_made_by(head_neck, "head-neck", "B", ("north", ["val"]))
    assert (case.split, case.spacing, case.ct_tissue_hu) == ("val", (3, 5, 5), pytest.approx(40))
    organs = sitk.GetArrayFromImage(sitk.ReadImage(case.files.cbct.with_name("organs.mha")))
    lower_front_left = np.argwhere(organs == 4) - np.argwhere(organs == 1)
    assert lower_front_left.tolist() == [[-10, -2, 15]]


def test_a_download_that_lacks_a_file_leaves_nothing(tmp_path, download, monkeypatch):
    put(download / "a" / "ObjectDetection.xls", "")
    monkeypatch.setattr(sys, "argv", ["", str(download), "--out", str(tmp_path / "out" / "sites")])
    with pytest.raises(SystemExit, match=r"holds no ObjectDetection\.xlsx"):
        common.main("ultrasound", "", ultrasound.prepare)
    assert not any((tmp_path / "out").iterdir())


def test_two_different_files_of_one_name_are_refused(download):
    put(download / "training_set" / "000_HC.png", "one")
    put(download / "test_set" / "000_HC.png", "another")
    with pytest.raises(SystemExit, match="could both be"):
        common.Download(download)["000_HC.png"]
