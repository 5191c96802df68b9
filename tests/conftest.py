import json
import os
import re
import sys
from abc import ABCMeta
from functools import cache, partial
from importlib.metadata import entry_points

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import settings

import wardround
from wardround.cli.allocator import collect_garbage_seldom, keep_freed_memory
from wardround.core import registry, task_abilities
from wardround.report.charts import SiteCharts
from wardround.workflows.runs.run_folder import Run

# The tests make their own tiny encoders, and must never wait for a download.
os.environ["HF_HUB_OFFLINE"] = "1"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

# The command line does both to any process that it runs in, so do them from the start.
collect_garbage_seldom()
keep_freed_memory()


@pytest.fixture(scope="session", autouse=True)
def remember_entry_points():
    """Each look-up of a task would read the metadata of every installed package again."""
    found_on = cache(lambda path: entry_points(group=registry.ENTRY_POINT_GROUP))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            registry, "entry_points", lambda **kind: found_on((*sys.path,)).select(**kind)
        )
        yield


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


@pytest.fixture(scope="session")
def curves_built():
    return {}


@pytest.fixture
def quick_reports(monkeypatch, curves_built):
    """Build a report's charts but do not draw them, and keep its pictures small.

    In full, they take longer than a short training.
    """
    honest = SiteCharts.by_round

    def by_round(*given, **options):
        # Curves that differ only in their finite values are built once.
        kind = re.sub(r"\d+\.\d+", "", repr((given, options)))
        if kind not in curves_built:
            curves_built[kind] = honest(*given, **options)
        return curves_built[kind]

    monkeypatch.setattr(SiteCharts, "by_round", by_round)
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, file, **options: file.write("<svg/>")
    )
    for side in ("_LONGER_SIDE", "_WIDE_SIDE"):
        monkeypatch.setattr(f"wardround.report.pages.{side}", 32)


@pytest.fixture
def toy_study(tmp_path, plugin_folder, monkeypatch, quick_reports):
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
def made_once(tmp_path_factory, worker_id):
    """Return a folder that `fill` has filled, once for all workers. Tests must not change it."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def folder_of(name, fill):
        folder, done = shared / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                folder.mkdir(exist_ok=True)
                fill(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def tiny_encoder(made_once):
    def save(folder):
        from transformers import Dinov2Config, Dinov2Model

        torch.manual_seed(0)
        config = Dinov2Config(
            hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=14, image_size=70
        )
        Dinov2Model(config).save_pretrained(folder / "tiny")

    return made_once("encoders", save) / "tiny"


@pytest.fixture(scope="session")
def tiny_text_encoder(made_once):
    def save(folder):
        import transformers

        from wardround.tasks.classify import phantom

        words = sorted(set(re.findall(r"[a-z]+", str(phantom._SENTENCES).lower())))
        vocabulary = {
            w: n for n, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
        }
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=len(vocabulary),
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
            max_position_embeddings=40,
        )
        transformers.BertModel(config).save_pretrained(folder / "tiny-bert")
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "tiny-bert")

    return made_once("text-encoders", save) / "tiny-bert"


def write_phantoms(folder, patients, settings):
    from wardround.tasks.detect.phantom import SCANNERS, write_site

    for seed, name in enumerate(("north", "south", "unseen")):
        write_site(folder / name, SCANNERS[name], patients[seed], seed)
    (folder / "study.toml").write_text(f"""
        task = "detect"
        {settings}
        sites.north.data = "north"
        sites.south.data = "south"
        sites.unseen = {{ data = "unseen", role = "external" }}
    """)


@pytest.fixture(scope="session")
def phantom_study(made_once):
    settings = """
        federation = { rounds = 6, local_steps = 15, validate_every = 3 }
        detect = { image_size = 128 }
    """
    write = partial(write_phantoms, patients=(40, 40, 12), settings=settings)
    return made_once("phantoms", write) / "study.toml"


@pytest.fixture(scope="session")
def small_phantom_study(made_once, tiny_encoder):
    """For tests that need a detector, but no good one."""
    settings = f"""
        federation = {{ rounds = 1, local_steps = 2, validate_every = 3 }}
        privacy.min_patients = 1
        detect = {{ image_size = 64, head_width = 16, encoder = '{tiny_encoder}' }}
    """
    write = partial(write_phantoms, patients=(10, 10, 2), settings=settings)
    return made_once("small-phantoms", write) / "study.toml"


@pytest.fixture(scope="session")
def detect_run(made_once, phantom_study):
    return Run(made_once("detect-run", partial(wardround.train, phantom_study)))
