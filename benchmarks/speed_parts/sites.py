"""Memory and time of `train` with 5 simulated sites and with 50. Each takes one step a round."""

import json
import statistics
import sys
from pathlib import Path

from benchmarks.support.timing import cost_of, cost_of_call, heading, row

CASES = {"detect": 5, "classify": 5, "synthesize": 2}
SETTINGS = ["federation.rounds=4", "federation.local_steps=1", "federation.validate_every=4"]
VARIANTS = {
    "masked": [],
    "unmasked": ["privacy.secure_aggregation=false"],
    "`paper`": ["recipe=paper", "federation.rounds=3"],
}
# Fifty sites would store 45 GB of the full Pix2Pix. This one has a fourteenth of its weights.
SMALL_PIX2PIX = ["synthesize.image_size=32", "synthesize.width=32"]


def cost(folder, run, settings):
    words = (word for setting in settings for word in ("--set", setting))
    whole = cost_of("train", folder / "study.toml", "--out", folder / run, *words)
    rounds = map(json.loads, (folder / run / "rounds.jsonl").read_text().splitlines())
    seconds = [line["seconds"] for line in rounds]
    # The first round warms up, and the last validates too.
    return whole.gigabytes, statistics.mean(seconds[1:-1])


if __name__ == "__main__":
    heading("", "GB, 5 sites", "50 sites", "Ratio", "Seconds a round, 5 sites", "50 sites", "Ratio")
    for task in sys.argv[2:]:
        folders = [Path(sys.argv[1], task, str(sites)) for sites in (5, 50)]
        for folder in folders:
            cost_of_call(
                "support.simulated", "write_study", task, folder, int(folder.name), CASES[task]
            )
        for name, changes in VARIANTS.items():
            shrunk = SMALL_PIX2PIX if (task, name) == ("synthesize", "`paper`") else []
            few, many = (cost(folder, name, SETTINGS + changes + shrunk) for folder in folders)
            cells = (
                (f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}") for a, b in zip(few, many, strict=True)
            )
            row(
                f"`{task}`, {name}{', shrunk' * bool(shrunk)}",
                *(cell for three in cells for cell in three),
            )
