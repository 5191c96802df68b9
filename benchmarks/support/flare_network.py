"""A provisioned FLARE deployment on loopback, with mutual TLS and a process for each party."""

import json
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
from nvflare.fuel.flare_api.flare_api import new_secure_session

ADMIN, SERVER = "lead@example.org", "localhost"
# Only a failure waits this long, so it is generous to a loaded machine.
PATIENCE = 600
_BUILDERS = ("workspace.Workspace", "static_file.StaticFile", "cert.Cert", "signature.Signature")


def wait_until(happened):
    deadline = time.monotonic() + PATIENCE
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def kill_tree(process):
    if process.poll() is None:
        for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class FlareNetwork:
    def __init__(self, folder, port, classes, *, shipped_code=False):
        """`classes` has, for the SERVER and each site, the classes that it adds to its allow list.

        Without `shipped_code`, every party refuses a job that brings code of its own.
        """
        sites = classes.keys() - {SERVER}
        self.folder, self.kits, self.processes = folder, folder / "network/prod_00", {}
        participants = [
            {"name": SERVER, "type": "server", "fed_learn_port": port},
            {"name": ADMIN, "type": "admin", "role": "lead"},
            *({"name": site, "type": "client"} for site in sites),
        ]
        project = {
            "api_version": 3,
            "name": "network",
            "participants": [participant | {"org": "x"} for participant in participants],
            "builders": [{"path": f"nvflare.lighter.impl.{name}Builder"} for name in _BUILDERS],
        }
        folder.mkdir()
        (folder / "project.yml").write_text(json.dumps(project))
        command = ["-m", "nvflare.lighter.provision", "-p", "project.yml", "-w", "."]
        subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
        for party, allowed in classes.items():
            local = self.kits / party / "local"
            text = (local / "resources.json.default").read_text()
            resources = json.loads(text.replace("/tmp/nvflare", str(folder)))
            resources["class_allow_list"] += allowed
            (local / "resources.json").write_text(json.dumps(resources))
            policy = json.loads((local / "authorization.json.default").read_text())
            policy["permissions"]["lead"]["byoc"] = "any" if shipped_code else "none"
            (local / "authorization.json").write_text(json.dumps(policy))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for party in self.processes:
            self.kill(party)

    def start(self, party, environment=None):
        """Run what the kit's start.sh runs, without its loop that restarts a killed party."""
        role = "server" if party == SERVER else "client"
        words = ["-m", f"nvflare.private.fed.app.{role}.{role}_train", "-m", self.kits / party]
        words += ["-s", f"fed_{role}.json", "--set", "secure_train=true", "org=x"]
        words += ["config_folder=config", f"uid={party}"]
        with (self.folder / f"{party}-console.txt").open("ab") as shown:
            self.processes[party] = subprocess.Popen(
                [sys.executable, *words], env=environment, stdout=shown, stderr=shown
            )

    def kill(self, party):
        kill_tree(self.processes[party])

    def submit(self, job):
        """Return the id of the job."""
        with self._session() as session:
            # FLARE would try a job again only after ten seconds, if a site is not yet connected.
            wait_until(lambda: len(session.get_connected_client_list()) == len(self.processes) - 1)
            return session.submit_job(str(job))

    def final_status(self, job_id, while_waiting=None):
        """Wait for the job's end. `while_waiting` is FLARE's callback, and must return True."""
        with self._session() as session:
            session.monitor_job(job_id, timeout=PATIENCE, poll_interval=1, cb=while_waiting)
            return session.get_job_status(job_id)

    def _session(self):
        return closing(new_secure_session(ADMIN, str(self.kits / ADMIN), timeout=PATIENCE))
