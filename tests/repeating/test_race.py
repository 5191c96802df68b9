"""The race scores a peer on wardround's own cases, and the records say when a score was reached."""

import shutil
import subprocess
import sys

import pytest

from benchmarks import all_scores, run_study
from benchmarks.race import pooled, scoring
from benchmarks.race.verdict import first_reaching
from wardround.tasks.detect import phantom


def test_a_peer_that_repeats_the_labels_scores_one_and_a_blind_one_zero(tmp_path):
    phantom.write_site(tmp_path / "a", phantom.Scanner(96, 64, 1.0, 1.0, 0.7), 14, 0)
    study = tmp_path / "study.toml"
    study.write_text('task = "detect"\nprivacy.min_patients = 1\nsites.a.data = "a"\n')
    cases, data, results = pooled.Cases(study), tmp_path / "data", tmp_path / "results"
    pooled.write_boxes(cases, data)
    trained = {path.stem for path in (data / "train" / "images").iterdir()}
    assert len(trained) == len(cases.sites["a"].of("train"))
    assert trained.isdisjoint(path.stem for path in (data / "scored").iterdir())

    def score():
        return scoring.scores_by_site(cases, "val", scoring.score_boxes, results)["mean"]

    assert score()["map50"] == 0
    for file in shutil.copytree(data / "val" / "labels", results / "labels").iterdir():
        file.write_text(file.read_text().replace("\n", " 0.9\n"))
        if not file.read_text():
            file.unlink()
    assert score()["map50_95"] == pytest.approx(1)


def test_the_first_round_that_reaches_a_score():
    errors = [{}, {"mae": 50}, {"mae": 40}, {"mae": 45}, {"mae": 30}]
    rounds = [{"round": n, "validation": scores} for n, scores in enumerate(errors, 1)]
    assert first_reaching(rounds, "mae", 45, lower_is_better=True)["round"] == 3
    assert first_reaching(rounds, "mae", 45, lower_is_better=False)["round"] == 2
    assert first_reaching(rounds, "mae", 29, lower_is_better=True) is None


def test_a_site_without_a_figure_is_left_out_of_the_mean():
    sites = [{"validation": {"dice": 0.5}}, {"validation": {"dice": None}}, {}]
    sites.append({"validation": {"dice": 1.0}})
    assert run_study.mean_validation({"sites": dict(enumerate(sites))}) == {"dice": 0.75}


def test_lines_written_at_the_very_end_are_timed_and_a_failure_is_raised(tmp_path):
    log = tmp_path / "rounds.jsonl"
    writing = f"import pathlib; pathlib.Path({str(log)!r}).write_text('1\\n2\\n')"
    assert len(run_study.watched([sys.executable, "-c", writing], log)) == 2
    with pytest.raises(subprocess.CalledProcessError):
        run_study.watched([sys.executable, "-c", "raise SystemExit(2)"], log)


def test_the_table_leaves_a_withheld_figure_empty():
    test = {"mean": {"auc": 0.8}, "sites": {"far": {"auc": 0.75, "auc_image_only": 0.6}}}
    record = {"task": "classify", "validation": {"auc": 0.9}, "test": test, "external": ["far"]}
    record |= {"cpu_seconds": 90, "peak_gb": 1, "upload_mb": 2}
    assert all_scores.table_of({"chest": record}).splitlines()[2:] == [
        "| chest | auc | 0.900 | 0.800 | far 0.750 | 1.5 | 1.00 | 2.00 |",
        "|  | auc_image_only |  |  | far 0.600 |  |  |  |",
    ]
