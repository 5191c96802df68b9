"""A cone-beam scan and a CT that have changed places are seen before any training."""

import pytest
import SimpleITK as sitk

import wardround
from wardround.tasks.synthesize.phantom import SCANNERS, write_site

pytestmark = pytest.mark.usefixtures("quick_reports")


def swap(case):
    (cbct,), (ct,) = case.glob("cbct.*"), case.glob("ct.*")
    aside = cbct.rename(case / "aside")
    ct.rename(cbct)
    aside.rename(ct)


@pytest.fixture
def study(tmp_path):
    for seed, (name, scanner) in enumerate(SCANNERS.items()):
        write_site(tmp_path / name, scanner, ["train"] * 3, seed, (24, 40, 40))
    sites = "".join(f'sites.{name}.data = "{name}"\n' for name in SCANNERS)
    (tmp_path / "study.toml").write_text(f'task = "synthesize"\nprivacy.min_patients = 1\n{sites}')
    return tmp_path / "study.toml"


def cases(study, site):
    return sorted(path for path in (study.parent / site).iterdir() if path.is_dir())


def test_check_names_a_swapped_site_and_train_goes_on_without_it(study, tmp_path):
    assert not wardround.check(study, tmp_path / "check").problems
    for case in cases(study, "south"):  # its cone-beam scans read as much as its CTs do
        swap(case)
    (problem,) = wardround.check(study, tmp_path / "check").problems
    assert problem.startswith("Site 'south'") and "changed places" in problem
    short = {"federation": {"rounds": 1, "local_steps": 1}, "synthesize.width": 8}
    run = wardround.train(study, tmp_path / "run", overrides=short)
    assert "south was set aside: before round 1" in (run.model / "README.md").read_text()
    assert cases(study, "south")[0].name not in run.report.read_text()


def test_one_swapped_pair_is_a_problem(study, tmp_path):
    swap(case := cases(study, "north")[1])
    with pytest.raises(wardround.InputError, match=f"look swapped in {case.name},"):
        wardround.train(study, tmp_path / "run")


def test_cts_with_an_offset_are_a_fault(study, tmp_path):
    for case in cases(study, "west"):
        (file,) = case.glob("ct.*")
        sitk.WriteImage(sitk.ReadImage(file) + 150, file)
    (problem,) = wardround.check(study, tmp_path / "check").problems
    assert problem.startswith("Site 'west': Soft tissue reads 19")
