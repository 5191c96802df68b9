"""What release 0.1.0 stored must open in every later one. Never make these records again.

models-1.json has its models and their answers. runs-1.zip has its studies, runs and comparison of
the toy task, without their pages.
"""

import json
import zipfile
from pathlib import Path

import pytest
from stored_files import answers, write_folder, write_inputs

import wardround

STORED = Path(__file__).parents[1] / "stored"
RECORDS = json.loads((STORED / "models-1.json").read_text())


@pytest.mark.parametrize("name", RECORDS["models"])
def test_a_model_gives_its_old_answers(name, tmp_path, monkeypatch):
    for encoder, record in RECORDS["encoders"].items():
        write_folder(tmp_path / "encoders" / encoder, record)
    monkeypatch.setenv("WARDROUND_ENCODERS", str(tmp_path / "encoders"))
    record = RECORDS["models"][name]
    write_folder(tmp_path / "model", record)
    write_inputs(tmp_path / "inputs")
    task = record["files"]["model.json"]["task"]
    found = answers(tmp_path / "model", task, tmp_path / "inputs", tmp_path / "out")
    assert found == pytest.approx(record["answers"], rel=2e-3, abs=0.2 * (task == "synthesize"))


@pytest.fixture
def stored(tmp_path, plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)
    with zipfile.ZipFile(STORED / "runs-1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", ["plain", "masked"])
def test_an_unfinished_run_ends_as_it_would_have(stored, kind):
    study = stored / f"{kind}.toml"
    finished, resumed = (
        wardround.train(study, stored / f"{kind}-{state}") for state in ("finished", "unfinished")
    )
    assert resumed.metrics["mean"] == pytest.approx(finished.metrics["mean"], rel=1e-4)
    assert "Learning curves" in finished.report.read_text()


def test_a_private_run_goes_on_with_its_budget(stored):
    run = wardround.train(stored / "private.toml", stored / "private-unfinished")
    ledger = json.loads((run.site("a") / "ledger.json").read_text())
    assert sum(steps for steps, _, _ in ledger["spent"]) == 12
    assert 7.9 < ledger["epsilon"] <= 8


def test_a_comparison_is_reused(stored):
    before = json.loads((stored / "comparison/comparison.json").read_text())
    assert "Was it worth joining?" in wardround.write_report(stored / "comparison").read_text()
    assert wardround.compare(stored / "masked.toml", stored / "comparison").arms == before


def test_a_later_releases_comparison_is_left_alone(stored):
    file = stored / "comparison/details.json"
    file.write_text('{"format": 2}')
    with pytest.raises(wardround.InputError, match="later wardround"):
        wardround.compare(stored / "masked.toml", stored / "comparison")
    assert file.read_text() == '{"format": 2}'
