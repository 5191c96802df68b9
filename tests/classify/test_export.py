import pytest
from PIL import Image
from standalone import exported

import wardround
from wardround.imaging.tables import write_table

pytestmark = pytest.mark.usefixtures("quick_reports")


@pytest.mark.parametrize("recipe", ["default", "paper", "adapters"])
def test_the_example_gives_predicts_answers(
    classify_run, small_chest_study, tiny_resnet, tmp_path, recipe
):
    run = classify_run
    if recipe == "paper":
        settings = {"recipe": recipe, "federation.rounds": 1, "classify.image_encoder": tiny_resnet}
        settings["classify.missing_text"] = "image-only"
        run = wardround.train(small_chest_study, tmp_path / "run", overrides=settings)
    elif recipe == "adapters":
        settings = {"federation.rounds": 2, "classify.adapter_rank": 2}
        settings["classify.missing_text"] = "image-only"
        run = wardround.train(small_chest_study, tmp_path / "run", overrides=settings)
    example = exported(run, tmp_path / "onnx")
    reports = ["", "", "No effusion.\nThe heart  is enlarged; 3.", "nodule " * 99, "7", "Pending"]
    rows = [{"image": f"{n}.png", "report": report} for n, report in enumerate(reports)]
    (scans := tmp_path / "in").mkdir()
    write_table(scans / "cases.csv", ["image", "report"], rows)
    for row, file in zip(
        rows, sorted(small_chest_study.parent.glob("unseen/images/*")), strict=False
    ):
        Image.open(file).save(scans / row["image"])
    done = wardround.predict(run.model, scans, tmp_path / "out", precision="fp32")
    for row, ours in zip(rows, done.results, strict=True):
        theirs = example["classify"](Image.open(scans / row["image"]), row["report"])
        for label, finding in theirs["findings"].items():
            assert finding["probability"] == pytest.approx(ours[label], abs=1e-3)
            assert finding["answer"] == ours[f"answer/{label}"]
            assert finding["positive"] is ours[f"positive/{label}"]
        assert theirs["distance"] == pytest.approx(done.distances[row["image"]], rel=1e-2)
