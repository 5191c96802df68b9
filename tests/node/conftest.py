import json
from pathlib import Path

import pytest
from dicom_network import Archive
from stored_files import write_folder

import wardround
from wardround.imaging.fetal_phantom import SCANNERS
from wardround.tasks.measure.phantom import write_site

RECORDS = json.loads((Path(__file__).parents[1] / "stored/models-1.json").read_text())
# Its random weights find a hundred boxes, and a report of those takes seconds to write.
RECORDS["models"]["detect"]["files"]["model.json"]["calibration"]["min_score"] = 0.999


@pytest.fixture(scope="session")
def stored_models(made_once):
    def write(folder):
        for name, record in RECORDS["encoders"].items():
            write_folder(folder / "encoders" / name, record)
        for task in ("detect", "classify", "synthesize"):
            write_folder(folder / task, RECORDS["models"][task])

    return made_once("stored-models", write)


@pytest.fixture
def model_of(stored_models, made_once, monkeypatch, quick_reports):
    """Gives the folder of a tiny model of a task. Its answers mean nothing."""
    monkeypatch.setenv("WARDROUND_ENCODERS", str(stored_models / "encoders"))

    def train_measure(folder):
        write_site(folder / "north", SCANNERS["north"], 5, 0)
        (folder / "study.toml").write_text("""
            task = "measure"
            federation = { rounds = 1, local_steps = 1 }
            privacy.min_patients = 1
            measure = { image_size = 64, width = 8 }
            sites.north.data = "north"
        """)
        wardround.train(folder / "study.toml", folder / "run")

    def folder_of(task):
        if task == "measure":
            return made_once("tiny-measure", train_measure) / "run/model"
        return stored_models / task

    return folder_of


@pytest.fixture
def archive():
    yield (archive := Archive())
    archive.stop()
