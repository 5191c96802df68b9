import numpy as np
import pytest
from PIL import Image
from standalone import exported

import wardround

pytestmark = pytest.mark.usefixtures("quick_reports")


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_example_gives_predicts_boxes(detect_run, small_phantom_study, tmp_path, recipe):
    run = detect_run
    if recipe == "paper":
        settings = {"recipe": recipe, "federation.local_steps": 20}
        run = wardround.train(small_phantom_study, tmp_path / "run", overrides=settings)
    example = exported(run, tmp_path / "onnx")
    example["MODEL"] |= {"min_score": 0.002, "min_scores": [0.002, 0.002]}
    scan = Image.open(min(small_phantom_study.parent.glob("unseen/images/*")))
    for size in (scan.size, (150, 410)):
        scan.resize(size).save(file := tmp_path / "scan.png")
        done = wardround.predict(
            run.model, file, tmp_path / str(size), min_score=0.002, precision="fp32"
        )
        found = example["detect"](Image.open(file))
        ours, theirs = (
            np.array([[*box["box"], 100 * box["score"]] for box in boxes])
            for boxes in (done.results, found["detections"])
        )
        # Boxes of nearly equal score may come in either order.
        assert np.abs(ours[:2, None] - theirs).max(2).min(1).max() < 0.05
        assert found["distance"] == pytest.approx(done.distances["scan.png"], rel=1e-3)
