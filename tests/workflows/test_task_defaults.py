import tomllib

import numpy as np
import pytest
import torch
from toy_task import ToyTask

import wardround
from wardround.core.case_scores import scores_of_cases
from wardround.core.figures import Measure
from wardround.core.portable import Graph, Portable
from wardround.core.task import Task


@pytest.fixture
def toy_model(toy_study, tmp_path):
    return wardround.train(toy_study, tmp_path / "run").model


def test_what_a_task_lacks_is_named(toy_study, toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(ToyTask, "pool", Task.pool)
    monkeypatch.setattr(ToyTask, "ablations", {})
    for member, call in {
        "predict": lambda: wardround.predict(toy_model, toy_study, tmp_path / "out"),
        "export": lambda: wardround.export(toy_model, tmp_path / "out"),
        "demo.toml": lambda: wardround.demo("toy", tmp_path / "out"),
        "pool": lambda: wardround.compare(toy_study, tmp_path / "out"),
        "ablations": lambda: wardround.compare(toy_study, tmp_path / "out", ablations=True),
    }.items():
        with pytest.raises(wardround.InputError, match=f"'toy' cannot .* no `{member}`"):
            call()
    assert not list(tmp_path.glob("out/federated*"))
    assert tomllib.loads(wardround.init("toy", tmp_path / "new.toml").read_text())["task"] == "toy"
    monkeypatch.delattr(ToyTask, "metrics")
    with pytest.raises(wardround.InputError, match="lacks metrics"):
        wardround.check(toy_study)


def test_a_case_without_a_figure_is_left_out_of_each_draw():
    rows = [
        {"case": n, "patient": p, "m": m}
        for n, (p, m) in enumerate(zip("aabc", (1, 3, None, 8), strict=True))
    ]
    scores = scores_of_cases(rows, {"m": Measure("M", judged=True)}, 2)
    assert (scores.metrics, scores.merit) == ({"m": 5}, 5)
    assert scores.review.resample(np.array([[2.0, 2, 5, 1]]))["m"].tolist() == [4]
    assert np.nanargmax(scores.review.errors()) == 0


def test_export_writes_nothing_wrong_and_overwrites_nothing_foreign(
    toy_model, tmp_path, monkeypatch
):
    def export(self, learner, calibration):
        def run(x):
            return learner.model.line(x) + (1 if torch.compiler.is_exporting() else 0)

        graph = Graph(learner.model, run, {"x": ""}, {"y": ""}, [(torch.ones(2, 2),)], [["batch"]])
        return Portable({"model": graph}, [])

    monkeypatch.setattr(ToyTask, "export", export, raising=False)
    with pytest.raises(wardround.WardroundError, match="differs from PyTorch"):
        wardround.export(toy_model, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
    with pytest.raises(wardround.InputError, match=r"README\.md is not an export's"):
        wardround.export(toy_model, toy_model)
    monkeypatch.setattr("wardround.core.errors.find_spec", lambda name: None)
    with pytest.raises(wardround.InputError, match="`export` extra"):
        wardround.export(toy_model, tmp_path / "out")
