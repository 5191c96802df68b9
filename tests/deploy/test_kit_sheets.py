import html
import re

import pytest
from typer.testing import CliRunner

import wardround
from wardround.cli.commands import app

pytestmark = pytest.mark.usefixtures("known_keys")


def text_of(sheet):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", sheet.read_text())).split())


def sheet_in_kit(study, site, *settings):
    kits = wardround.provision(study, "localhost", 8443, study.parent / "kits", overrides=settings)
    return text_of(kits[site] / "data-protection.html")


@pytest.mark.parametrize(
    ("setting", "said", "unsaid"),
    [
        ("seed=0", "No such part is expected at a", "Nothing is masked"),
        ("sites.c.role=external", "Each of the two can work out the other's", "It is masked"),
        ("privacy.secure_aggregation=false", "settings switch it off", "Masking fails"),
        ("privacy.epsilon=2", "epsilon 2 for each patient", "During training, averages"),
        ("privacy.min_patients=1", "may be that of a single patient", "fewer than 1"),
        ("federation.quorum=3", "3 hospitals (2 in a round that only 3 attend)", "starts again"),
        ("sites.d.role=train", "starts again without a faulty hospital", "epsilon"),
        ("compare_with_local=true", "That model never leaves", "Nothing is trained"),
        ("evaluate=['new', 'old']", "tests two existing imaging models", "Masking"),
        ("name=<i>Chest", 'The study "<i>Chest" trains', "trains alone"),
        ("sites.a.role=external", "a only tests the finished model", "In each round"),
    ],
)
def test_a_kits_sheet_follows_the_study(toy_study, setting, said, unsaid):
    sheet_in_kit(toy_study, "a")
    text = sheet_in_kit(toy_study, "a", setting)
    assert said in text and unsaid not in text


def test_a_hospital_checks_its_own_folder_and_is_told_what_is_lacking(toy_study, tmp_path):
    toy_study.write_text(re.sub(r'data = ".*"', "", toy_study.read_text()))
    kits = wardround.provision(toy_study, "localhost", 8443, tmp_path / "kits")

    def check(*words):
        words = ["check", toy_study, "--out", tmp_path / "out", *words]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    data = ["--data", tmp_path / "b"]
    for words in (
        [*data, "--site", "b"],
        [*data, "--kit", kits["b"]],
        ["--site", "b", "--set", "sites.b.data=b"],
    ):
        assert "20" in check(*words).stdout and check(*words).exit_code == 0
        assert "the data of b" in text_of(tmp_path / "out/data-protection.html")
    for words, message in (
        (data, "Say whose, with one --site NAME"),
        ([*data, "--site", "a", "--site", "b"], "Say whose"),
        ([*data, "--site", "B"], "Did you mean 'b'"),
        ([*data, "--site", "a", "--kit", kits["b"]], "The kit is for the site 'b'"),
        ([*data, "--kit", kits["coordinator"]], "the coordinator's kit"),
        (["--site", "b"], "give --site NAME --data DIR"),
        ([], "give --site NAME --data DIR"),
        (["--site", "b", "--data", tmp_path], "inside the data folder"),
    ):
        result = check(*words)
        assert result.exit_code == 2 and message in result.stderr
