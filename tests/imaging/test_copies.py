"""A copy is used once, in one split, by every task."""

import shutil

import pytest
from ct_files import head, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scan_files import noise

import wardround
from wardround.core.cases.copies import place_copies
from wardround.core.cases.splits import assign_splits, split_of
from wardround.core.errors import Remarks
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study.reading import read_study
from wardround.workflows.data_checks.read_sites import read_sites

BOX, DRAWN_AGAIN, ELSEWHERE = "0 0.3 0.3 0.2 0.2\n", "0 0.31 0.3 0.25 0.2\n", "0 0.8 0.8 0.1 0.1\n"


def read(task, folder, seeds=(), files=()):
    for name, seed in dict(seeds).items():
        Image.fromarray(noise(seed)).save(folder / name)
    for name, text in dict(files).items():
        (folder / name).write_text(text)
    task = find_task(task)
    return task.read_site(task.options(), task.site_options(data=folder), Progress())


@pytest.mark.parametrize(
    ("first", "second", "boxes"),
    [
        (BOX, DRAWN_AGAIN, [1]),
        ("", BOX, [1]),
        (BOX, DRAWN_AGAIN + ELSEWHERE, [2]),
        (BOX, ELSEWHERE, []),
        (BOX, "0 0.48 0.48 0.2 0.2\n", []),  # only their corners touch
    ],
)
def test_the_best_labelled_copy_is_kept_unless_they_contradict(tmp_path, first, second, boxes):
    labels = {"classes.txt": "thalami", "a.txt": first, "b.txt": second}
    data = read("detect", tmp_path, {"a.png": 0, "b.bmp": 0}, labels)
    assert [len(case.boxes) for case in data.cases] == boxes
    words = "used once (1): b.bmp = a.png" if boxes else "contradict each other"
    assert any(words in note for note in data.notes)


def test_labels_of_copies_are_merged_and_a_disputed_one_is_unknown(tmp_path):
    table = "image,report,same,disputed,once\na,,1,1,\nb,Edema.,1,0,1\nc,,0,0,0\n"
    data = read("classify", tmp_path, {"a.png": 0, "b.png": 0, "c.png": 1}, {"cases.csv": table})
    assert data.values.tolist() == [[1, -1, 1], [0, 0, 0]]
    assert data.cases[0].report == "Edema."


def test_patients_who_share_a_scan_share_a_split(tmp_path):
    one, other = (
        next(f"p{n}" for n in range(99) if split_of(f"p{n}") == s) for s in ("train", "test")
    )
    table = f"image,patient_id,x\na,{one},1\nb,{other},1\nc,{other},0\n"
    data = read("classify", tmp_path, {"a.png": 0, "b.png": 0, "c.png": 1}, {"cases.csv": table})
    assert len(data.cases) == 2 and len({(c.patient, c.split) for c in data.cases}) == 1


def test_a_copy_that_was_given_two_splits_stays_in_training(tmp_path):
    table = "image,patient_id,split,x\na,1,test,1\nb,2,train,1\nc,1,test,0\n"
    data = read("classify", tmp_path, {"a.png": 0, "b.png": 0, "c.png": 1}, {"cases.csv": table})
    assert [(case.patient, case.split) for case in data.cases] == [("2", "train"), ("1", "test")]


def test_a_title_page_does_not_join_all_patients():
    patients, hashes = [*"abcde"] * 2, [*"12345", *["title"] * 5]
    placed, _ = place_copies(hashes, hashes, patients, [None] * 10, Remarks())
    assert placed[:5] == [*"abcde"]


@given(
    st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("123456")), max_size=14),
    st.dictionaries(st.sampled_from("abcdefg"), st.sampled_from(["train", "val", "test"])),
)
def test_copies_never_cross_splits_and_are_never_refused(scans, stated):
    patients, hashes, problems = [p for p, _ in scans], [h for _, h in scans], []
    placed, splits = place_copies(hashes, hashes, patients, [*map(stated.get, patients)], Remarks())
    splits = assign_splits(hashes, placed, splits, problems)
    assert not problems
    assert len({*zip(hashes, splits, strict=True)}) == len({*hashes})
    for patient, sha256, split in zip(patients, hashes, splits, strict=True):
        assert hashes.count(sha256) > 1 or stated.get(patient, split) == split


def test_a_copied_case_of_synthesize(tmp_path):
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        cbct, ct = head(seed, (20, 32, 32))
        save(tmp_path / name, cbct=cbct, ct=ct)
    table = "case,patient_id,split\na,1,test\nb,2,train\nc,3,test\n"
    data = read("synthesize", tmp_path, files={"cases.csv": table})
    assert [case.split for case in data.cases] == ["train", "test"]


def test_what_one_site_trains_on_no_other_is_tested_on(phantom_study, tmp_path):
    study = shutil.copytree(phantom_study.parent, tmp_path / "study") / "study.toml"
    north, unseen = study.parent / "north", study.parent / "unseen"
    shutil.copy(north / "images/phantom-010.png", unseen / "images/phantom-000.png")
    sites = read_sites(read_study(study), find_task("detect"), Progress())
    assert (len(sites["north"].cases), len(sites["unseen"].cases)) == (40, 11)
    checked = wardround.check(study, tmp_path / "out")
    assert not checked.problems and "left out here (1)" in str(checked.sites["unseen"].notes)

    shutil.copy(north / "images/phantom-011.png", unseen / "images/phantom-001.png")
    for file in [*unseen.glob("*/phantom-0*"), unseen / "cases.csv"]:
        if file.stem not in ("phantom-000", "phantom-001"):
            file.unlink()
    assert "none is left to test on" in wardround.check(study, tmp_path / "out").problems[0]
