import datetime
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import wardround
from wardround.cli.commands import app
from wardround.encoders.pretrained import find_pretrained
from wardround.engines.flare import kits
from wardround.engines.flare.transport import listening_address


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def changed(before, after):
    return {name for name in after if before.get(name) != after[name]}


def sheets(files):
    return {name for name in files if name.endswith("data-protection.html")}


@pytest.fixture
def provision(toy_study, tmp_path):
    def make(host="localhost", port=8443, **options):
        return wardround.provision(toy_study, host, port, tmp_path / "kits", **options)

    return make


def test_each_key_is_its_owners_alone_and_in_one_place(provision, tmp_path):
    assert list(provision()) == ["coordinator", "a", "b", "c"]
    keys = {
        name: content.partition(b"PRIVATE KEY-----")[2]
        for name, content in contents(tmp_path / "kits").items()
        if b"PRIVATE KEY" in content
    }
    assert len(set(keys.values())) == len(keys) == 5
    assert {(tmp_path / "kits" / name).stat().st_mode & 0o777 for name in keys} == {0o600}


def test_adding_renewing_and_moving_change_only_what_they_must(provision, tmp_path):
    provision()
    first = contents(tmp_path / "kits")
    added = {'sites."St. Märta 2".role': "external"}
    provision(overrides=added, renew=["b"])
    second = contents(tmp_path / "kits")
    new = {f"St. Märta 2/{file}" for file in ("kit.json", "identity.pem", "rootCA.pem")}
    assert changed(first, second) - sheets(second) == new | {"b/identity.pem"}
    provision(port=9443)
    moved = {f"{name}/kit.json" for name in ("coordinator", "a", "b", "c")}
    assert changed(second, contents(tmp_path / "kits")) - sheets(second) == moved


def test_an_expired_kit_is_named_and_then_renewed(provision, toy_study, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kits, "_now", lambda: datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
        made = provision(days=10)
    with pytest.raises(wardround.InputError, match=r"expired on 2020-01-11.*--renew 'a'"):
        wardround.join(toy_study, made["a"], tmp_path / "a", tmp_path / "out")
    with pytest.raises(wardround.InputError, match="expired on 2020-01-11"):
        wardround.serve(toy_study, made["coordinator"], tmp_path / "out")
    assert not kits.read_kit(provision()["a"]).expires_soon


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "https://example.org"}, "no scheme or port"),
        ({"host": "example.org:443"}, "no scheme or port"),
        ({"host": "0.0.0.0"}, "at which the sites reach"),
        ({"port": 70000}, "--port"),
        ({"days": 0}, "--days"),
        ({"renew": ["coordinater"]}, "Did you mean 'coordinator'"),
        ({"overrides": ["sites.Coordinator.role=train"]}, "Rename the site"),
    ],
)
def test_bad_input_makes_no_kit(provision, tmp_path, options, message):
    with pytest.raises(wardround.InputError, match=message):
        provision(**options)
    assert not (tmp_path / "kits").exists()


def test_kits_are_not_replaced_when_their_authority_is_missing(provision, tmp_path):
    provision()
    (tmp_path / "kits/authority.pem").unlink()
    with pytest.raises(wardround.InputError, match="Put that file back"):
        provision()


def test_a_wrong_kit_gets_a_message(provision, toy_study, tmp_path):
    made = provision()

    def error_with(kit):
        words = ["join", toy_study, "--kit", kit, "--data", tmp_path / "a"]
        result = CliRunner().invoke(app, [*map(str, words), "--out", str(tmp_path / "out")])
        assert result.exit_code == 2
        return result.output

    assert "is not a kit" in error_with(tmp_path / "kits")
    assert "the coordinator's kit" in error_with(made["coordinator"])
    (made["a"] / "identity.pem").write_bytes((made["b"] / "identity.pem").read_bytes())
    assert "not that of the party" in error_with(made["a"])
    (made["a"] / "identity.pem").write_text("cut short")
    assert "damaged" in error_with(made["a"])
    (made["b"] / "kit.json").write_text(json.dumps({"format": 2}))
    assert "later wardround" in error_with(made["b"])


def test_a_trial_on_loopback_opens_no_other_interface():
    hosts = ("LocalHost", "127.0.0.1", "::1", "study.example.org", "192.0.2.1")
    assert [*map(listening_address, hosts)] == ["127.0.0.1", "127.0.0.1", "::1", "", ""]


def test_fetched_encoders_stand_in_for_the_originals(
    small_phantom_study, tiny_encoder, tmp_path, monkeypatch
):
    expected = find_pretrained(str(tiny_encoder)).sha256
    assert wardround.fetch(small_phantom_study, tmp_path / "shelf") == [tmp_path / "shelf/tiny"]
    monkeypatch.setenv("WARDROUND_ENCODERS", str(tmp_path / "shelf"))
    assert find_pretrained("/not/on/this/machine/tiny").sha256 == expected


def test_a_missing_extra_is_named():
    script = (
        "import sys; sys.modules['nvflare'] = None; from wardround import *\n"
        "try: serve('study.toml', 'kit', 'run')\n"
        "except InputError as error: print(error)"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "`deploy` extra" in shown.stdout
