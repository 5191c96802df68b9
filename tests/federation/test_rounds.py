"""Whole studies of the toy task, against the same arithmetic in NumPy."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from toy_task import ToyLearner

import wardround
from wardround.federation.messages import Message
from wardround.federation.site.handler import SiteHandler

# Three sites mask their updates, unless told otherwise.
PLAIN = {"privacy.secure_aggregation": False}
BOTH_WAYS = pytest.mark.parametrize("mode", [PLAIN, {}], ids=["plain", "masked"])


def rows_of(study, site, split="train"):
    return np.array(json.loads((study.parent / site / "rows.json").read_text())[split])


def line_of(run):
    tensors = load_file(run.model / "model.safetensors")
    return np.r_[tensors["line.weight"][0], tensors["line.bias"]]


def rounds_of(run):
    return [json.loads(line) for line in (run.folder / "rounds.jsonl").read_text().splitlines()]


def by_hand(study, sites, rounds, steps, mu=0.0):
    model = np.zeros(3)
    for _ in range(rounds):
        trained, counts = [], []
        for rows in (rows_of(study, site) for site in sites):
            x, local = np.c_[rows[:, :2], np.ones(len(rows))], model.copy()
            for _ in range(steps):
                local -= 0.1 * (x.T @ (x @ local - rows[:, 2]) / len(x) + mu * (local - model))
            trained.append(local)
            counts.append(len(x))
        model = np.average(trained, 0, counts)
    return model


@pytest.fixture
def tamper(monkeypatch):
    """Change the training replies of site b on their way."""

    def install(change):
        honest = SiteHandler.handle

        def handle(self, content):
            reply = honest(self, content)
            if self.name != "b" or Message.decode(content).body["ask"] != "train":
                return reply
            message = Message.decode(reply)
            changed = change(message)
            return changed if isinstance(changed, bytes) else message.encode()

        monkeypatch.setattr(SiteHandler, "handle", handle)
        return lambda: monkeypatch.setattr(SiteHandler, "handle", honest)

    return install


@BOTH_WAYS
@pytest.mark.parametrize("work", ["local_steps", "local_epochs"])
def test_fedavg(toy_study, tmp_path, work, mode):
    run = wardround.train(toy_study, tmp_path / "run", overrides={f"federation.{work}": 4} | mode)
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "abc", 3, 4), rtol=1e-5)
    site = rounds_of(run)[0]["sites"]["b"]
    assert (site["cases"], site["examples"], site["weight"]) == (20, 80, pytest.approx(1 / 3))


def test_fedprox(toy_study, tmp_path):
    settings = {"federation": {"local_steps": 4, "algorithm": "fedprox", "mu": 3}}
    run = wardround.train(toy_study, tmp_path / "run", overrides=settings)
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "abc", 3, 4, mu=3), rtol=1e-5)


def test_bytes_are_counted_as_sent(toy_study, tmp_path, monkeypatch):
    honest, seen = SiteHandler.handle, {"bytes_up": 0, "bytes_down": 0}

    def counting(self, request):
        reply = honest(self, request)
        if Message.decode(request).body["ask"] in (
            "train",
            "share",
            "mask",
            "unmask",
            "validate",
            "audit",
        ):
            seen["bytes_down"] += len(request)
            seen["bytes_up"] += len(reply)
        return reply

    monkeypatch.setattr(SiteHandler, "handle", counting)
    rounds = rounds_of(wardround.train(toy_study, tmp_path / "run"))
    assert {key: sum(s[key] for r in rounds for s in r["sites"].values()) for key in seen} == seen


def test_the_best_round_is_kept_and_the_last_if_no_site_may_say(toy_study, tmp_path):
    diverging = {"toy.rate": 2.5}
    for minimum, kept in ((5, 1), (7, 3)):
        settings = diverging | {"privacy.min_patients": minimum}
        run = wardround.train(toy_study, tmp_path / f"run{kept}", overrides=settings)
        record = json.loads((run.model / "model.json").read_text())
        assert (record["round"], record["sha256"]) == (kept, rounds_of(run)[kept - 1]["sha256"])
    assert run.metrics == {"sites": {s: {"error": None} for s in "abc"}, "mean": {"error": None}}


def test_an_external_site_is_scored_but_neither_trains_nor_counts(toy_study, tmp_path):
    run = wardround.train(toy_study, tmp_path / "run", overrides=["sites.c.role=external"])
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "ab", 3, 1), rtol=1e-5)
    rows, errors = rows_of(toy_study, "c", "test"), run.metrics["sites"]
    expected = np.mean((rows[:, :2] @ line_of(run)[:2] + line_of(run)[2] - rows[:, 2]) ** 2) / 2
    assert errors["c"]["error"] == pytest.approx(expected, rel=1e-5)
    assert run.metrics["mean"]["error"] == pytest.approx(
        (errors["a"]["error"] + errors["b"]["error"]) / 2
    )


def test_a_local_part_stays_at_its_site(toy_study, tmp_path):
    settings = {"toy.local_offset": True, "federation.rounds": 40, "federation.local_steps": 5}
    run = wardround.train(toy_study, tmp_path / "run", overrides=settings)
    assert set(load_file(run.model / "model.safetensors")) == {"line.weight", "line.bias"}
    assert run.metrics["mean"]["error"] < 1e-3  # one shared line would leave about 0.3


FAULTS = {
    "NaN": lambda m: m.tensors["line.bias"].fill_(float("nan")),
    "infinity": lambda m: m.tensors["line.bias"].fill_(float("-inf")),
    "unknown name": lambda m: m.tensors.update(other=torch.zeros(1)),
    "missing": lambda m: m.tensors.pop("line.bias"),
    "shape": lambda m: m.tensors.update({"line.bias": torch.zeros(2)}),
    "float64": lambda m: m.tensors.update({"line.bias": torch.zeros(1).double()}),
    "impossible 'cases'": lambda m: m.body.update(cases=-1),
    "counts 9999 cases": lambda m: m.body.update(cases=9999),
    "impossible 'examples'": lambda m: m.body.update(examples=0),
    "examples for the part": lambda m: m.body.update(examples_by_part={"line": 10**6}),
    "for round 7": lambda m: m.body.update(round=7),
    "no readable answer": lambda m: b"noise",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_update_stops_the_run_which_then_resumes(toy_study, tmp_path, tamper, fault):
    mend = tamper(lambda message: message.body["round"] == 2 and FAULTS[fault](message))
    with pytest.raises(wardround.WardroundError, match=f"round 2.*\n  b: .*{fault}"):
        wardround.train(toy_study, tmp_path / "run", overrides=PLAIN)
    mend()
    run = wardround.train(toy_study, tmp_path / "run", overrides=PLAIN)
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "abc", 3, 1), rtol=1e-5)


def test_with_a_quorum_the_round_goes_on_without_the_site(toy_study, tmp_path, tamper):
    tamper(FAULTS["NaN"])
    run = wardround.train(toy_study, tmp_path / "run", overrides={"federation.quorum": 2} | PLAIN)
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "ac", 3, 1), rtol=1e-5)
    assert "NaN" in rounds_of(run)[0]["rejected"]["b"]


@pytest.mark.parametrize("compression", ["fp32", "fp16", "int8", "masked"])
def test_a_site_that_diverged_trains_again_on_resuming(
    toy_study, tmp_path, monkeypatch, compression
):
    settings = {} if compression == "masked" else {"federation.compression": compression} | PLAIN
    with monkeypatch.context() as patch:
        honest = ToyLearner.loss
        patch.setattr(ToyLearner, "loss", lambda self, rows: honest(self, rows) * float("nan"))
        with pytest.raises(wardround.WardroundError, match="NaN"):
            wardround.train(toy_study, tmp_path / "run", overrides=settings)
    run = wardround.train(toy_study, tmp_path / "run", overrides=settings)
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "abc", 3, 1), atol=0.01)


def test_an_errors_text_stays_at_the_site(toy_study, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError("jane-doe.png")

    monkeypatch.setattr(ToyLearner, "train", fail)
    with pytest.raises(wardround.WardroundError, match="a: it failed") as raised:
        wardround.train(toy_study, tmp_path / "run")
    assert "jane" not in str(raised.value)
    holders = [
        f for f in (tmp_path / "run").rglob("*") if f.is_file() and b"jane" in f.read_bytes()
    ]
    assert sorted(holders) == [tmp_path / "run/sites" / site / "log.txt" for site in "abc"]


def test_one_patient_alone_does_not_train(toy_study, tmp_path):
    (tmp_path / "a/rows.json").write_text(json.dumps({"train": [[1, 2, 3]]}))
    with pytest.raises(wardround.InputError, match="only one patient"):
        wardround.train(toy_study, tmp_path / "run")


def test_a_site_that_lost_the_model_is_sent_it_again(toy_study, tmp_path, monkeypatch):
    honest = SiteHandler.handle

    def forgetful(self, content):
        self._held_sha256 = ""
        return honest(self, content)

    monkeypatch.setattr(SiteHandler, "handle", forgetful)
    run = wardround.train(toy_study, tmp_path / "run")
    np.testing.assert_allclose(line_of(run), by_hand(toy_study, "abc", 3, 1), rtol=1e-5)


def test_a_site_of_too_few_patients_gives_no_exact_count_and_no_loss(toy_study, tmp_path):
    settings = {"privacy.min_patients": 12, "federation.local_epochs": 2}
    sites = rounds_of(wardround.train(toy_study, tmp_path / "run", overrides=settings))[0]["sites"]
    figures = ("cases", "examples", "examples_by_part", "loss")
    assert [sites["a"][name] for name in figures] == [12, 24, {"line": 24}, None]
    assert [sites["b"][name] for name in figures[:3]] == [20, 40, {"line": 40}]


def test_updates_that_wait_on_disk_give_the_same_model(toy_study, tmp_path, monkeypatch):
    expected = line_of(wardround.train(toy_study, tmp_path / "memory", overrides=PLAIN))
    monkeypatch.setattr("wardround.federation.aggregation.held_updates._BYTES_IN_MEMORY", 20)
    found = line_of(wardround.train(toy_study, tmp_path / "disk", overrides=PLAIN))
    np.testing.assert_array_equal(found, expected)


def test_the_sites_of_one_process_hold_one_copy_of_the_model(toy_study, tmp_path, monkeypatch):
    honest, held = SiteHandler.handle, {}

    def noting(self, content):
        reply = honest(self, content)
        held[self.name] = self._model.tensors
        return reply

    monkeypatch.setattr(SiteHandler, "handle", noting)
    wardround.train(toy_study, tmp_path / "run")
    assert held["a"] and held["a"] is held["b"] is held["c"]
