"""examples/segment, found by the entry point that its pyproject.toml declares."""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wardround

EXAMPLE = Path(__file__).parents[2] / "examples" / "segment"
pytestmark = pytest.mark.usefixtures("quick_reports")

SHORT = {"federation.rounds": 2, "federation.local_steps": 2}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segment")
    (info := folder / "wardround_segment-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: wardround-segment\nVersion: 0.1\n")
    declared = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    ((group, entries),) = declared.items()
    (info / "entry_points.txt").write_text(f"[{group}]\nsegment = {entries['segment']}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.syspath_prepend(EXAMPLE)
        yield wardround.demo("segment", folder / "demo")["segment"]


def test_it_trains_predicts_and_gets_intervals_a_review_and_a_card(demo):
    assert demo.run.metrics["sites"]["unseen"]["dice"] > 0.8
    found = np.asarray(Image.open(demo.predictions.file / "unseen-0.png.mask.png"))
    true = np.asarray(Image.open(demo.study.parent / "data/unseen/masks/unseen-0.png"))
    assert (found != true).mean() < 0.04
    assert "95% interval" in demo.run.report.read_text()
    assert "Worst cases" in (demo.run.site("unseen") / "review.html").read_text()
    card, dice = (
        (demo.run.model / "README.md").read_text(),
        demo.run.metrics["sites"]["unseen"]["dice"],
    )
    assert "It outlines one structure" in card and ".png" not in card
    assert f"| unseen | 60 | {dice:.3f} (0." in card and "| federation.rounds | 8 |" in card


def test_the_demo_of_all_tasks_passes_over_one_that_has_none(demo, toy_study, monkeypatch):
    monkeypatch.setattr("wardround.workflows.demo.task_names", lambda: ["segment", "toy"])
    assert list(wardround.demo(out=demo.study.parents[1])) == ["segment"]


def test_it_compares(demo, tmp_path):
    arms = wardround.compare(demo.study, tmp_path, overrides=SHORT).arms
    assert set(arms) == {"local", "federated", "personalised", "pooled"}
    assert all(arm["sites"]["unseen"]["dice"] is not None for arm in arms.values())


def test_it_deploys_and_each_site_gets_the_model_and_its_card(demo, deploy):
    deployment = deploy(Path(shutil.copy(demo.study, demo.study.parent / "data")))
    coordinator = deployment.serve()
    sites = [deployment.join(name) for name in ("north", "south", "unseen")]
    for run in [party.result() for party in (coordinator, *sites)]:
        for file in ("model.safetensors", "README.md"):
            # Midnight may fall between the two runs.
            ours, theirs = (
                re.sub(rb"Trained on: [\d-]+", b"dated", (one.model / file).read_bytes())
                for one in (run, demo.run)
            )
            assert ours == theirs


def test_check_names_a_missing_mask(demo, tmp_path):
    north = shutil.copytree(demo.study.parent / "data/north", tmp_path / "north")
    (north / "masks/north-3.png").unlink()
    checked = wardround.check(demo.study, tmp_path / "out", overrides={"sites.north.data": north})
    (problem,) = checked.problems
    assert "north-3.png" in problem
