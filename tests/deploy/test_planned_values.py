"""Each site works out the planned values from its own study, and accepts no others."""

import pytest
from toy_sizing import lend, read, without_rounds

import wardround
from wardround.core.work import CoolDown
from wardround.federation import coordinator


@pytest.fixture
def planned(deploy, toy_study, monkeypatch):
    lend(monkeypatch)
    return deploy(without_rounds(toy_study))


def test_a_deployment_plans_as_train_does_also_after_restarts(planned, tmp_path):
    expected = read(wardround.train(planned.study, tmp_path / "local").model / "model.json")
    server, sites = planned.serve(), [planned.join(site) for site in "abc"]
    assert sites[0].shows("Round 2 of 6")
    planned.stop(sites[0])
    planned.stop(server)
    for party in (planned.serve(), planned.join("a"), *sites[1:]):
        model = read(party.result().model / "model.json")
        assert (model["sha256"], model["options"]) == (expected["sha256"], expected["options"])


def test_sites_take_the_size_of_an_earlier_model_that_they_lack(planned, tmp_path):
    earlier = wardround.train(planned.study, tmp_path / "earlier", overrides={"toy.adam": False})
    planned.serve(overrides={"start_from": earlier.model})
    sites = [planned.join(site, overrides={"start_from": tmp_path / "not-here"}) for site in "abc"]
    assert not any(read(site.result().model / "model.json")["options"]["adam"] for site in sites)


def test_a_site_refuses_rounds_that_only_the_coordinator_has_set(planned):
    planned.serve(overrides={"federation.rounds": 10})  # the recipe's value, so the terms agree
    site, *_ = [planned.join(site) for site in "abc"]
    with pytest.raises(wardround.InputError, match="the same --set"):
        site.result()


def test_sites_follow_an_early_stop_and_say_so(planned, monkeypatch):
    lend(monkeypatch, lambda options, size: {"federation": {"rounds": 30, "local_steps": 30}})
    server, site, *_ = planned.serve(), *[planned.join(site) for site in "abc"]
    assert "ended after 9 of 30 rounds" in (site.result().model / "README.md").read_text()
    assert site.shows("Round 9 of 9, as validation") and site.shows("This site should compute")
    assert server.shows("The rounds should take")


def test_a_site_refuses_to_cool_down_in_rounds_that_were_set(toy, monkeypatch):
    monkeypatch.setattr(coordinator, "cool_down_after", lambda *given: CoolDown(1, 2))
    _, site, *_ = toy.serve(), *[toy.join(site) for site in "abc"]
    with pytest.raises(wardround.InputError, match="an early end"):
        site.result()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": {"federation": {"rounds": 500}}}, "it plans federation.rounds = 500"),
        ({"cases": {"a": 10, "b": 20, "c": 20, "d": 10}}, "other sites"),
        ({"cases": {"a": 20, "b": 10, "c": 30}}, "another number of cases"),
        (
            {
                "inherited": {"adam": False},
                "values": {"toy": {"adam": False, "batch_size": 8}},
            },
            "it plans",
        ),
    ],
)
def test_a_site_refuses_other_values(planned, monkeypatch, change, message):
    honest = coordinator.plan_sizing
    monkeypatch.setattr(
        coordinator, "plan_sizing", lambda *given: honest(*given).model_copy(update=change)
    )
    _, site, *_ = planned.serve(), *[planned.join(site) for site in "abc"]
    with pytest.raises(wardround.InputError, match=message):
        site.result()
