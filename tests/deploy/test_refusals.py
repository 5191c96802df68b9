"""Who may connect, what a site agrees to do, and what each is told otherwise."""

import datetime
import json
import shutil
import socket
import ssl
from dataclasses import replace

import pytest

import wardround
from wardround.core.progress import Progress
from wardround.core.study.reading import read_study
from wardround.encoders.pretrained import find_pretrained
from wardround.engines.errors import UnreachableError
from wardround.engines.flare import kits
from wardround.engines.flare import site_connection as line
from wardround.engines.flare.hub import Hub
from wardround.federation.coordinator import Coordinator
from wardround.federation.messages import Message
from wardround.workflows.deployment.terms import terms_of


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


def test_missing_and_different_encoders_are_named(
    deploy, small_phantom_study, tiny_encoder, tmp_path
):
    deployment = deploy(small_phantom_study)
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


def test_a_fetched_copy_stands_in_for_a_folder_that_only_the_coordinator_has(
    small_phantom_study, tiny_encoder, tmp_path, monkeypatch
):
    at_coordinator = terms_of(read_study(small_phantom_study), "north")
    monkeypatch.setenv("WARDROUND_ENCODERS", str(tiny_encoder.parent))
    at_site = read_study(small_phantom_study, ["detect.encoder=models/tiny"])
    assert terms_of(at_site, "north") == at_coordinator


def test_a_hub_that_never_answers_is_given_up_on(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        settings = {"ENDPOINT": address, "HF_HUB_OFFLINE": False, "HF_HUB_ETAG_TIMEOUT": 0.1}
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        with pytest.raises(wardround.InputError, match=r"Timeout.*wardround fetch"):
            find_pretrained("example/absent")


@pytest.mark.parametrize(
    ("role", "body", "message"),
    [
        ("train", {"ask": "send files"}, "asks for 'send files'"),
        ("train", {"ask": "train", "round": 4, "plan": {}}, "round 4, and this site's study has 3"),
        ("external", {"ask": "train", "round": 1, "plan": {}}, "role 'external'"),
        ("external", {"ask": "sums", "plan": {}, "unhidden": {}}, "role 'external'"),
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


def test_a_plan_that_changes_in_the_middle_is_refused(toy, monkeypatch):
    honest = Coordinator.run_round

    def run_round(self, state, update_format):
        if state.round == 1:
            self.plan = replace(self.plan, content={"classes": ["other"]})
        return honest(self, state, update_format)

    monkeypatch.setattr(Coordinator, "run_round", run_round)
    toy.serve(), toy.join("b"), toy.join("c")
    with pytest.raises(wardround.InputError, match="changes the plan's classes"):
        toy.join("a").result()


def test_join_finds_what_train_finds_in_the_data_before_it_connects(toy):
    (toy.folder / "a/rows.json").write_text(json.dumps({"train": [[1, 2, 3]]}))
    with pytest.raises(wardround.InputError, match="only one patient") as trained:
        wardround.train(toy.study, toy.folder / "trained")
    with pytest.raises(wardround.InputError) as joined:
        toy.join("a").result()
    assert str(joined.value) == str(trained.value)


def test_a_kit_speaks_only_for_its_own_site(toy, monkeypatch):
    monkeypatch.setattr(line, "SILENCE_SECONDS", 1)
    mixed = replace(kits.read_kit(toy.kits["b"]), folder=toy.kits["a"])
    with hub_of(toy) as hub, line.SiteConnection(mixed, lambda _: None, Progress()) as site:
        hub.send("b", b"for b")
        site.retry_seconds = 0
        with pytest.raises(UnreachableError):
            site.next_request()
        assert hub.work_done("b") is None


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
            except ssl.SSLError, ConnectionError:
                return True

    assert is_hung_up_on(None)
    assert is_hung_up_on(other / "identity.pem")
    assert not any("is connected" in shown for shown in coordinator.lines)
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
    with pytest.raises(wardround.InputError, match="no site of this name"):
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
