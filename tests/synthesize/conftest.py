from functools import partial

import pytest

import wardround
from wardround.tasks.synthesize.phantom import SCANNERS, write_site
from wardround.workflows.runs.run_folder import Run


def write_heads(folder):
    for seed, name in enumerate(("north", "south")):
        splits = ["train"] * 3 + ["val", "test"]
        write_site(folder / name, SCANNERS[name], splits, seed, (24, 40, 40))
    write_site(folder / "unseen", SCANNERS["unseen"], ["test"] * 2, 5, (24, 40, 40))
    (folder / "study.toml").write_text("""
        task = "synthesize"
        federation = { rounds = 8, local_steps = 6, validate_every = 4 }
        privacy.min_patients = 1
        synthesize.width = 8
        sites.north.data = "north"
        sites.south.data = "south"
        sites.unseen = { data = "unseen", role = "external" }
    """)


@pytest.fixture(scope="session")
def head_study(made_once):
    return made_once("heads", write_heads) / "study.toml"


@pytest.fixture(scope="session")
def head_run(made_once, head_study):
    return Run(made_once("head-run", partial(wardround.train, head_study)))


@pytest.fixture(scope="session")
def pix2pix_run(made_once, head_study):
    small = {"synthesize.image_size": 32, "synthesize.learning_rate": 0.005, "federation.mu": 0.01}
    paper = {"recipe": "paper", "federation.local_steps": 10}
    train = partial(wardround.train, head_study, overrides=paper | small)
    return Run(made_once("pix2pix-run", train))
