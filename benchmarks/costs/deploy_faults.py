"""Deploy a study on loopback, break it in each way, and compare its model with that of `train`.

python -m benchmarks.costs.deploy_faults STUDY [--set KEY=VALUE ...] [--faults NAME ...]

One fault strikes each time a round is complete. Recovery is the time from the end of the fault
until the interrupted round is complete, so it includes that round's training. The study is given
just enough rounds, unless --set says otherwise. With an empty --faults, nothing is broken.
"""

import argparse
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.deployment import COORDINATOR, Deployment, Relay
from wardround.engines.calls import SILENCE_SECONDS

TARGET_SECONDS = 60


def kill(deployment, party):
    deployment.kill(party)
    deployment.start(party)


def fill_disk(deployment, party):
    """Simulated: the process may write no file beyond 1 kB, and gets an error when it tries."""
    process = deployment.processes[party]
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1024, 1024))
    deployment.wait_for(process.poll, may_die=party)
    deployment.start(party)


def cut(relay, *, silently):
    relay.cut(silently=silently)
    time.sleep(5)
    relay.mend()


def freeze(deployment, site):
    """For so long that the coordinator takes it for gone. Its reply is then late."""
    deployment.processes[site].send_signal(signal.SIGSTOP)
    time.sleep(SILENCE_SECONDS + 5)
    deployment.processes[site].send_signal(signal.SIGCONT)


FAULTS = {
    "site-killed": lambda deployment, site, relay: kill(deployment, site),
    "coordinator-killed": lambda deployment, site, relay: kill(deployment, COORDINATOR),
    "link-reset": lambda deployment, site, relay: cut(relay, silently=False),
    "link-silent": lambda deployment, site, relay: cut(relay, silently=True),
    "site-frozen": lambda deployment, site, relay: freeze(deployment, site),
    "site-disk-full": lambda deployment, site, relay: fill_disk(deployment, site),
    "coordinator-disk-full": lambda deployment, site, relay: fill_disk(deployment, COORDINATOR),
}


def suffer(deployment, site, relay, fault):
    """The seconds of recovery."""

    def last_round_at_site():
        begun = [line for _, line in deployment.shown[site] if line.startswith("Round ")]
        return max((int(line.split()[1]) for line in begun if " of " in line), default=0)

    # The site has begun a round that is not complete.
    deployment.wait_for(lambda: last_round_at_site() > len(deployment.rounds()) > 0)
    FAULTS[fault](deployment, site, relay)
    mended, done = time.monotonic(), len(deployment.rounds())
    deployment.wait_for(lambda: len(deployment.rounds()) > done)
    return time.monotonic() - mended


def outcome(folder):
    return (folder / "model/model.safetensors").read_bytes(), (folder / "metrics.json").read_text()


def main(study, settings, faults, folder):
    settings = [f"federation.rounds={2 * len(faults) + 2}", *settings]
    with Deployment(study, settings, folder) as deployment:
        site = deployment.study.training_sites[0]
        relay = Relay(deployment, site) if faults else None
        deployment.start_all()
        for fault in faults:
            seconds = suffer(deployment, site, relay, fault)
            print(f"{fault}: {seconds:.1f} s to recover (target {TARGET_SECONDS})", flush=True)
        deployment.finish()
    rounds = deployment.rounds()
    upload = max(site["bytes_up"] for line in rounds for site in line["sites"].values())
    print(
        f"{len(deployment.study.sites)} sites, {len(rounds)} rounds, the median one "
        f"{statistics.median(line['seconds'] for line in rounds):.2f} s, {upload / 1e6:.1f} MB up "
        f"for a site and round, {deployment.peak_memory / 1e9:.2f} GB at the coordinator at most",
        flush=True,
    )
    words = [word for setting in settings for word in ("--set", setting)]
    train = [sys.executable, "-m", "wardround", "train", study, "--out", folder / ".train", *words]
    subprocess.run(train, check=True, capture_output=True)
    expected = outcome(folder / ".train")
    if differing := [party for party in deployment.kits if outcome(folder / party) != expected]:
        sys.exit(f"NOT the model and scores of `train` at: {', '.join(differing)}")
    print("The coordinator and every site have the model and scores of `train`, bit for bit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=list(FAULTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.study, arguments.set, arguments.faults, Path(temporary))
