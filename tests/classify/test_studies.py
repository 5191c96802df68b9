import csv
import json
import os
import shutil
from unittest.mock import Mock

import highdicom as hd
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scan_files import write_dicom
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import wardround
from wardround.cli.commands import app
from wardround.imaging.tables import write_table
from wardround.tasks.classify.image_encoder import ImageEncoder
from wardround.tasks.classify.phantom import LABELS

pytestmark = pytest.mark.usefixtures("quick_reports")

SHORT = {"federation.rounds": 2, "federation.local_steps": 2}


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def last_round(run):
    return json.loads((run.folder / "rounds.jsonl").read_text().splitlines()[-1])["sites"]


def test_it_learns_with_and_without_reports(classify_run):
    unseen, south = (classify_run.metrics["sites"][name] for name in ("unseen", "south"))
    assert unseen["auc"] > unseen["auc_image_only"] > 0.75
    assert unseen["imputation_ece"] < 0.1
    assert (south["auc"], south["imputation_ece"]) == (south["auc_image_only"], None)
    trained_imputer = {
        s: r["examples_by_part"]["imputer"] for s, r in last_round(classify_run).items()
    }
    assert trained_imputer == {"north": 72, "south": 0, "west": 0}


@pytest.mark.parametrize(("words", "metric"), [([], "auc"), (["--no-reports"], "auc_image_only")])
def test_predictions_give_the_runs_score(classify_run, chest_study, tmp_path, words, metric):
    site = chest_study.parent / "unseen"
    result = CliRunner().invoke(
        app, ["predict", str(classify_run.model), str(site), "--out", str(tmp_path), *words]
    )
    assert result.exit_code == 0
    found, true = rows_of(tmp_path / "predictions.csv"), rows_of(site / "cases.csv")
    assert [row["image"] for row in found] == [row["image"] for row in true]
    assert {row["report_used"] for row in found} == {str(not words)}
    assert all(0 < float(row["uncertainty"]) < 1 for row in found)
    auc = roc_auc_score(
        *([[float(row[k]) for k in LABELS] for row in rows] for rows in (true, found))
    )
    assert auc == pytest.approx(classify_run.metrics["sites"]["unseen"][metric], abs=0.01)


def test_evaluate_repeats_the_runs_scores(classify_run, chest_study, tmp_path):
    metrics = wardround.evaluate(classify_run.model, chest_study.parent / "unseen", tmp_path)
    assert metrics["mean"]["auc"] == pytest.approx(classify_run.metrics["sites"]["unseen"]["auc"])


def test_predict_needs_no_table_and_no_labels(classify_run, chest_study, tmp_path):
    scans = tmp_path / "scans"
    scans.mkdir()
    shutil.copy(chest_study.parent / "unseen/images/phantom-000.png", scans / "=1+1.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (99, 99), np.uint8)).save(
        scans / "noise.png"
    )
    (scans / "cut.png").write_bytes(b"")
    done = wardround.predict(classify_run.model, scans, tmp_path / "out")
    assert [row["image"] for row in rows_of(done.file)] == ["'=1+1.png", "noise.png"]
    assert len(done.problems) == 1
    sound, noise = done.results
    assert noise["uncertainty"] > max(0.8, sound["uncertainty"])

    (scans / "cases.csv").write_text("image,report\nnoise,There is a nodule\ngone.png,\n")
    done = wardround.predict(classify_run.model, scans, tmp_path / "with-table")
    assert [(row["image"], row["report_used"]) for row in done.results] == [
        ("noise", True),
        ("=1+1.png", False),
    ]
    assert done.results[1] == pytest.approx(sound, abs=0.02)
    assert "no image 'gone.png'" in done.problems[0]


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"classify.missing_text": m}
            for m in ("probabilistic", "deterministic", "mean", "zeros", "image-only")
        ),
        {"compute.precision": "bf16", "classify.train_encoders": True},
    ],
)
@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_each_method_trains_and_predicts(
    small_chest_study, tiny_resnet, tmp_path, recipe, settings
):
    encoder = {"classify.image_encoder": tiny_resnet} if recipe == "paper" else {}
    run = wardround.train(
        small_chest_study,
        tmp_path / "run",
        overrides={"recipe": recipe} | SHORT | encoder | settings,
    )
    results = wardround.predict(
        run.model, small_chest_study.parent / "unseen", tmp_path / "out"
    ).results
    method = settings.get("classify.missing_text", "probabilistic")
    assert results[0]["report_used"] == (method != "image-only")
    assert (last_round(run)["west"]["uncertainty"] is not None) == (method == "probabilistic")


def test_the_paper_recipe_learns(chest_study, tmp_path):
    settings = {"recipe": "paper", "federation.rounds": 5, "classify.learning_rate": 1e-3}
    settings |= {
        "sites.south.reports": True,
        "classify.text_pooling": "sentences",
        "sites.west.role": "external",
    }
    run = wardround.train(chest_study, tmp_path / "run", overrides=settings)
    assert run.metrics["sites"]["unseen"]["auc"] > 0.7


def test_trained_encoders_change_and_are_stored(small_chest_study, tiny_text_encoder, tmp_path):
    run = wardround.train(
        small_chest_study, tmp_path / "run", overrides=SHORT | {"classify.train_encoders": True}
    )
    name = "embeddings.word_embeddings.weight"
    trained = load_file(run.model / "model.safetensors")[f"text_encoder.network.{name}"]
    assert not torch.equal(trained, load_file(tiny_text_encoder / "model.safetensors")[name])


def test_adapters_learn_and_the_encoder_is_not_sent(small_chest_study, tiny_resnet, tmp_path):
    settings = SHORT | {"classify.adapter_rank": 2}
    run = wardround.train(small_chest_study, tmp_path / "run", overrides=settings)
    stored = load_file(run.model / "model.safetensors")
    assert stored["adapters.0.value.b"].any() and not [n for n in stored if "encoder" in n]
    metrics = wardround.evaluate(
        run.model, small_chest_study.parent / "unseen", tmp_path / "scores"
    )
    assert 0 < metrics["mean"]["auc"] == pytest.approx(run.metrics["sites"]["unseen"]["auc"])
    settings["classify.image_encoder"] = tiny_resnet
    with pytest.raises(wardround.InputError, match="adapter_rank needs a vision transformer"):
        wardround.train(small_chest_study, tmp_path / "resnet", overrides=settings)


def test_adapters_train_in_bf16(small_chest_study, tmp_path):
    settings = {"classify.adapter_rank": 2, "classify.missing_text": "image-only"}
    settings |= SHORT | {"compute.precision": "bf16"}
    run = wardround.train(small_chest_study, tmp_path / "run", overrides=settings)
    assert load_file(run.model / "model.safetensors")["adapters.0.query.b"].any()


def test_a_study_that_starts_from_an_older_model_keeps_its_features(small_chest_study, tmp_path):
    older = {"image_pooling": "regions", "shared_evidence": False}
    first = wardround.train(
        small_chest_study, tmp_path / "a", overrides=SHORT | {"classify": older}
    )
    run = wardround.train(
        small_chest_study, tmp_path / "b", overrides=SHORT | {"start_from": first.model}
    )
    assert older.items() <= json.loads((run.model / "model.json").read_text())["options"].items()


def test_a_degraded_site_gets_a_lower_weight(chest_study, classify_run, tmp_path):
    west, rng = (
        shutil.copytree(chest_study.parent / "west", tmp_path / "west"),
        np.random.default_rng(0),
    )
    for file in (west / "images").iterdir():
        Image.fromarray(rng.integers(0, 255, (32, 32), np.uint8)).save(file)
    run = wardround.train(
        chest_study,
        tmp_path / "run",
        overrides={"sites.west.data": west, "federation.faulty_sites": "keep"},
    )
    assert last_round(run)["west"]["weight"] < 0.7 * last_round(classify_run)["west"]["weight"]


def test_features_are_computed_once_and_again_when_their_source_changes(
    small_chest_study, tiny_resnet, tmp_path, monkeypatch
):
    west, encoded, forward = (
        shutil.copytree(small_chest_study.parent / "west", tmp_path / "west"),
        [],
        ImageEncoder.forward,
    )
    monkeypatch.setattr(
        ImageEncoder,
        "forward",
        lambda self, images: encoded.extend(images) or forward(self, images),
    )

    def images_encoded(name, **changes):
        encoded.clear()
        settings = SHORT | {"sites.west.data": west, "classify": changes}
        wardround.train(
            small_chest_study, tmp_path / name, overrides=settings, cache=tmp_path / "cache"
        )
        return len(encoded)

    assert (images_encoded("first"), images_encoded("again")) == (56, 0)
    Image.new("L", (9, 9)).save(west / "images/phantom-000.png")
    assert images_encoded("new file") == 1
    assert images_encoded("new size", image_size=42) == 56
    assert images_encoded("new encoder", image_encoder=str(tiny_resnet)) == 56
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "cache").rglob("*")] == [0] * 8


def test_a_few_reports_neither_train_nor_are_scored(chest_study, tmp_path):
    west = shutil.copytree(chest_study.parent / "west", tmp_path / "west")
    table = (west / "cases.csv").read_text()
    for split in ("train", "test"):
        table = table.replace(f"{split},,", f"{split},Jane Doe has a nodule,", 1)
    (west / "cases.csv").write_text(table)
    runs = [
        wardround.train(
            chest_study, tmp_path / name, overrides=SHORT | extra | {"compute.device": "cpu"}
        )
        for name, extra in (("none", {}), ("few", {"sites.west.data": west}))
    ]
    assert len({(run.model / "model.safetensors").read_bytes() for run in runs}) == 1
    assert runs[1].metrics["sites"]["west"]["auc"] is None
    assert not [f for f in runs[1].folder.rglob("*") if f.is_file() and b"Jane" in f.read_bytes()]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_resumed_run_equals_an_unbroken_one(small_chest_study, tmp_path, monkeypatch, recipe):
    settings = SHORT | {"recipe": recipe, "compute.device": "cpu"}
    whole = wardround.train(small_chest_study, tmp_path / "whole", overrides=settings)
    for stop_at in (3, 5):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "fsync", Mock(side_effect=[None] * stop_at + [KeyboardInterrupt]))
            wardround.train(small_chest_study, tmp_path / "broken", overrides=settings)
    broken = wardround.train(small_chest_study, tmp_path / "broken", overrides=settings)
    assert (broken.model / "model.safetensors").read_bytes() == (
        whole.model / "model.safetensors"
    ).read_bytes()


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("report", ["", "See the nodule archive"])
def test_a_model_that_learnt_no_reports_reads_none(small_chest_study, tmp_path, recipe, report):
    north = shutil.copytree(small_chest_study.parent / "north", tmp_path / "north")
    rows = [row | {"report": report} for row in rows_of(north / "cases.csv")]
    write_table(north / "cases.csv", list(rows[0]), rows)
    run = wardround.train(
        small_chest_study,
        tmp_path / "run",
        overrides=SHORT | {"recipe": recipe, "sites.north.data": north},
    )
    unseen = run.metrics["sites"]["unseen"]
    assert unseen["auc"] is not None
    assert (unseen["auc"], unseen["imputation_ece"]) == (unseen["auc_image_only"], None)
    results = wardround.predict(
        run.model, small_chest_study.parent / "unseen", tmp_path / "out"
    ).results
    assert not any(row["report_used"] for row in results)


def test_one_patients_lone_finding_is_not_in_the_update(chest_study, tmp_path):
    models = set()
    for lone in ("1", ""):
        west = shutil.copytree(chest_study.parent / "west", tmp_path / f"west{lone}")
        rows = [
            row | {"Nodule": "0" if n else lone}
            for n, row in enumerate(rows_of(west / "cases.csv"))
        ]
        write_table(west / "cases.csv", list(rows[0]), rows)
        settings = SHORT | {"sites.west.data": west, "compute.device": "cpu"}
        run = wardround.train(chest_study, tmp_path / f"run{lone}", overrides=settings)
        models.add((run.model / "model.safetensors").read_bytes())
    assert len(models) == 1


def test_demo_and_init(tmp_path, tiny_encoder, tiny_text_encoder, monkeypatch):
    monkeypatch.setattr("wardround.tasks.classify.task._DEMO_PATIENTS", 15)
    encoders = {
        "image_encoder": str(tiny_encoder),
        "text_encoder": str(tiny_text_encoder),
        "image_size": 42,
    }
    done = wardround.demo("classify", tmp_path, overrides=SHORT | {"classify": encoders})[
        "classify"
    ]
    assert done.predictions.inputs == 15
    with pytest.raises(wardround.InputError, match="first-hospital is not a folder"):
        wardround.train(wardround.init("classify", tmp_path), tmp_path / "run")


def test_dicom_and_clips_are_their_png_twins(classify_run, chest_study, tmp_path):
    scans = [np.asarray(Image.open(p)) for p in sorted(chest_study.parent.glob("unseen/*/*"))[:3]]
    write_dicom(tmp_path / "in/clip.dcm", np.stack(scans))
    write_dicom(tmp_path / "in/inverted", 255 - scans[1], "MONOCHROME1")
    Image.fromarray(scans[1]).save(tmp_path / "in/plain.png")
    done = wardround.predict(classify_run.model, tmp_path / "in", tmp_path, precision="fp32")
    *clip, inverted, plain = ([row[label] for label in LABELS] for row in done.results)
    assert [row["frame"] for row in rows_of(done.file)] == ["0", "1", "2", "0", "0"]
    assert clip[1] == pytest.approx(plain, abs=1e-4)
    assert inverted == pytest.approx(plain, abs=1e-4)
    assert [best["frame"] for best in done.best_frames] == np.argmax(clip, 0).tolist()
    report = hd.sr.srread(tmp_path / "reports/inverted.sr.dcm").content
    assert {
        group.tracking_identifier: group.get_measurements()[0].value
        for group in report.get_image_measurement_groups()
    } == dict(zip(LABELS, inverted, strict=True))
    assert (tmp_path / "overlays/inverted.overlay.png").exists()


def test_long_reports_are_cut_and_counted(classify_run, chest_study, tmp_path, caplog):
    (tmp_path / "in").mkdir()
    shutil.copy(chest_study.parent / "unseen/images/phantom-000.png", tmp_path / "in/a.png")
    (tmp_path / "in/cases.csv").write_text(f"image,report\na,{'nodule ' * 900}")
    assert wardround.predict(classify_run.model, tmp_path / "in", tmp_path).results[0][
        "report_used"
    ]
    assert "1 texts were longer" in caplog.text


def test_with_epsilon_it_still_learns_and_only_reports_pay_for_the_text(
    chest_study, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "wardround.federation.differential_privacy.ledger.new_secret", lambda: bytes(16)
    )
    settings = {"privacy.epsilon": 300, "federation.rounds": 10, "classify.learning_rate": 6}
    run = wardround.train(chest_study, tmp_path / "run", overrides=settings)
    assert run.metrics["sites"]["unseen"]["auc_image_only"] > 0.6
    ledgers = [json.loads((run.site(s) / "ledger.json").read_text()) for s in ("north", "west")]
    assert [len(ledger["spent"]) for ledger in ledgers] == [3, 2]
    scan = chest_study.parent / "unseen/images/phantom-000.png"
    assert wardround.predict(run.model, scan, tmp_path / "p").inputs == 1


def test_evaluating_one_split_encodes_no_other(classify_run, chest_study, tmp_path, monkeypatch):
    honest, encoded = ImageEncoder.forward, []
    monkeypatch.setattr(
        ImageEncoder, "forward", lambda self, some: encoded.extend(some) or honest(self, some)
    )
    wardround.evaluate(classify_run.model, chest_study.parent / "north", tmp_path, split="test")
    assert len(encoded) == 12


def test_a_dicom_report_asserts_only_what_is_present(classify_run, chest_study, tmp_path):
    table = rows_of(chest_study.parent / "unseen/cases.csv")[:20]
    for number, row in enumerate(table):
        scan = np.asarray(Image.open(chest_study.parent / "unseen" / row["image"]))
        write_dicom(tmp_path / f"in/{number}.dcm", scan)
    lines = "".join(f"{n}.dcm,{row['report'] * (n % 2)}\n" for n, row in enumerate(table))
    (tmp_path / "in/cases.csv").write_text(f"image,report\n{lines}")
    # The codes of SNOMED CT, in DICOM's context group 240.
    codes, seen = {"present": "52101004", "absent": "272519000", "unsure": "373068000"}, set()
    for row in wardround.predict(classify_run.model, tmp_path / "in", tmp_path / "out").results:
        report = hd.sr.srread(tmp_path / f"out/reports/{row['image']}.sr.dcm").content
        for label, group in zip(LABELS, report.get_image_measurement_groups(), strict=True):
            (evaluation,), answer = group.get_qualitative_evaluations(), row[f"answer/{label}"]
            assert (evaluation.name.meaning, evaluation.value.value) == (label, codes[answer])
            assert (group.finding_type is not None) == (answer == "present")
            seen.add(answer)
    assert seen == codes.keys()


def test_a_label_that_few_sites_know_is_reported_as_not_hidden(chest_study, tmp_path):
    study = shutil.copytree(chest_study.parent, tmp_path / "study") / "study.toml"
    for site, cell in (("north", "1"), ("south", "")):
        header, *rows = (table := study.parent / site / "cases.csv").read_text().splitlines()
        table.write_text("\n".join([f"{header},hiv", *(f"{row},{cell}" for row in rows)]))
    with pytest.raises(wardround.InputError, match=r"'north'.*predict: hiv"):
        wardround.train(study, tmp_path / "run")
    settings = {"classify.labels": [*LABELS, "hiv"], "federation.rounds": 1}
    run = wardround.train(study, tmp_path / "run", overrides=settings)
    assert "the output hiv (north)." in (run.model / "README.md").read_text()


def test_weights_are_not_carried_into_a_network_that_reads_them_otherwise(
    small_chest_study, tmp_path
):
    paper = SHORT | {"recipe": "paper", "classify.standardised_attention": False}
    first = wardround.train(small_chest_study, tmp_path / "a", overrides=paper)
    with pytest.raises(wardround.InputError, match="standardised_attention = false"):
        wardround.train(
            small_chest_study,
            tmp_path / "b",
            overrides=SHORT | {"recipe": "paper", "start_from": first.model},
        )
