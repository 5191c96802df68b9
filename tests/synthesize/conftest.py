import pytest

import wardround
from wardround.tasks.synthesize.phantom import SCANNERS, write_site


@pytest.fixture(scope="session")
def head_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    for seed, name in enumerate(("north", "south")):
        write_site(
            folder / name, SCANNERS[name], ["train"] * 3 + ["val", "test"], seed, (24, 40, 40)
        )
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
    return folder / "study.toml"


@pytest.fixture(scope="session")
def head_run(head_study, tmp_path_factory):
    return wardround.train(head_study, tmp_path_factory.mktemp("runs") / "synthesize")


@pytest.fixture(scope="session")
def pix2pix_run(head_study, tmp_path_factory):
    small = {"synthesize.image_size": 32, "synthesize.learning_rate": 0.005, "federation.mu": 0.01}
    out = tmp_path_factory.mktemp("runs") / "pix2pix"
    paper = {"recipe": "paper", "federation.local_steps": 10}
    return wardround.train(head_study, out, overrides=paper | small)
