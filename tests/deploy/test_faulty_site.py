"""A faulty site in a deployment: the others get the model of `train`, and its operator is told."""

import pytest
from toy_faults import SETTINGS, flipped, with_fourth_site

import wardround


def test_it_is_set_aside_as_in_train(toy_study, deploy, tmp_path):
    expected = wardround.train(
        with_fourth_site(toy_study, flipped), tmp_path / "t", overrides=SETTINGS
    )
    deployment = deploy(toy_study)
    parties = [deployment.serve(overrides=SETTINGS)]
    *parties, faulty = [*parties, *(deployment.join(site, overrides=SETTINGS) for site in "abcd")]
    with pytest.raises(wardround.WardroundError, match="This site was set aside: in round"):
        faulty.result()
    assert faulty.shows("contact sheet") and faulty.shows("new --out")
    for party in parties:
        found = party.result().model
        assert (found / "model.safetensors").read_bytes() == (
            expected.model / "model.safetensors"
        ).read_bytes()
        assert "d was set aside" in (found / "README.md").read_text()


def test_all_are_told_when_the_study_must_stop(toy_study, deploy):
    settings = SETTINGS | {"sites.a.role": "external"}
    deployment = deploy(with_fourth_site(toy_study, flipped))
    parties = [
        deployment.serve(overrides=settings),
        *(deployment.join(s, overrides=settings) for s in "abcd"),
    ]
    for party in parties:
        with pytest.raises(wardround.InputError, match="Only 2 sites are left"):
            party.result()
