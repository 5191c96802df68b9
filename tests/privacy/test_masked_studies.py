"""Whole studies of the toy task, with masks against without."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from toy_task import ToyLearner

import wardround
from wardround.core.study.reading import read_study
from wardround.core.task import Trained
from wardround.engines.local import LocalEngine
from wardround.federation.messages import Message
from wardround.federation.site.handler import SiteHandler

PLAIN = {"privacy.secure_aggregation": False}


def rounds_of(run):
    return [json.loads(line) for line in (run.folder / "rounds.jsonl").read_text().splitlines()]


def assert_same_model(one, other):
    tensors = load_file(other.model / "model.safetensors")
    for name, tensor in load_file(one.model / "model.safetensors").items():
        np.testing.assert_allclose(tensor, tensors[name], rtol=1e-5)


def fail_at(monkeypatch, failing):
    honest = SiteHandler.handle

    def handle(self, content):
        fails = (self.name, Message.decode(content).body["ask"]) in failing
        return Message({"failed": True}).encode() if fails else honest(self, content)

    monkeypatch.setattr(SiteHandler, "handle", handle)


@pytest.fixture
def offset_trained_by(monkeypatch):
    """The offset becomes a shared part, which only sites of the given sizes train."""

    def install(*sizes):
        build, train = ToyLearner.__init__, ToyLearner.train

        def untrained_parts(self, data, min_patients):
            return [] if len(data.rows["train"]) in sizes else ["offset"]

        def init(self, options):
            build(self, options)
            self.parts["offset"] = "shared"

        def train_some(self, data, optimisers, work):
            trains = not untrained_parts(self, data, 1)
            self.model.offset.requires_grad_(trains)
            train(self, data, optimisers, work)
            examples = {"line": work.examples, "offset": work.examples * trains}
            return Trained(examples, uncertainty=len(data.rows["train"]) / 100)

        monkeypatch.setattr(ToyLearner, "__init__", init)
        monkeypatch.setattr(ToyLearner, "train", train_some)
        monkeypatch.setattr(ToyLearner, "untrained_parts", untrained_parts, raising=False)

    return install


@pytest.mark.parametrize(
    ("settings", "masked"),
    [({}, True), ({"sites.c.role": "external"}, False), (PLAIN, False)],
)
def test_it_is_the_default_from_three_training_sites(toy_study, settings, masked):
    assert read_study(toy_study, settings).privacy.secure_aggregation == masked


@pytest.mark.parametrize("task", ["detect", "classify", "synthesize"])
def test_the_paper_recipes_mask_only_if_asked(toy_study, task):
    for keys, masked in (
        ({}, True),
        ({"recipe": "paper"}, False),
        ({"recipe": "paper", "privacy.secure_aggregation": True}, True),
    ):
        assert read_study(toy_study, {"task": task}, keys).privacy.secure_aggregation == masked


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"federation.quorum": 2}, "Raise it to 3"),
        ({"sites.f.data": "f", "federation.quorum": 3}, "Raise it to 4"),
        ({"federation.compression": "int8"}, "cannot shrink"),
    ],
)
def test_what_cannot_be_masked_is_refused(five_sites, settings, message):
    with pytest.raises(wardround.InputError, match=message):
        read_study(five_sites, settings)
    assert read_study(five_sites, settings, PLAIN)


def test_weights_by_part_and_uncertainty_are_as_without_masks(
    five_sites, tmp_path, offset_trained_by, caplog
):
    offset_trained_by(10, 30)
    settings = {"federation.weighting": "uncertainty"}
    masked = wardround.train(five_sites, tmp_path / "masked", overrides=settings)
    assert "cannot hide a part" in caplog.text and "offset (a, c)" in caplog.text
    assert_same_model(
        masked, wardround.train(five_sites, tmp_path / "p", overrides=settings | PLAIN)
    )


def test_a_dropout_leaves_the_mean_of_the_others(five_sites, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at(patch, {("b", "train")})
        plain = wardround.train(five_sites, tmp_path / "plain", overrides=PLAIN)
    fail_at(monkeypatch, {("b", "mask")})
    masked = wardround.train(five_sites, tmp_path / "masked")
    assert_same_model(masked, plain)
    record = rounds_of(masked)[0]
    assert list(record["rejected"]) == ["b"]
    assert record["sites"]["a"]["weight"] == pytest.approx(10 / 80)


def test_a_part_is_held_back_if_a_dropout_would_expose_its_other_sites(
    five_sites, tmp_path, monkeypatch, offset_trained_by
):
    offset_trained_by(10, 20, 30)
    fail_at(monkeypatch, {("b", "mask")})
    run = wardround.train(five_sites, tmp_path / "run")
    assert [record["held"] for record in rounds_of(run)] == [["offset"]] * 3
    assert load_file(run.model / "model.safetensors")["offset.weight"] == 0


def test_sums_and_updates_leave_only_masked(toy_study, tmp_path, monkeypatch):
    def sums(self, data, min_patients):
        return {"rows": torch.tensor(data.rows["train"], dtype=torch.float64).sum(0)}

    totals, sent, honest = {}, [], SiteHandler.handle
    monkeypatch.setattr(ToyLearner, "sums", sums, raising=False)
    monkeypatch.setattr(
        ToyLearner, "start_from", lambda self, given: totals.update(given), raising=False
    )
    monkeypatch.setattr(SiteHandler, "handle", lambda *a: sent.append(honest(*a)) or sent[-1])
    wardround.train(toy_study, tmp_path / "run")
    rows = [json.loads((tmp_path / site / "rows.json").read_text())["train"] for site in "abc"]
    np.testing.assert_allclose(totals["rows"], np.concatenate(rows).sum(0), rtol=1e-12)
    tensors = [tensor for reply in sent for tensor in Message.decode(reply).tensors.values()]
    assert not any(tensor.is_floating_point() and tensor.any() for tensor in tensors)


def test_a_site_that_is_slow_to_prepare_is_waited_for(five_sites, tmp_path, monkeypatch):
    """Otherwise a part that it alone trains would pass for one that can be hidden."""
    honest, pauses = LocalEngine.receive, []

    def receive(self):
        waiting = {site: Message.decode(one).body["ask"] for site, one in self._requests.items()}
        if waiting == {"e": "prepare"} and not pauses:
            pauses.append(1)
            return None
        return honest(self)

    monkeypatch.setattr(LocalEngine, "receive", receive)
    monkeypatch.setattr(
        ToyLearner,
        "untrained_parts",
        lambda _, data, n: ["line"] * (len(data.rows["train"]) != 25),
        raising=False,
    )
    keys = {"federation.deadline_seconds": 1e-9}
    run = wardround.train(five_sites, tmp_path / "run", overrides=keys)
    assert pauses and json.loads((run.folder / "run.json").read_text())["unhidden"] == {
        "line": ["e"]
    }
