"""Who may connect, what a site agrees to do, and what each is told otherwise."""

import datetime
import json
import shutil
import socket
import ssl

import pytest

import wardround
from wardround.core.progress import Progress
from wardround.core.study_file import read_study
from wardround.engines.flare import kits
from wardround.engines.flare.hub import Hub
from wardround.federation.messages import Message
from wardround.workflows.terms import terms_of


def hub_of(deployment, overrides=(), **changes):
    study = read_study(deployment.study, overrides, deployed=True)
    welcomes = {site: terms_of(study, site) | {"run": "1"} | changes for site in study.sites}
    return Hub(kits.read_kit(deployment.kits["coordinator"]), welcomes, lambda: None, Progress())


def test_another_study_is_refused_with_the_difference(toy):
    coordinator = toy.serve(overrides=["federation.rounds=50", "privacy.min_patients=1"])
    with pytest.raises(wardround.InputError) as raised:
        toy.join("a").result()
    assert "federation.rounds: 3 here, 50 there" in str(raised.value)
    assert "privacy.min_patients: 5 here, 1 there" in str(raised.value)
    assert coordinator.shows("differs in: federation.rounds, privacy.min_patients")
    assert not (toy.folder / "at-a/sites/a/traffic.jsonl").exists()


def test_paths_and_patterns_are_each_sites_own(toy):
    coordinator = toy.serve(overrides=["sites.a.data=nowhere", "sites.b.patient_pattern='(x)'"])
    toy.join("a", overrides=["sites.a.patient_pattern='(y)'"])
    assert coordinator.shows("a is connected (1 of 3)")


def test_another_version_is_named(toy):
    with hub_of(toy, wardround="9.9"), pytest.raises(wardround.InputError, match=r"version 9\.9"):
        toy.join("a").result()


def test_missing_and_different_encoders_are_named(deploy, phantom_study, tiny_encoder, tmp_path):
    deployment = deploy(phantom_study)
    with pytest.raises(wardround.InputError, match="wardround fetch"):  # with no coordinator yet
        deployment.join("north", overrides={"detect.encoder": tmp_path / "tiny"}).result()
    shutil.copytree(tiny_encoder, tmp_path / "tiny")
    with (tmp_path / "tiny/model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(b"1234")
    coordinator = deployment.serve()
    with pytest.raises(wardround.InputError, match="encoder tiny has other weights"):
        deployment.join("north", overrides={"detect.encoder": tmp_path / "tiny"}).result()
    assert coordinator.shows("the weights of the encoder tiny")


@pytest.mark.parametrize(
    ("role", "body", "message"),
    [
        ("train", {"ask": "send files"}, "asks for 'send files'"),
        ("train", {"ask": "train", "round": 4}, "round 4, and this site's study has 3"),
        ("external", {"ask": "train", "round": 1}, "role 'external'"),
        ("external", {"ask": "sums"}, "role 'external'"),
    ],
)
def test_work_outside_the_study_is_refused_and_logged(toy, role, body, message):
    settings = {"sites.a.role": role}
    with hub_of(toy, settings) as hub:
        hub.send("a", Message(body).encode())
        with pytest.raises(wardround.InputError, match=message):
            toy.join("a", overrides=settings).result()
        assert hub.receive() is None
    (logged,) = (toy.folder / "at-a/sites/a/traffic.jsonl").read_text().splitlines()
    assert json.loads(logged)["received"] == body


def test_a_kit_of_another_study_or_none_cannot_join(toy, tmp_path):
    coordinator = toy.serve()
    assert coordinator.shows("Waiting")
    other = wardround.provision(toy.study, "127.0.0.1", toy.port, tmp_path / "other")["a"]
    with pytest.raises(wardround.InputError, match="another study"):
        toy.join("a", kit=other).result()

    def is_hung_up_on(identity):
        """The coordinator's own check, for a caller who does not check the coordinator."""
        context = ssl.create_default_context(cafile=toy.kits["a"] / "rootCA.pem")
        context.check_hostname = False
        if identity:
            context.load_cert_chain(identity)
        with context.wrap_socket(socket.create_connection(("127.0.0.1", toy.port), 120)) as caller:
            try:
                return caller.recv(1) == b""
            except (ssl.SSLError, ConnectionError):
                return True

    assert is_hung_up_on(None)
    assert is_hung_up_on(other / "identity.pem")
    assert not any("is connected" in line for line in coordinator.lines)
    with socket.create_connection(("127.0.0.1", toy.port)):  # a silent caller blocks nobody
        toy.join("a")
        assert coordinator.shows("a is connected")


def test_a_site_that_left_the_study_cannot_join(toy, tmp_path):
    added = {"sites.d.role": "train"}
    toy.kits = wardround.provision(
        toy.study, "127.0.0.1", toy.port, tmp_path / "kits", overrides=added
    )
    shutil.copytree(tmp_path / "a", tmp_path / "d")
    toy.serve()
    with pytest.raises(wardround.InputError, match="no site of this kit's name"):
        toy.join("d", overrides=added).result()


def test_the_newer_of_two_processes_with_one_kit_stays(toy):
    coordinator, first = toy.serve(), toy.join("a")
    assert coordinator.shows("a is connected")
    second = toy.join("a", out="again")
    with pytest.raises(wardround.InputError, match="taken this one's place"):
        first.result()
    assert all(party.result().finished for party in (second, toy.join("b"), toy.join("c")))


def test_a_taken_port_is_named(toy):
    taken = socket.create_server(("127.0.0.1", toy.port))
    with taken, pytest.raises(wardround.InputError, match=f"Port {toy.port} cannot be opened"):
        toy.serve().result()


def test_a_wrong_host_name_is_named(toy, monkeypatch):
    def unknown(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    wardround.provision(toy.study, "typo.invalid", toy.port, toy.folder / "kits")
    with pytest.raises(wardround.InputError, match=r"typo\.invalid.*host name is unknown"):
        toy.join("a").result()


def test_a_coordinator_whose_certificate_ran_out_is_named(toy, monkeypatch):
    with monkeypatch.context() as patch:
        earlier = kits._now() - datetime.timedelta(days=20)
        patch.setattr(kits, "_now", lambda: earlier)
        folder = toy.folder / "kits"
        wardround.provision(toy.study, "127.0.0.1", toy.port, folder, renew=["coordinator"], days=1)
    with hub_of(toy):
        assert toy.join("a").shows("its certificate has expired")
