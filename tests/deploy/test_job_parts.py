"""A job's folder, and its parties on threads. Only FLARE itself, between them, is left out."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

import wardround
from wardround.core.progress import Progress
from wardround.engines.job import GREET, TAKE_PART, ends
from wardround.engines.job.executor import JobExecutor
from wardround.engines.job.pipe import Pipe
from wardround.report.run_record import read_rounds
from wardround.workflows.deployment.job_parties import coordinate_job, take_part_in_job
from wardround.workflows.deployment.joined_site import JoinedSite


class Lines(Progress):
    def __init__(self):
        self.lines = []

    def warn(self, text):
        self.lines.append(text)


@pytest.fixture
def run_job(toy_study, tmp_path, monkeypatch):
    """Return each party's run or error, as `ended`, and the coordinator's warnings."""
    monkeypatch.setattr(ends, "_MARGIN_SECONDS", 0.3)
    monkeypatch.setattr("wardround.engines.calls.switchboard.BEAT_SECONDS", 0.1)

    def relay(at_site, at_server):
        with suppress(OSError):
            while True:
                at_server.send(*at_site.receive())
                answer, content = at_server.receive()
                at_site.send({"answer": answer}, content)
        at_site.cut()
        at_server.cut()

    def run(sites="abc", studies=None, out="out"):
        def party(name, verb, own_pipes, *arguments):
            try:
                folder = tmp_path / (out if name == "coordinator" else "out")
                return verb((studies or {}).get(name, toy_study), folder, *arguments)
            except wardround.WardroundError as error:
                return error
            finally:
                for pipe in own_pipes:
                    pipe.cut()

        shown, pipes, parties, opened = Lines(), {}, {}, []
        with ThreadPoolExecutor(2 * len(sites) + 1) as pool:
            for site in sites:
                opened += map(Pipe, (*socket.socketpair(), *socket.socketpair()))
                own, at_site, at_server, pipes[site] = opened[-4:]
                pool.submit(relay, at_site, at_server)
                parties[site] = pool.submit(
                    party, site, take_part_in_job, [own], site, own, Lines()
                )
            ended = party("coordinator", coordinate_job, pipes.values(), pipes, shown)
        for pipe in opened:
            pipe.close()
        ended = {"coordinator": ended} | {site: each.result() for site, each in parties.items()}
        return SimpleNamespace(ended=ended, warned="\n".join(shown.lines))

    return run


def edited(study, old, new):
    assert old in study.read_text()
    copy = study.with_name("edited.toml")
    copy.write_text(study.read_text().replace(old, new))
    return copy


def fail_at_b(monkeypatch, is_the_moment):
    honest = JoinedSite.before

    def before(self, request):
        if self.name == "b" and is_the_moment(request):
            raise MemoryError
        honest(self, request)

    monkeypatch.setattr(JoinedSite, "before", before)


def test_a_job_holds_only_json_with_the_sites_names(toy_study, tmp_path):
    folder = wardround.job(toy_study, tmp_path / "job")
    files = {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert set(files) == {"meta.json", "config_fed_server.json", "config_fed_client.json"}
    assert not list(folder.rglob("custom"))
    assert json.loads(files["meta.json"])["mandatory_clients"] == ["a", "b", "c"]
    assert not any(word in text for word in ("/", "toy", "rounds") for text in files.values())
    assert wardround.job(toy_study, folder) == folder
    with pytest.raises(wardround.InputError, match="is not a job"):
        wardround.job(toy_study, tmp_path / "a")


@pytest.mark.parametrize("name", ["Server", "coordinator", "St. Mary", "zürich"])
def test_a_name_that_no_flare_client_can_have_is_refused(toy_study, tmp_path, name):
    study = edited(toy_study, "[sites.a]", f'[sites."{name}"]')
    with pytest.raises(wardround.InputError, match=name):
        wardround.job(study, tmp_path / "job")
    assert not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    ("tasks", "study", "out", "ending"),
    [
        ([TAKE_PART], "{}/study.toml", "{}/out", "SWAPPED"),
        ([GREET, TAKE_PART], "", "{}/out", "NO_STUDY"),
        ([GREET, TAKE_PART], "{}/study.toml", "relative", "NO_OUT"),
        ([GREET, TAKE_PART], "{}/study.toml", "{}/a-file/out", "UNWRITABLE"),
    ],
)
def test_a_site_that_cannot_start_says_why_without_a_path(
    tmp_path, monkeypatch, caplog, tasks, study, out, ending
):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("WARDROUND_STUDY", study.format(tmp_path))
    monkeypatch.setenv("WARDROUND_OUT", out.format(tmp_path))
    executor, context = JobExecutor(), FLContext()
    context.set_prop(ReservedKey.IDENTITY_NAME, "a", sticky=False)
    replies = [executor.execute(task, Shareable(), context, Signal()) for task in tasks]
    assert replies[-1]["ending"] == ending
    assert "wardround: 'a' " in caplog.text and str(tmp_path) not in caplog.text


def test_a_process_exits_for_a_newer_job_and_when_flare_has_died(tmp_path):
    program = (
        "import pathlib, sys, time; from wardround.engines.job.party import take_over\n"
        "with take_over(pathlib.Path(sys.argv[1]), 'a'): print(flush=True); time.sleep(60)"
    )

    def start():
        command = [sys.executable, "-c", program, tmp_path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout.readline()
        return process

    with start() as older, start() as newer:
        assert older.wait(30) == 3 and newer.poll() is None
        newer.stdin.close()
        assert newer.wait(30) == 3


def test_each_mismatch_is_named_where_it_can_be_mended(run_job, toy_study):
    job = run_job("abd", {"b": edited(toy_study, "rounds = 3", "rounds = 4")})
    assert "cannot go on without b, c" in str(job.ended["coordinator"])
    assert "b does not join, since it differs in: federation.rounds" in job.warned
    assert "the site c, which is not in the job" in job.warned
    assert "the site d, which this study file lacks" in job.warned
    assert "left the job before this site got a model" in str(job.ended["a"])
    assert "federation.rounds: 4 here, 3 there" in str(job.ended["b"])
    assert "FLARE calls this site 'd'" in str(job.ended["d"])


def test_a_site_needs_its_own_data_path(run_job, toy_study):
    job = run_job("a", {"a": edited(toy_study, 'data = "a"', "")})
    assert "'sites.a.data' is missing" in str(job.ended["a"])


def test_past_the_deadline_a_quorum_goes_on_without_a_failed_site(run_job, toy_study, monkeypatch):
    settings = "rounds = 3\nquorum = 2\ndeadline_seconds = 2\n[privacy]\nsecure_aggregation = false"
    toy_study.write_text(toy_study.read_text().replace("rounds = 3", settings))
    fail_at_b(monkeypatch, lambda request: request.ask == "train" and request.round == 3)
    job = run_job()
    assert read_rounds(job.ended["coordinator"].folder)[-1]["missing"] == ["b"]
    assert job.ended["a"].finished and "MemoryError" in str(job.ended["b"])


def test_no_new_job_resets_the_privacy_budget(run_job, toy_study, tmp_path, monkeypatch):
    def spent():
        return json.loads((tmp_path / "out/a/sites/a/ledger.json").read_text())["epsilon"]

    toy_study.write_text(toy_study.read_text() + "[privacy]\nepsilon = 4\n")
    with monkeypatch.context() as patch:
        fail_at_b(patch, lambda request: request.ask == "train" and request.round == 2)
        assert "cannot go on without b" in str(run_job().ended["coordinator"])
    assert 0 < (before := spent()) < 3.9

    assert "belongs to another run" in str(run_job(out="afresh").ended["a"])
    assert spent() == before
    assert all(run.finished for run in run_job().ended.values())
    assert 3.98 < (after := spent()) <= 4
    for out in ("out", "afresh"):
        assert run_job(out=out).ended["a"] and spent() == after


def test_a_job_compares_with_local_models_and_scores_without_training(run_job, toy_study, tmp_path):
    text = toy_study.read_text()
    toy_study.write_text(f"compare_with_local = true\n{text}")
    assert all(run.report.exists() for run in run_job().ended.values())
    (tmp_path / "out").rename(tmp_path / "trained")
    toy_study.write_text(f'evaluate = "trained/coordinator/model"\n{text}')
    assert all(run.report.exists() for run in run_job().ended.values())
