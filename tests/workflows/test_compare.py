import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from toy_task import ToyTask

import wardround
from wardround.core.progress import Progress
from wardround.core.study.reading import read_study
from wardround.tasks.detect.task import DetectTask
from wardround.workflows.data_checks.read_sites import read_sites

RATE, ROUNDS = 0.1, 5
FIVE_ROUNDS = {"federation.rounds": ROUNDS, "federation.validate_every": ROUNDS}


def rows_of(study, site, split):
    return np.array(json.loads((study.parent / site / "rows.json").read_text())[split])


def descended(rows, steps, line=(0, 0, 0)):
    inputs, line = np.c_[rows[:, :2], np.ones(len(rows))], np.array(line, float)
    for _ in range(steps):
        line -= RATE * inputs.T @ (inputs @ line - rows[:, 2]) / len(rows)
    return line


def error(line, rows):
    return np.mean((rows[:, :2] @ line[:2] + line[2] - rows[:, 2]) ** 2) / 2


def test_each_arm_is_what_gradient_descent_gives(toy_study, tmp_path):
    done = wardround.compare(
        toy_study, tmp_path / "out", overrides=FIVE_ROUNDS | {"sites.c.role": "external"}
    )
    train, test = ({s: rows_of(toy_study, s, split) for s in "abc"} for split in ("train", "test"))
    both = np.r_[train["a"], train["b"]]
    # With one full step a round, FedAvg is gradient descent on all cases.
    lines = {
        "federated": dict.fromkeys("ab", descended(both, ROUNDS)),
        "pooled": dict.fromkeys("ab", descended(both, 2 * ROUNDS)),
        "local": {s: descended(train[s], ROUNDS) for s in "ab"},
        "personalised": {s: descended(train[s], 1, descended(both, ROUNDS - 1)) for s in "ab"},
    }
    assert done.arms.keys() == lines.keys()
    for arm, by_site in lines.items():
        expected = {site: error(line, test[site]) for site, line in by_site.items()}
        mean = np.mean(list(expected.values()))
        expected["c"] = np.mean([error(line, test["c"]) for line in by_site.values()])
        found = {site: scores["error"] for site, scores in done.arms[arm]["sites"].items()}
        assert found == pytest.approx(expected, rel=1e-4)
        assert done.arms[arm]["mean"]["error"] == pytest.approx(mean, rel=1e-4)
    matrix = {
        (m["arm"], m["owner"]): m["sites"] for m in done.details["metrics"]["error"]["matrix"]
    }
    assert matrix["local", "a"]["b"] == pytest.approx(
        error(lines["local"]["a"], test["b"]), rel=1e-4
    )


@pytest.mark.parametrize("work", ["federation.local_steps=3", "federation.local_epochs=2"])
def test_arms_make_equal_passes(toy_study, tmp_path, work):
    wardround.compare(toy_study, tmp_path / "out", overrides=[work, "toy.batch_size=4"])

    def examples(pattern):
        logs = (tmp_path / "out").glob(f"{pattern}/rounds.jsonl")
        lines = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
        return sum(site["examples"] for line in lines for site in line["sites"].values())

    assert examples("federated*") == examples("sites/*/local*") == examples("sites/*/pooled*") > 0


def test_answers_follow_the_truth(toy_study, tmp_path):
    """Site b lies between the others, so the shared line suits it and no other."""
    done = wardround.compare(toy_study, tmp_path / "apart", overrides={"federation.rounds": 40})
    assert done.answers["a"].startswith("Better alone")
    for site in "ab":
        shutil.copy(toy_study.parent / "c/rows.json", toy_study.parent / site)
    done = wardround.compare(toy_study, tmp_path / "alike")
    assert done.answers["a"].startswith("No clear difference")
    keys = {"privacy.min_patients": 7}
    done = wardround.compare(toy_study, tmp_path / "few", overrides=keys)
    assert "No score" in done.answers["a"] and done.arms["local"]["mean"]["error"] is None


class StopAt(Progress):
    def __init__(self, lines):
        self.left = [lines]

    def say(self, text):
        self.left[0] -= 1
        if not self.left[0]:
            raise KeyboardInterrupt


def test_it_resumes_and_grows(toy_study, tmp_path):
    keys = {"toy.batch_size": 4, "toy.adam": True}
    whole = wardround.compare(
        toy_study, tmp_path / "whole", overrides=keys, seeds=2, ablations=True
    )
    for lines in (6, 9, 14):
        with pytest.raises(KeyboardInterrupt):
            wardround.compare(toy_study, tmp_path / "out", overrides=keys, progress=StopAt(lines))
    first = wardround.compare(toy_study, tmp_path / "out", overrides=keys).arms
    grown = wardround.compare(toy_study, tmp_path / "out", overrides=keys, seeds=2, ablations=True)
    assert grown.details == whole.details and grown.arms["local"] != first["local"]
    assert grown.arms["Adam"] == grown.arms["federated"] != grown.arms["SGD"]
    assert len(list(grown.folder.glob("ablations/*"))) == 2  # Adam is the study itself
    assert grown.details["metrics"]["error"]["figures"]["local"]["mean"]["spread"] > 0


@pytest.mark.parametrize(("used", "readings"), [(None, 2), (("adam",), 2), (("rate",), 1)])
def test_sites_are_read_once_for_each_way_of_reading(toy_study, monkeypatch, used, readings):
    read, honest = [], ToyTask.read_site
    monkeypatch.setattr(ToyTask, "reading_options", used)
    monkeypatch.setattr(ToyTask, "read_site", lambda *given: read.append(1) or honest(*given))
    keys = {"federation.rounds": 1, "sites.b.role": "external", "sites.c.role": "external"}
    wardround.compare(toy_study, toy_study.parent / "out", overrides=keys, seeds=2, ablations=True)
    assert len(read) == 3 * readings


def test_it_refuses_another_study_other_data_and_a_foreign_folder(toy_study, tmp_path):
    out = wardround.compare(toy_study, tmp_path / "out").folder
    with pytest.raises(wardround.InputError, match=r"toy\.rate was"):
        wardround.compare(toy_study, out, overrides={"toy.rate": 0.2})
    with pytest.raises(wardround.InputError, match="another study"):
        wardround.compare(toy_study, out, overrides={"toy.rate": 0.2, "seed": 5})
    with pytest.raises(wardround.InputError, match="not a comparison"):
        wardround.compare(toy_study, out / "federated-seed-0")
    (tmp_path / "a/study.json").write_text("{}")
    with pytest.raises(wardround.InputError, match="not a comparison"):
        wardround.compare(toy_study, tmp_path / "a", overrides={"sites.a.data": "b"})
    shutil.copy(toy_study.parent / "c/rows.json", toy_study.parent / "a")
    with pytest.raises(wardround.InputError, match="has changed"):
        wardround.compare(toy_study, out)


def test_a_hospital_compares_with_the_model_that_it_received(toy_study, tmp_path):
    everywhere = wardround.compare(toy_study, tmp_path / "all")
    joined = wardround.train(toy_study, tmp_path / "joined")
    with pytest.raises(wardround.InputError, match="not the --out of a `join`"):
        wardround.compare(toy_study, tmp_path / "own", joined=joined.folder, data=tmp_path / "b")
    for other in "ac":
        shutil.rmtree(joined.site(other))
    with pytest.raises(wardround.InputError, match="not the data"):
        wardround.compare(toy_study, tmp_path / "own", joined=joined.folder, data=tmp_path / "a")
    for other in "ac":
        shutil.rmtree(tmp_path / other)
    own = wardround.compare(toy_study, tmp_path / "own", joined=joined.folder, data=tmp_path / "b")
    assert own.answers == {"b": everywhere.answers["b"]}


def test_a_study_starts_from_an_earlier_model(toy_study, tmp_path, detect_run):
    first = wardround.train(toy_study, tmp_path / "first")
    more = wardround.train(toy_study, tmp_path / "more", overrides={"start_from": "first/model"})
    rows = np.concatenate([rows_of(toy_study, site, "train") for site in "abc"])
    tensors = safetensors.numpy.load_file(more.model / "model.safetensors")
    line = np.r_[tensors["line.weight"][0], tensors["line.bias"]]
    np.testing.assert_allclose(line, descended(rows, 6), rtol=1e-4)
    with pytest.raises(wardround.InputError, match="start_from was"):
        wardround.train(toy_study, more.folder, overrides={"start_from": "more/model"})
    for model, fault in ((detect_run.model, "a `detect` model"), (first.folder, "Give .*model")):
        with pytest.raises(wardround.InputError, match=fault):
            wardround.train(toy_study, tmp_path / "bad", overrides={"start_from": model})


def test_a_pool_has_every_patient_but_the_test_ones(phantom_study):
    sites = read_sites(read_study(phantom_study), DetectTask(), Progress(), ["north", "south"])
    pool = DetectTask().pool(list(sites.values()))
    for split in ("train", "val"):
        counts = [len(set(data.patients(split))) for data in (*sites.values(), pool)]
        assert counts[0] + counts[1] == counts[2]
    assert not pool.patients("test")
