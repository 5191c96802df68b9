import json
import os

import pytest

import wardround
from wardround.core.progress import Progress
from wardround.engines.flare import hub
from wardround.engines.flare import site_connection as line
from wardround.engines.flare.kits import read_kit
from wardround.engines.flare.transport import Transport
from wardround.federation import link
from wardround.workflows.deployment.joined_site import JoinedSite

STATEFUL = {"toy": {"adam": True, "local_offset": True}}


def rounds_of(run):
    return [json.loads(line) for line in (run.folder / "rounds.jsonl").read_text().splitlines()]


def outcome(run):
    return (run.model / "model.safetensors").read_bytes(), run.metrics


@pytest.fixture
def expected(toy):
    return outcome(wardround.train(toy.study, toy.folder / "trained", overrides=STATEFUL))


def test_a_link_cut_again_and_again_changes_nothing(toy, expected, monkeypatch):
    """Messages go in many pieces, every seventh call loses its connection, and others go twice."""
    for end in (hub.Hub, line.SiteConnection):
        monkeypatch.setattr(end, "piece_bytes", 300)
    honest, cuts = Transport.send, []

    def send(self, peer, fields, content=b""):
        honest(self, peer, fields, content)
        if fields.get("call") in ("collect", "reply"):
            if fields["number"] % 7 == 0:
                cuts.append(fields["call"])
                self._driver.shutdown()
            else:
                honest(self, peer, fields, content)

    monkeypatch.setattr(Transport, "send", send)
    parties = [toy.serve(overrides=STATEFUL)] + [toy.join(s, overrides=STATEFUL) for s in "abc"]
    assert [outcome(party.result()) for party in parties] == [expected] * 4
    assert set(cuts) == {"collect", "reply"}


def test_a_slow_site_is_waited_for_and_shown(toy, expected, slow_b, monkeypatch):
    monkeypatch.setattr(link, "_SECONDS_BETWEEN_REPORTS", 0)
    let_go = slow_b(2)
    sites = [toy.join(site, overrides=STATEFUL) for site in "abc"]
    assert sites[0].shows("the port is closed")
    first = toy.serve(overrides=STATEFUL)
    assert first.shows("In round 2, waiting for b (40%)")
    # Its reply is then late: it is for a coordinator that has since been restarted.
    toy.stop(first)
    second = toy.serve(overrides=STATEFUL)
    assert second.shows("b is connected")
    let_go.set()
    assert outcome(second.result()) == expected
    assert all(site.result().finished for site in sites)


def test_a_site_may_mend_its_data_while_it_waits_for_the_others(toy):
    coordinator, a = toy.serve(), toy.join("a")
    while '"sent"' not in _read(toy.folder / "at-a/sites/a/traffic.jsonl"):
        assert a.thread.is_alive()
    toy.stop(a)
    rows = json.loads((toy.folder / "a/rows.json").read_text())
    (toy.folder / "a/rows.json").write_text(json.dumps(rows | {"train": rows["train"][2:]}))
    for site in "abc":
        toy.join(site)
    run = coordinator.result()
    assert outcome(run) == outcome(wardround.train(toy.study, toy.folder / "trained"))


def test_a_reply_to_a_request_that_was_replaced_is_not_taken(toy):
    coordinator = hub.Hub(read_kit(toy.kits["coordinator"]), {"a": {}}, lambda: None, Progress())
    with (
        coordinator,
        line.SiteConnection(read_kit(toy.kits["a"]), lambda _: None, Progress()) as site,
    ):
        coordinator.send("a", b"first")
        assert site.next_request() == b"first"
        coordinator.send("a", b"second")
        assert not site.deliver(b"late")
        assert site.next_request() == b"second"
        assert site.deliver(b"in time")
        assert not site.deliver(b"again")
        assert [coordinator.receive(), coordinator.receive()] == [("a", b"in time"), None]


def test_past_the_deadline_a_quorum_goes_on_and_the_run_says_who_was_missing(toy, monkeypatch):
    honest = JoinedSite.before

    def b_fails_once_training_starts(self, request):
        if self.name == "b" and hasattr(request, "model"):
            raise MemoryError
        return honest(self, request)

    monkeypatch.setattr(JoinedSite, "before", b_fails_once_training_starts)
    settings = {
        "federation": {"quorum": 2, "deadline_seconds": 0.3},
        "privacy.secure_aggregation": False,
    }
    coordinator = toy.serve(overrides=settings)
    for site in "abc":
        toy.join(site, overrides=settings)
    run = coordinator.result()
    for record in rounds_of(run):
        assert record["missing"] == ["b"]
        assert [site["weight"] for site in record["sites"].values()] == [0.25, 0.75]
    assert (run.metrics["missing"], run.metrics["sites"]["b"]) == (["b"], {"error": None})
    assert coordinator.shows("The model has not reached")


def test_a_site_that_was_away_at_the_end_still_gets_the_model(toy, monkeypatch):
    honest = JoinedSite.keep_model

    def full_disk_at_b(self, *given):
        if self.name == "b":
            raise OSError("No space left on device")
        honest(self, *given)

    with monkeypatch.context() as patch:
        patch.setattr(JoinedSite, "keep_model", full_disk_at_b)
        first, (a, b, c) = toy.serve(), [toy.join(site) for site in "abc"]
        with pytest.raises(wardround.WardroundError, match="No space left"):
            b.result()
        assert a.result().finished and c.result().finished
        while len(json.loads(_read(toy.folder / "run/checkpoint/handed-over.json"))) < 2:
            assert first.thread.is_alive()
        toy.stop(first)
    second, b = toy.serve(), toy.join("b")
    assert outcome(b.result()) == outcome(second.result())
    assert not (toy.folder / "run/checkpoint").exists()
    assert toy.serve().shows("already finished") and toy.join("b").shows("already finished")

    toy.serve(out="another")
    assert toy.parties[-1].shows("Waiting")
    with pytest.raises(wardround.InputError, match="belongs to another run"):
        toy.join("b").result()


def _read(file):
    return file.read_text() if file.exists() else "[]"


@pytest.mark.parametrize(
    ("party", "file"), [("b", "at-b/sites/b/.state"), (None, "run/checkpoint")]
)
def test_a_full_disk_costs_only_a_restart(toy, expected, monkeypatch, party, file):
    honest, writes = os.fsync, []

    def fsync(descriptor):
        if file in os.path.realpath(f"/proc/self/fd/{descriptor}"):
            writes.append(descriptor)
            if len(writes) == 3:
                raise OSError("No space left on device")
        honest(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)

    def start(site):
        return toy.join(site, overrides=STATEFUL) if site else toy.serve(overrides=STATEFUL)

    parties = {site: start(site) for site in (None, *"abc")}
    with pytest.raises(OSError, match="No space left"):
        parties[party].result()
    parties[party] = start(party)
    assert [outcome(each.result()) for each in parties.values()] == [expected] * 4
