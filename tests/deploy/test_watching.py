import time

import wardround
from wardround.workflows.runs import watcher


def status_once(folder, holds):
    deadline = time.monotonic() + 120
    while not ((folder / "status.json").exists() and holds(status := wardround.status(folder))):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return status


def test_the_coordinator_and_a_site_show_who_is_there_and_how_far(toy, slow_b, monkeypatch):
    monkeypatch.setattr(watcher, "_SECONDS_BETWEEN_BEATS", 0.05)
    let_go = slow_b(3)
    run, at_a, at_b = (toy.folder / name for name in ("run", "at-a", "at-b"))
    parties = [toy.join("a")]
    assert status_once(at_a, lambda status: status.site == "a").sites["a"].connected is False
    parties.append(toy.serve())
    early = status_once(run, lambda status: status.sites["a"].connected)
    assert (early.state, early.rounds, early.sites["b"].connected) == ("running", None, False)
    assert "Not connected: " in (run / "report.html").read_text()

    parties += [toy.join("b"), toy.join("c")]
    whole = status_once(run, lambda status: status.sites["b"].done == 0.4)
    own = status_once(at_b, lambda status: status.sites["b"].done == 0.4)
    let_go.set()
    assert (whole.round, whole.rounds, own.round, own.rounds) == (2, 3, 2, 3)
    assert own.sites == {"b": whole.sites["b"]} and own.sites["b"].validated_round == 2

    assert all(party.result().finished for party in parties)
    assert "Learning curves" in (run / "report.html").read_text()
    assert "refresh" not in (at_b / "report.html").read_text()
    assert [wardround.status(folder).state for folder in (run, at_b)] == ["finished"] * 2
