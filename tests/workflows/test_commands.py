import json
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from wardround.cli.commands import app
from wardround.core.study.reading import read_study


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def test_help_does_not_import_torch():
    script = "import sys, wardround.cli.commands; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_init_writes_a_study_whose_comments_are_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("init", "detect").exit_code == 0
    path = tmp_path / "study.toml"
    as_written = read_study(path)
    path.write_text(re.sub(r"^# (\w+ = )", r"\1", path.read_text(), flags=re.MULTILINE))
    uncommented = read_study(path)
    assert uncommented.federation.rounds == as_written.federation.rounds
    assert uncommented.options.image_size == as_written.options.image_size
    again = run("init", "detect")
    assert again.exit_code == 2
    assert read_study(path) == uncommented


def test_demo_trains_and_predicts(tmp_path, monkeypatch):
    monkeypatch.setattr("wardround.tasks.detect.task._DEMO_PATIENTS", 15)
    settings = ["detect.image_size=64", "federation.rounds=1"]
    result = run("demo", "detect", "--out", tmp_path, *(w for s in settings for w in ("--set", s)))
    assert result.exit_code == 0
    assert "mean of training sites" in result.stdout
    assert "A picture of the detect demo's results" in result.output
    assert len(list((tmp_path / "detect/predictions/overlays").iterdir())) == 15


def test_wrong_input_is_a_message_and_status_2(tmp_path, phantom_study):
    result = run(
        "train", phantom_study, "--out", tmp_path / "run", "--set", "sites.north.data='[/b]'"
    )
    assert result.exit_code == 2
    assert "Site 'north'" in result.stderr
    assert "[/b] is not a folder" in result.stderr


def test_one_bad_file_is_named_and_the_others_are_done(detect_run, phantom_study, tmp_path):
    scans = shutil.copytree(phantom_study.parent / "unseen/images", tmp_path / "scans")
    (scans / "cut.png").write_bytes((scans / "phantom-000.png").read_bytes()[:500])
    (scans / "._phantom-000.png").write_bytes(b"resource fork")
    for _ in range(2):  # the second time, the first's overlays lie among the scans
        result = run("predict", detect_run.model, scans, "--out", scans / "results")
        assert result.exit_code == 2
        assert "cut.png cannot be decoded" in result.stderr
        assert len(list((scans / "results/overlays").iterdir())) == 12


def test_min_score_overrides_the_validated_threshold(detect_run, phantom_study, tmp_path):
    image = phantom_study.parent / "unseen/images/phantom-001.png"
    own = json.loads((detect_run.model / "model.json").read_text())["calibration"]["min_scores"]
    found = []
    for words in ((), ("--min-score", 0)):
        assert run("predict", detect_run.model, image, "--out", tmp_path, *words).exit_code == 0
        found.append(json.loads((tmp_path / "detections.json").read_text()))
    sure = [row for row in found[1] if row["score"] >= own[row["label"]]]
    assert len(sure) < len(found[1])
    # Boxes are refined in batches, whose size may change the last rounded digit.
    assert found[0] == [row | {"box": pytest.approx(row["box"], abs=0.011)} for row in sure]
    assert {(row["file"], row["frame"]) for row in found[1]} == {("phantom-001.png", 0)}
    with Image.open(tmp_path / "overlays/phantom-001.png.overlay.png") as overlay:
        red, green, _ = overlay.getpixel(tuple(map(int, found[1][-1]["box"][:2])))
    assert red != green
    assert (
        run("predict", detect_run.model, image, "--out", tmp_path, "--min-score", 50).exit_code == 2
    )


@pytest.mark.parametrize(("site", "words"), [("unseen", ()), ("north", ("--split", "test"))])
def test_evaluate_repeats_the_runs_scores(detect_run, phantom_study, tmp_path, site, words):
    result = run(
        "evaluate", detect_run.model, phantom_study.parent / site, "--out", tmp_path, *words
    )
    assert result.exit_code == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (
        metrics["mean"]
        == metrics["sites"][site]
        == pytest.approx(detect_run.metrics["sites"][site])
    )


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "cannot be read"),
        ("model.safetensors", lambda content: content[:-4] + bytes(4), "not the ones"),
        ("model.json", lambda content: content[:50], "not valid JSON"),
        ("model.json", lambda content: b"[]", "does not describe one"),
        ("model.json", lambda content: content.replace(b'"format": 2', b'"format": 9'), "later"),
        ("model.json", lambda content: content.replace(b'"pyramid"', b'"yolo"'), "damaged"),
        ("model.json", lambda content: content.replace(b'"min_score"', b'"x"'), "damaged"),
        ("model.json", lambda text: text.replace(b'"cerebellum"', b"null"), "damaged"),
    ],
)
def test_a_damaged_model_is_a_clear_error(
    detect_run, phantom_study, tmp_path, file, damage, message
):
    model = shutil.copytree(detect_run.model, tmp_path / "model")
    (model / file).write_bytes(damage((model / file).read_bytes()))
    result = run("predict", model, phantom_study.parent / "unseen", "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert message in result.stderr
