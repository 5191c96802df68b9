"""What masking cannot hide leaves a hospital only with its consent."""

import json

import pytest
from toy_task import ToyLearner

import wardround


@pytest.fixture
def only_a_trains_the_line(monkeypatch):
    def untrained_parts(_, data, min_patients):
        return ["line"] * (len(data.rows["train"]) != 10)

    monkeypatch.setattr(ToyLearner, "untrained_parts", untrained_parts, raising=False)


def test_nothing_leaves_until_the_site_consents(toy, only_a_trains_the_line):
    # Consent in the coordinator's file counts for nothing.
    consent = {"sites.a.consent": ["line"]}
    coordinator, others = toy.serve(overrides=consent), [toy.join(site) for site in "bc"]
    with pytest.raises(wardround.InputError, match=r'(?s)\[sites.a\].*consent = \["line"\]'):
        toy.join("a").result()
    assert coordinator.shows("its consent to what masking cannot hide (line)")
    traffic = (toy.folder / "at-a/sites/a/traffic.jsonl").read_text().splitlines()
    sent = [line for line in map(json.loads, traffic) if "sent" in line]
    assert sent and not any(line["tensors"] for line in sent)

    at_a = toy.join("a", overrides=consent).result()
    assert all(party.result().finished for party in (coordinator, *others))
    assert "line (a)" in (at_a.model / "README.md").read_text()


def test_consent_is_not_needed_on_one_machine(toy_study, tmp_path, only_a_trains_the_line):
    assert wardround.train(toy_study, tmp_path / "run").finished
