import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import wardround
from wardround.core.runtime import choose_runtime
from wardround.core.study.reading import read_study
from wardround.core.study.size import StudySize
from wardround.core.study.sizing import plan_sizing
from wardround.encoders.vit import VisionTransformer, VitShape
from wardround.tasks.detect.boxes import iou
from wardround.tasks.detect.model import Detector
from wardround.tasks.detect.task import DetectTask

pytestmark = pytest.mark.usefixtures("quick_reports")


def test_the_default_recipe_learns_an_unseen_scanner(detect_run):
    assert detect_run.metrics["sites"]["unseen"]["map50"] > 0.8


def test_the_paper_recipe_learns(phantom_study, tiny_encoder, tmp_path, monkeypatch):
    # A narrow head trains in a third of the time. The next test checks the paper's widths.
    for name, width in (("_WIDTH", 64), ("_CLASS_WIDTH", 32)):
        monkeypatch.setattr(f"wardround.tasks.detect.heads.yolo.{name}", width)
    # Fewer rounds end on the steep part of the curve, where the seed decides the score.
    settings = {"recipe": "paper", "detect.encoder": tiny_encoder, "detect.learning_rate": 0.003}
    settings["federation"] = {"rounds": 10, "validate_every": 10}
    run = wardround.train(phantom_study, tmp_path / "run", overrides=settings)
    assert run.metrics["mean"]["map50"] > 0.6


@pytest.mark.parametrize(("tuning", "millions"), [("lora", 2.9), ("full", 24.4), ("frozen", 2.3)])
def test_the_papers_parameter_counts(phantom_study, tuning, millions):
    options = read_study(phantom_study, ["recipe=paper", f"detect.tuning={tuning}"]).options
    dinov2_small = VitShape(384, 12, 6, 1536, 14, 37, 0, 1e-6, (0.5,) * 3, (0.5,) * 3)
    detector = Detector(VisionTransformer(dinov2_small), 1, options, choose_runtime("cpu"))
    trainable = sum(p.numel() for p in detector.parameters() if p.requires_grad)
    assert round(trainable / 1e6, 1) == millions


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        (["recipe=paper"], {"adapters", "head"}),
        (["recipe=paper", "compute.precision=bf16"], {"adapters", "head"}),
        (
            ["recipe=paper", "detect.tuning=full", "federation.algorithm=fedprox"],
            {"encoder", "head"},
        ),
        (["recipe=paper", "detect.tuning=frozen", "federation.compression=int8"], {"head"}),
        (["detect.tuning=lora", 'detect.classes=["cerebellum"]'], {"adapters", "head"}),
        (["detect.tuning=full", "federation.compression=int8"], {"encoder", "head"}),
        (["compute.precision=bf16"], {"head"}),
    ],
)
def test_each_arm_stores_what_it_trained_and_loads_again(
    small_phantom_study, tmp_path, settings, parts
):
    run = wardround.train(small_phantom_study, tmp_path / "run", overrides=settings)
    tensors = load_file(run.model / "model.safetensors")
    assert {name.partition(".")[0] for name in tensors} == parts
    assert {tensor.dtype for tensor in tensors.values()} <= {torch.float32, torch.int64}
    assert all(tensor.any() for name, tensor in tensors.items() if name.endswith(".b"))
    image = small_phantom_study.parent / "unseen/images/phantom-000.png"
    assert wardround.predict(run.model, image, tmp_path / "out", min_score=0).results


def test_a_sites_own_numbering_of_classes_changes_nothing(small_phantom_study, tmp_path):
    south = shutil.copytree(small_phantom_study.parent / "south", tmp_path / "south")
    (south / "data.yaml").write_text("names: [Cerebellum, corpus callosum]")
    for file in (south / "labels").iterdir():
        file.write_text(
            "".join(f"{1 - int(row[0])}{row[1:]}\n" for row in file.read_text().splitlines())
        )
    models = [
        wardround.train(
            small_phantom_study, tmp_path / name, overrides=["compute.device=cpu", *extra]
        ).model
        for name, extra in (("clean", []), ("renumbered", [f"sites.south.data='{south}'"]))
    ]
    assert len({(model / "model.safetensors").read_bytes() for model in models}) == 1


def test_a_mended_study_may_use_the_folder_of_its_failed_start(small_phantom_study, tmp_path):
    other = shutil.copytree(small_phantom_study.parent / "unseen", tmp_path / "other")
    (other / "data.yaml").write_text("names: [liver, kidney]")
    with pytest.raises(wardround.InputError, match="'unseen': The data labels none"):
        wardround.train(
            small_phantom_study, tmp_path / "run", overrides=[f"sites.unseen.data='{other}'"]
        )
    assert wardround.train(small_phantom_study, tmp_path / "run").finished


def test_boxes_are_in_the_pixels_of_the_image_as_displayed(detect_run, phantom_study, tmp_path):
    site, exif = phantom_study.parent / "unseen", Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "in/deep").mkdir(parents=True)
    with Image.open(site / "images/phantom-001.png") as image:
        turned = image.resize((816, 576)).transpose(Image.Transpose.ROTATE_90)
    turned.convert("RGB").save(tmp_path / "in/deep/é 1.JPG", exif=exif)
    results = wardround.predict(detect_run.model, tmp_path / "in", tmp_path / "out").results
    _, x, y, width, height = np.loadtxt(site / "labels/phantom-001.txt")[0] * [
        1,
        816,
        576,
        816,
        576,
    ]
    best = next(row for row in results if row["label"] == "corpus_callosum")
    true = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    assert best["file"] == "deep/é 1.JPG"
    assert iou(torch.tensor(best["box"]), torch.tensor(true)) > 0.5
    assert json.loads((tmp_path / "out/detections.json").read_bytes()) == results


def test_no_file_name_or_image_stays_outside_the_sites_folders(detect_run):
    files = [path for path in detect_run.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if "cache" in path.relative_to(detect_run.folder).parts]
    assert not [
        path for path in files if "sites" not in path.parts and b"phantom-" in path.read_bytes()
    ]
    assert detect_run.site("north").stat().st_mode & 0o077 == 0


def test_an_earlier_model_cannot_bring_batch_norm_into_a_private_study(phantom_study):
    study = read_study(phantom_study, ["privacy.epsilon=8"])
    with pytest.raises(wardround.InputError, match="BatchNorm"):
        plan_sizing(study, DetectTask(), {"north": 3000, "south": 3000}, False, {"head": "yolo"})


def test_a_small_private_study_is_refused_before_it_spends_anything(phantom_study, tmp_path):
    with pytest.raises(wardround.InputError, match="needs 5,000 training images, and this study"):
        wardround.train(phantom_study, tmp_path / "run", overrides=["privacy.epsilon=8"])
    assert not list(tmp_path.rglob("ledger.json"))
    checked = wardround.check(phantom_study, tmp_path / "check", overrides=["privacy.epsilon=8"])
    assert "needs 5,000" in checked.problems[0]


def test_more_images_get_more_steps_and_a_wider_head(phantom_study):
    options = read_study(phantom_study).options
    plans = [DetectTask().sized_for(options, StudySize({"a": n})) for n in (75, 300, 2400, 9600)]
    steps = [plan["federation"]["rounds"] * plan["federation"]["local_steps"] for plan in plans]
    assert steps == pytest.approx([800, 1600, 3200, 6400], rel=0.01)
    assert [plan["detect"]["head_width"] for plan in plans] == [32, 32, 32, 48]


@pytest.mark.parametrize(
    ("setting", "encoders"),
    [
        ("seed=1", []),
        ("detect.encoder=shelf/dinov2-small", []),
        ("detect.use_encoder=true", ["dinov2-small"]),
        ("detect.encoder=lab/fetal-vit", ["fetal-vit"]),
        ("detect.tuning=lora", ["dinov2-small"]),
        ("detect.head=fine", ["dinov2-small"]),
        ("recipe=paper", ["dinov2-small"]),
    ],
)
def test_an_encoder_is_used_only_if_the_study_asks_for_one(phantom_study, setting, encoders):
    options = read_study(phantom_study, [setting]).options
    assert [Path(name).name for name in options.encoders()] == encoders


def test_the_encoder_of_an_earlier_model_is_kept_and_fetched(
    small_phantom_study, tiny_encoder, tmp_path, monkeypatch
):
    shutil.copytree(tiny_encoder, tmp_path / "shelf/dinov2-small")
    monkeypatch.setenv("WARDROUND_ENCODERS", str(tmp_path / "shelf"))
    usual = {"detect.encoder": "facebook/dinov2-small"}
    assert wardround.fetch(small_phantom_study, tmp_path / "none", overrides=usual) == []
    earlier = wardround.train(
        small_phantom_study, tmp_path / "earlier", overrides=usual | {"detect.use_encoder": True}
    )
    later = usual | {"start_from": earlier.model}
    fetched = wardround.fetch(small_phantom_study, tmp_path / "one", overrides=later)
    assert fetched == [tmp_path / "one/dinov2-small"]
    model = wardround.train(small_phantom_study, tmp_path / "later", overrides=later).model
    assert any(name.startswith("head.features.") for name in load_file(model / "model.safetensors"))

    tested = usual | {"evaluate": [str(model), str(earlier.model)]}
    fetched = wardround.fetch(small_phantom_study, tmp_path / "two", overrides=tested)
    assert fetched == [tmp_path / "two/dinov2-small"]
    without = later | {"detect.use_encoder": False}
    with pytest.raises(
        wardround.InputError, match="needs a pretrained encoder that this study lacks"
    ):
        wardround.train(small_phantom_study, tmp_path / "without", overrides=without)


def test_the_card_says_that_the_default_has_no_encoder(detect_run):
    assert "It has no pretrained encoder" in (detect_run.model / "README.md").read_text()


def test_a_model_without_an_encoder_cannot_gain_one(small_phantom_study, detect_run, tmp_path):
    with pytest.raises(
        wardround.InputError, match="lacks a pretrained encoder that this study uses"
    ):
        wardround.train(
            small_phantom_study, tmp_path / "run", overrides={"start_from": detect_run.model}
        )
