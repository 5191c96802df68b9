import json
import os
from abc import ABCMeta

import numpy as np
import pytest
import torch
from hypothesis import settings

from wardround.core import task_abilities

# The tests make their own tiny encoders, and must never wait for a download.
os.environ["HF_HUB_OFFLINE"] = "1"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def forget_abilities():
    """Tests lend the toy task abilities, and `isinstance` would remember them."""
    for ability in vars(task_abilities).values():
        if isinstance(ability, ABCMeta):
            ability._abc_caches_clear()


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory):
    """The toy task's metadata, as pip would install a third party's."""
    folder = tmp_path_factory.mktemp("plugins")
    info = folder / "toy-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[wardround.tasks]\ntoy = toy_task:ToyTask\n")
    return folder


@pytest.fixture
def toy_study(tmp_path, plugin_folder, monkeypatch):
    """Three sites of 10, 20 and 30 training cases, on lines that differ a little."""
    monkeypatch.syspath_prepend(plugin_folder)
    rng = np.random.default_rng(0)
    text = 'task = "toy"\n[federation]\nrounds = 3\n'
    for number, name in enumerate("abc", 1):
        rows = {}
        for split, count in (("train", 10 * number), ("val", 6), ("test", 6)):
            x = rng.normal(size=(count, 2))
            rows[split] = np.c_[x, x @ [2, -1] + number].tolist()
        (tmp_path / name).mkdir()
        (tmp_path / name / "rows.json").write_text(json.dumps(rows))
        text += f'[sites.{name}]\ndata = "{name}"\n'
    (tmp_path / "study.toml").write_text(text)
    return tmp_path / "study.toml"


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("encoders") / "tiny"
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=70
    )
    Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def phantom_study(tmp_path_factory, tiny_encoder):
    from wardround.tasks.detect.phantom import SCANNERS, write_site

    folder = tmp_path_factory.mktemp("phantoms")
    for seed, name in enumerate(("north", "south", "unseen")):
        write_site(folder / name, SCANNERS[name], 40 if seed < 2 else 12, seed)
    (folder / "study.toml").write_text(f"""
        task = "detect"
        federation = {{ rounds = 6, local_steps = 15, validate_every = 3 }}
        detect = {{ image_size = 128, encoder = '{tiny_encoder}' }}
        sites.north.data = "north"
        sites.south.data = "south"
        sites.unseen = {{ data = "unseen", role = "external" }}
    """)
    return folder / "study.toml"


@pytest.fixture(scope="session")
def detect_run(phantom_study, tmp_path_factory):
    import wardround

    return wardround.train(phantom_study, tmp_path_factory.mktemp("runs") / "detect")
