"""A deployment on loopback for the benchmarks: `serve` and each `join` as a real process."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import wardround
from wardround.core.study.reading import read_study

COORDINATOR = "coordinator"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Deployment:
    """A party is a site's name or COORDINATOR. `program` starts wardround's command line."""

    def __init__(self, study, settings, folder, program=("-m", "wardround")):
        self.study, self.folder, self.port = read_study(study, settings), folder, free_port()
        self.run = folder / COORDINATOR
        self.kits = wardround.provision(
            study, "127.0.0.1", self.port, folder / "kits", overrides=settings
        )
        self.processes = {}
        #: When each party printed each of its lines.
        self.shown = {party: [] for party in self.kits}
        #: The most that any process of the coordinator has held, in bytes.
        self.peak_memory = 0
        self._program = [sys.executable, *program]
        self._study_words = [study, *(word for each in settings for word in ("--set", each))]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for party in self.processes:
            self.kill(party)

    def start(self, party):
        words = ["--kit", self.kits[party], "--out", self.folder / party, *self._study_words]
        verb = ["serve"] if party == COORDINATOR else ["join", "--data", self._data_of(party)]
        self.processes[party] = process = subprocess.Popen(
            [*self._program, *verb, *words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

        def listen():
            for line in process.stdout:
                self.shown[party].append((time.monotonic(), line.rstrip()))

        threading.Thread(target=listen, daemon=True).start()

    def start_all(self):
        for party in self.kits:
            self.start(party)

    def kill(self, party):
        self.processes[party].kill()
        self.processes[party].wait()

    def rounds(self):
        log = self.run / "rounds.jsonl"
        whole_lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in whole_lines]

    def wait_for(self, happened, may_die=None):
        while not happened():
            self._note_memory()
            for party, process in self.processes.items():
                if party != may_die and process.poll():
                    sys.exit("\n".join([f"{party} failed:", *(s for _, s in self.shown[party])]))
            time.sleep(0.02)

    def finish(self):
        self.wait_for(lambda: all(process.poll() == 0 for process in self.processes.values()))

    def _data_of(self, site):
        return self.study.sites[site].data

    def _note_memory(self):
        if self.processes[COORDINATOR].poll() is None:
            status = Path(f"/proc/{self.processes[COORDINATOR].pid}/status").read_text()
            for line in status.splitlines():
                if line.startswith("VmHWM:"):
                    self.peak_memory = max(self.peak_memory, int(line.split()[1]) * 1024)


class Relay:
    """Stands between one site and the coordinator, as a network that can fail."""

    def __init__(self, deployment, site):
        self.port, self._target = free_port(), deployment.port
        self._is_up, self._open = True, set()
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(asyncio.start_server(self._carry, "127.0.0.1", self.port))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        record = deployment.kits[site] / "kit.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"port": self.port}))

    def cut(self, *, silently):
        """Silently, both ends still hold a connection, on which nothing ever arrives again."""
        self._is_up = False
        for writer in list(self._open):
            self._open.discard(writer)
            if not silently:
                self._loop.call_soon_threadsafe(writer.transport.abort)

    def mend(self):
        self._is_up = True

    async def _carry(self, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        except OSError:
            writer.close()
            return
        if self._is_up:
            self._open |= {writer, far_writer}
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        try:
            while content := await reader.read(2**20):
                if writer in self._open:
                    writer.write(content)
                    await writer.drain()
        except OSError:
            pass
        if writer in self._open:
            writer.close()
