"""No score rests on a case that the model, or one of its ancestors, has learnt from."""

import json
import shutil

import pytest

import wardround

pytestmark = pytest.mark.usefixtures("quick_reports")

SHORT = {"federation.rounds": 1, "federation.local_steps": 1}


def test_a_training_folder_is_scored_on_its_test_split(detect_run, phantom_study, tmp_path, caplog):
    """Under another name, with other splits, and with some of its files gone."""
    folder = shutil.copytree(phantom_study.parent / "north", tmp_path / "renamed")
    for file in [folder / "cases.csv", *folder.glob("*/phantom-000.*")]:
        file.unlink()
    expected = detect_run.metrics["sites"]["north"]["map50_95"]
    for split in (None, "all"):
        found = wardround.evaluate(detect_run.model, folder, tmp_path / "out", split=split)
        assert (found["mean"]["map50_95"] == pytest.approx(expected)) == (split is None)
        assert ("no test" if split else "31 training and validation cases") in found["note"]
        assert found["note"] in caplog.text


def test_another_folder_is_scored_whole_even_under_a_sites_name(
    detect_run, phantom_study, tmp_path
):
    folder = shutil.copytree(phantom_study.parent / "unseen", tmp_path / "north")
    found = wardround.evaluate(detect_run.model, folder, tmp_path / "out")
    assert "note" not in found
    assert found["mean"]["map50"] == pytest.approx(detect_run.metrics["sites"]["unseen"]["map50"])


def test_a_model_without_its_run_goes_by_the_sites_name(detect_run, phantom_study, tmp_path):
    model = shutil.copytree(detect_run.model, tmp_path / "carried/model")
    found = wardround.evaluate(model, phantom_study.parent / "north", tmp_path / "a")
    assert found["mean"]["map50"] == pytest.approx(detect_run.metrics["sites"]["north"]["map50"])
    assert "only its test split" in found["note"]
    other = wardround.evaluate(model, phantom_study.parent / "unseen", tmp_path / "b")
    assert "Every case is scored. The model was trained at north, south" in other["note"]


def test_a_model_holds_nothing_of_its_sites_records(detect_run):
    record = json.loads((detect_run.site("north") / "trained-on.json").read_text())
    shared = b"".join(f.read_bytes() for f in [*detect_run.model.iterdir(), detect_run.report])
    assert len(record["scans"]) == 32
    assert not any(s[:12].encode() in shared for s in [record["fingerprint"], *record["scans"]])


@pytest.mark.parametrize("with_run", [True, False])
def test_last_years_training_site_is_not_called_external(
    detect_run, phantom_study, tmp_path, with_run
):
    model = (
        detect_run.model if with_run else shutil.copytree(detect_run.model, tmp_path / "a/model")
    )
    for year in ("second", "third"):
        settings = SHORT | {"start_from": model, "sites.north.role": "external"}
        run = wardround.train(phantom_study, tmp_path / year, overrides=settings)
        assert json.loads((run.folder / "details.json").read_text())["north"]["patients"] == 8
        card, model = (run.model / "README.md").read_text(), run.model
        assert "| north | trained an earlier model;" in card and "trained by north, south" in card
        assert "| unseen | external: only tested on" in card
        assert "It trained an earlier model" in run.report.read_text()
    found = wardround.evaluate(model, phantom_study.parent / "north", tmp_path / "out")["mean"]
    assert found["map50"] == pytest.approx(run.metrics["sites"]["north"]["map50"])


@pytest.mark.parametrize("lists_scans", [True, False])
def test_a_renamed_site_is_known_by_its_data(detect_run, phantom_study, tmp_path, lists_scans):
    earlier = shutil.copytree(detect_run.folder, tmp_path / "earlier")
    for record in [] if lists_scans else earlier.glob("sites/*/trained-on.json"):
        record.unlink()  # as in a run of 0.2.0
    folder = shutil.copytree(phantom_study.parent, tmp_path / "study")
    study = folder / "study.toml"
    study.write_text(study.read_text().replace("sites.north.data", "sites.other.data"))
    settings = SHORT | {"start_from": earlier / "model", "sites.other.role": "external"}
    run = wardround.train(study, tmp_path / "run", overrides=settings)
    assert json.loads((run.folder / "details.json").read_text())["other"]["patients"] == 8
    assert "| other | trained an earlier model;" in (run.model / "README.md").read_text()


def test_no_class_begins_with_the_weights_of_another(detect_run, phantom_study, tmp_path):
    classes = json.loads((detect_run.model / "model.json").read_text())["plan"]["classes"]
    settings = SHORT | {"start_from": detect_run.model, "detect.classes": classes[::-1]}
    with pytest.raises(wardround.InputError, match="classes are in another order"):
        wardround.train(phantom_study, tmp_path / "run", overrides=settings)
