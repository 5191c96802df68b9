from functools import partial

import pytest
import torch
import transformers

import wardround
from wardround.tasks.classify import phantom
from wardround.workflows.runs.run_folder import Run


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders") / "tiny-resnet"
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(folder)
    return folder


def write_chests(folder, patients, image_encoder, text_encoder, min_patients=5):
    for seed, name in enumerate(("north", "south", "west", "unseen")):
        phantom.write_site(folder / name, patients[seed], seed, reports=name != "west")
    (folder / "study.toml").write_text(f"""
        task = "classify"
        federation.rounds = 15
        privacy.min_patients = {min_patients}
        sites.north.data = "north"
        sites.south = {{ data = "south", reports = false }}
        sites.west.data = "west"
        sites.unseen = {{ data = "unseen", role = "external" }}
        [classify]
        image_encoder = '{image_encoder}'
        text_encoder = '{text_encoder}'
        image_size = 56
        error_rate = 0.2
    """)


@pytest.fixture(scope="session")
def chest_study(made_once, tiny_encoder, tiny_text_encoder):
    def write(folder):
        write_chests(folder, (60, 60, 60, 60), tiny_encoder, tiny_text_encoder)

    return made_once("chests", write) / "study.toml"


@pytest.fixture(scope="session")
def small_chest_study(made_once, tiny_encoder, tiny_text_encoder):
    """For tests that need a model, but no good one."""

    def write(folder):
        write_chests(folder, (20, 15, 15, 6), tiny_encoder, tiny_text_encoder, min_patients=1)

    return made_once("small-chests", write) / "study.toml"


@pytest.fixture(scope="session")
def classify_run(made_once, chest_study):
    return Run(made_once("classify-run", partial(wardround.train, chest_study)))
