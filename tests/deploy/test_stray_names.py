"""One site's own class does not become everyone's output, and its name stays at the site."""

import json
import shutil

import pytest

import wardround
from wardround.tasks.detect.phantom import SCANNERS, write_site

SITES = ("north", "south", "west")


@pytest.fixture
def study(small_phantom_study, tmp_path):
    study = shutil.copytree(small_phantom_study.parent, tmp_path / "study") / "study.toml"
    write_site(study.parent / "west", SCANNERS["north"], 10, 9)
    study.write_text(study.read_text() + 'sites.west.data = "west"')
    return study


def name_classes(study, site, names):
    (study.parent / site / "data.yaml").write_text(f"names: {names}")
    for file in (study.parent / site).glob("labels/**/*.txt"):
        file.write_text(f"{file.read_text()}\n2 0.5 0.5 0.1 0.1")


def test_all_stop_before_round_1_and_no_name_leaves(deploy, study):
    name_classes(study, "south", ["Corpus-Callosum", "cerebelum", "secret_finding"])
    deployment = deploy(study)
    parties = {"coordinator": deployment.serve()} | {site: deployment.join(site) for site in SITES}
    for name, party in parties.items():
        with pytest.raises(wardround.InputError, match=r"2 at south.*classes = \[") as raised:
            party.result()
        assert ("secret_finding" in str(raised.value)) == (name == "south")
    traffic = "".join(f.read_text() for f in deployment.folder.glob("at-*/sites/*/traffic.jsonl"))
    assert "compare names" in traffic and "secret" not in traffic and "cereb" not in traffic
    assert not (deployment.folder / "run/run.json").exists()


def test_train_stops_too_until_the_classes_are_listed(study, tmp_path):
    name_classes(study, "south", ["corpus callosum", "cerebellum", "secret_finding"])
    with pytest.raises(wardround.InputError, match=r"'south'.*predict: secret_finding"):
        wardround.train(study, tmp_path / "run")
    listed = {"detect.classes": ["cerebellum", "secret_finding"]}
    run = wardround.train(study, tmp_path / "run", overrides=listed)
    unhidden = json.loads((run.folder / "run.json").read_text())["unhidden"]
    assert unhidden == {"the output secret_finding": ["south"]}
    foreseen = wardround.check(study, tmp_path / "checked", overrides=listed).consents
    assert foreseen == {"south": 'consent = ["secret_finding"]'}
    card = (run.model / "README.md").read_text()
    assert "the output secret\\_finding (south)" in card and "saw only the sum" not in card


def test_one_site_may_lack_a_class_that_most_have(study, tmp_path):
    for site in ("north", "south"):
        name_classes(study, site, ["corpus callosum", "cerebellum", "thalami"])
    run = wardround.train(study, tmp_path / "run")
    assert "the output thalami (north, south)" in run.report.read_text()
