"""Deployments over real TLS on loopback, with each party on a thread: a process takes seconds."""

import itertools
import socket
import threading
import time
from concurrent.futures import Future
from functools import cache, partial

import pytest
from toy_task import ToyLearner

import wardround
from wardround.core.progress import Progress
from wardround.engines.calls import caller, switchboard
from wardround.engines.flare import hub, kits
from wardround.engines.flare import site_connection as line

# Only a failing test waits this long, so it is generous to a loaded machine.
PATIENCE = 180


class Party(Progress):
    """A running `serve` or `join`, and all that it has shown."""

    def __init__(self, verb, *arguments, **options):
        self.lines, self._outcome = [], Future()

        def run():
            try:
                self._outcome.set_result(verb(*arguments, progress=self, **options))
            except BaseException as error:
                self._outcome.set_exception(error)

        self.thread = threading.Thread(target=run)
        self.thread.start()

    def say(self, text):
        self.lines.append(text)

    warn = say

    def result(self):
        return self._outcome.result(PATIENCE)

    def shows(self, text):
        deadline = time.monotonic() + PATIENCE
        while True:
            over = self._outcome.done() or time.monotonic() > deadline
            if any(text in line for line in self.lines):
                return True
            assert not over, (self.lines, self._outcome)
            time.sleep(0.01)


class Deployment:
    def __init__(self, study, folder, port):
        self.study, self.folder, self.port, self.parties = study, folder, port, []
        self.kits = wardround.provision(study, "127.0.0.1", port, folder / "kits")
        self.stopping = set()

    def serve(self, out="run", **options):
        return self._start(wardround.serve, self.kits["coordinator"], self.folder / out, **options)

    def join(self, site, kit=None, out=None, **options):
        data, out = self.study.parent / site, self.folder / (out or f"at-{site}")
        return self._start(wardround.join, kit or self.kits[site], data, out, **options)

    def stop(self, party):
        """As with Ctrl-C."""
        self.stopping.add(party.thread)
        party.thread.join(PATIENCE)

    def _start(self, verb, *arguments, **options):
        self.parties.append(Party(verb, self.study, *arguments, **options))
        return self.parties[-1]


@pytest.fixture(scope="session")
def key_number():
    generate = kits.lighter.generate_keys
    return cache(lambda number: generate())


@pytest.fixture
def known_keys(key_number, monkeypatch):
    """Making and validating an RSA key takes long, so tests reuse them. Each one's all differ."""
    numbers = itertools.count()
    monkeypatch.setattr(kits.lighter, "generate_keys", lambda: key_number(next(numbers)))
    load = partial(kits.load_pem_private_key, unsafe_skip_rsa_key_validation=True)
    monkeypatch.setattr(kits, "load_pem_private_key", load)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def deploy(tmp_path, port, known_keys, monkeypatch):
    made = []

    def stoppable(kind, name):
        honest = getattr(kind, name)

        def method(*arguments, **options):
            if any(threading.current_thread() in each.stopping for each in made):
                raise KeyboardInterrupt
            return honest(*arguments, **options)

        monkeypatch.setattr(kind, name, method)

    stoppable(hub.Hub, "receive")
    stoppable(line.SiteConnection, "_try")
    monkeypatch.setattr(caller, "_REDIAL_SECONDS", 0.05)
    for module in (line, caller, switchboard):
        monkeypatch.setattr(module, "BEAT_SECONDS", 0.2)
    # On a loaded machine, a site may miss the coordinator's last word, and then waits this long.
    monkeypatch.setattr("wardround.workflows.deployment.taking_part._FAREWELL_SECONDS", 1)

    def make(study):
        made.append(Deployment(study, tmp_path, port))
        return made[-1]

    yield make
    for each in made:
        each.stopping.update(party.thread for party in each.parties)
        for party in each.parties:
            each.stop(party)


@pytest.fixture
def toy(deploy, toy_study):
    return deploy(toy_study)


@pytest.fixture
def slow_b(monkeypatch):
    """Return a function that holds site b at 40% of a round, until the event it returns is set."""
    let_go, honest = threading.Event(), ToyLearner.train

    def hold_in(number):
        def train(self, data, optimisers, work):
            if work.round == number and len(data.rows["train"]) == 20:  # only b has 20 cases
                work.advance(0.4)
                let_go.wait(PATIENCE)
            return honest(self, data, optimisers, work)

        monkeypatch.setattr(ToyLearner, "train", train)
        return let_go

    yield hold_in
    let_go.set()
