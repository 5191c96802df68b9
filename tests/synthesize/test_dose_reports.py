"""`evaluate --dose`, and the same in a study, on heads of half their size."""

import csv
import json

import numpy as np
import pytest
from ct_files import array, head, image_of, moved, save, save_series
from plan_files import photon_beam, proton_beam, save_plan
from structure_files import ball, save_structures
from typer.testing import CliRunner

pytest.importorskip("pyRadPlan")

import wardround
from wardround.cli.commands import app
from wardround.tasks.synthesize.dose import chapters
from wardround.tasks.synthesize.dose.comparison import (
    SCANS,
    SYNTHETIC,
    UNCORRECTED,
    CaseDoses,
    compare_doses,
)
from wardround.tasks.synthesize.dose.density import Curve
from wardround.tasks.synthesize.dose.figures import metrics_of
from wardround.tasks.synthesize.layout import find_cases
from wardround.tasks.synthesize.scans import read_reference, read_scan

MIDDLE = (0, 4, 0)


def small_head(seed):
    scans = (array(image) for image in head(seed, (24, 40, 40)))
    return [image_of(voxels, (3.2, 3.2, 3.3), (-62.4, -62.4, -38)) for voxels in scans]


def add_plans(folder, isocentre):
    save_plan(folder / "photons.dcm", photon_beam(isocentre))
    save_plan(folder / "protons.dcm", proton_beam(isocentre, 70, spots=(-5.0, 0.0, 5.0, 0.0)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dose")
    for seed, case in enumerate(("home/train/a", "home/train/b", "away/secret-1", "away/secret-2")):
        cbct, ct = small_head(seed)
        save(folder / case, cbct=cbct, ct=ct)
    add_plans(folder / "away/secret-1", MIDDLE)
    save_plan(folder / "away/secret-2/plan.dcm", photon_beam(MIDDLE, NumberOfWedges=1))
    labels = np.zeros((24, 40, 40))
    labels[10:14, 20:24, 18:22] = 70
    save(folder / "away/secret-2", targets=image_of(labels, ct.GetSpacing(), ct.GetOrigin()))
    (folder / "study.toml").write_text("""
        task = "synthesize"
        federation = { rounds = 1, local_steps = 1 }
        privacy.min_patients = 2
        synthesize = { width = 4, batch_size = 1, spacing = [3.2, 3.2, 3.3] }
        sites.home.data = "home"
        sites.away = { data = "away", role = "external", dose = true }
    """)
    wardround.train(folder / "study.toml", folder / "run")
    return folder / "run"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_study_sends_only_means_and_leaves_the_report_at_the_site(run):
    sites = json.loads((run / "metrics.json").read_text())["sites"]
    by_case = rows_of(run / "sites/away/scores-by-case.csv")
    for name in ("gamma/photon", "gamma_cbct/proton", "dose_difference_cbct/photon"):
        assert sites["away"][name] == pytest.approx(np.mean([float(r[name]) for r in by_case]))
        assert sites["home"][name] is None
    shared = [p for p in run.rglob("*") if p.is_file() and "sites" not in p.relative_to(run).parts]
    assert not [p for p in shared if b"secret-" in p.read_bytes() or b"Target 70" in p.read_bytes()]
    assert [p.parent.name for p in run.rglob("commissioning.html")] == ["away"]
    page = (run / "sites/away/commissioning.html").read_text()
    assert json.loads((run / "model/model.json").read_text())["sha256"] in page
    assert "plan.dcm: it has a wedge" in page
    assert "shaped to the target. Target: Target 70" in page
    assert page.count("data:image/jpeg") == 4


def test_the_report_and_the_model_card_give_the_dose_means(run):
    away = json.loads((run / "metrics.json").read_text())["sites"]["away"]
    names = ("abs_dose_difference/photon", "gamma/proton", "gamma_cbct/proton")
    cells = " | ".join(f"{away[name]:.1f}" for name in names)
    assert f"| {cells} |\n" in (run / "model/README.md").read_text()
    assert "Proton gamma 2%/2 mm" in (run / "report.html").read_text()


def test_evaluate_writes_a_report_and_never_replaces_one(run, tmp_path):
    cbct, ct = small_head(5)
    add_plans(save(tmp_path / "data/case", cbct=cbct, ct=ct), MIDDLE)
    organ = [("=<i>cord", ball(MIDDLE, 9, np.arange(-38, 40, 3.3)))]
    save_structures(tmp_path / "data/case/rs.dcm", organ)
    (tmp_path / "data/density.csv").write_text("hu,stopping_power\n-1000,0\n0,1\n1234,1.6\n")
    command = ["evaluate", *map(str, (run / "model", tmp_path / "data", "--out", tmp_path / "out"))]
    result = CliRunner().invoke(app, [*command, "--dose"])
    assert result.exit_code == 0, result.output
    assert "gamma_cbct" in result.output
    page = (tmp_path / "out/commissioning.html").read_text()
    assert "1.6 at 1234 HU" in page
    assert "=&lt;i&gt;cord" in page and "<i>" not in page
    rows = rows_of(tmp_path / "out/commissioning.csv")
    assert {row["structure"] for row in rows} == {"Scanned body", "'=<i>cord"}

    (case, _) = rows_of(tmp_path / "out/commissioning-tables/photons.csv")
    means = json.loads((tmp_path / "out/metrics.json").read_text())["mean"]
    for ending, name in (("", "gamma"), (", uncorrected", "gamma_cbct")):
        figure = float(case[f"Gamma 2%, 2 mm{ending}"])
        assert figure == pytest.approx(means[f"{name}/photon"], abs=1e-3)
    assert "SSIM of a body of water" in rows_of(tmp_path / "out/tables/scores.csv")[0]

    assert CliRunner().invoke(app, command).exit_code == 0
    assert (tmp_path / "out/earlier-1/commissioning.html").read_text() == page
    assert json.loads((tmp_path / "out/metrics.json").read_text())["mean"]["gamma/photon"] is None


def test_plans_and_structures_follow_a_ct_in_another_frame(tmp_path):
    cbct, ct = small_head(6)
    ct, to_ct = moved(ct, (0, 0, 0.1), (40, -25, 60))
    save_series(tmp_path / "cbct", cbct, FrameOfReferenceUID="1.7")
    save_series(tmp_path / "ct", ct)
    spot, levels = (0, 12, -10), np.arange(22, 100, 3.3)
    add_plans(tmp_path / "ct", centre := to_ct.TransformPoint(spot))
    structures = [("PTV", ball(centre, 8, levels)), ("PTV ring", ball(centre, 20, levels))]
    structures.append(("Untreated", ball(np.add(centre, (0, 0, 40)), 6, levels)))
    save_structures(tmp_path / "ct/rs.dcm", structures)
    save_structures(tmp_path / "cbct/rs.dcm", [("Other", ball(spot, 9, levels - 60))], "1.7")
    (files,) = find_cases(tmp_path).cases
    scan = read_scan(files)
    reference = read_reference(files.ct, scan, to_ct)
    z, y, x = (np.indices(scan.hu.shape).T * scan.spacing + cbct.GetOrigin()[::-1]).T
    is_near = np.sqrt((x - spot[0]) ** 2 + (y - spot[1]) ** 2 + (z - spot[2]) ** 2) < 14
    # The photon curve is flat, so that only protons feel the added 200 HU.
    flat = {"photon": Curve((-1000, -999), (1, 1), "")}
    case = compare_doses(reference.hu + 200 * is_near, scan, reference, files, flat)

    assert case.notes == []
    errors = {(r["structure"], r["scan"]): r["hu_error"] for r in chapters.structure_rows(case)}
    assert errors["PTV", SYNTHETIC] == pytest.approx(200, abs=2)
    assert errors["PTV", UNCORRECTED] < 0
    assert case.plans["photon"].target_name == "PTV"
    assert case.structures["PTV"].sum() * 27 == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.2)
    metrics = metrics_of(case)
    assert (metrics["gamma_1mm/photon"], metrics["dose_difference/photon"]) == (100, 0)
    assert metrics["gamma_1mm/proton"] < 99


def test_dose_in_an_organ_that_gets_none_on_the_ct_is_shown():
    body, none = np.ones((2, 2, 2), bool), np.zeros((2, 2, 2))
    case = CaseDoses(dict.fromkeys(SCANS, none), body, {}, {}, [])
    rows = chapters.structure_rows(case)
    for row, dose in zip(rows, (0.0, 7.0, 9.0), strict=True):
        row["proton_D2"] = dose
    (table,) = chapters.case_chapter("a", case, rows).tables
    assert table.rows["Scanned body"][-1][:3] == ("0.0 (+7.0)", "+9.0", None)


def test_a_verdict_needs_every_case_within_both_tolerances():
    def case(gamma, difference):
        others = ("gamma_3mm", "gamma_1mm", "d95_difference", "d2_difference")
        figures = dict.fromkeys(others, 5) | {"gamma": gamma, "dose_difference": difference}
        return {f"{name}/photon": value for name, value in figures.items()}

    assert chapters.verdict("photon", {"a": case(95, -1)}).passed
    for other in (case(94.9, 0), case(100, -1.1), case(None, None)):
        verdict = chapters.verdict("photon", {"a": case(95, -1), "b": other})
        assert verdict.passed is False
        assert verdict.text.startswith("Fail: 1 of 2")
