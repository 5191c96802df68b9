"""A stored model or run reads images as it always did, and a new study with the latest reader."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scan_files import write_dicom
from stored_files import write_folder

import wardround
from wardround.core.progress import Silent
from wardround.core.study.reading import read_study
from wardround.core.study.stored import as_begun, defaults_of, require_same_study

RECORDS = json.loads((Path(__file__).parents[1] / "stored/models-1.json").read_text())


@pytest.mark.parametrize("task", ["detect", "classify", "measure"])
def test_a_run_begun_without_the_key_keeps_the_first_reader(tmp_path, task):
    (tmp_path / "study.toml").write_text(f'task = "{task}"\n[sites.a]\ndata = "a"\n')
    study = read_study(tmp_path / "study.toml")
    assert study.options.reader_version == 2
    begun = {"study": study.settings(), "defaults": defaults_of(study)}
    for tables in begun.values():
        del tables[task]["reader_version"]
    resumed = as_begun(study, begun, Silent())
    assert resumed.options.reader_version == 1
    require_same_study(tmp_path, begun["study"], resumed)


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_a_stored_model_sees_a_padded_image_as_before(tmp_path, monkeypatch, task):
    for encoder, record in RECORDS["encoders"].items():
        write_folder(tmp_path / "encoders" / encoder, record)
    monkeypatch.setenv("WARDROUND_ENCODERS", str(tmp_path / "encoders"))
    models = RECORDS["models"].values()
    record = next(m for m in models if m["files"]["model.json"]["task"] == task)
    write_folder(tmp_path / "model", record)
    stored = np.random.default_rng(0).integers(0, 4096, (32, 40), np.uint16)
    stored[:8] = 65535
    write_dicom(tmp_path / "in/padded.dcm", stored, PixelPaddingValue=65535)
    Image.fromarray((stored / 257).round().astype(np.uint8)).save(tmp_path / "in/as_before.png")

    def answers(out):
        keys = {"min_score": 0} if task == "detect" else {}
        found = wardround.predict(tmp_path / "model", tmp_path / "in", tmp_path / out, **keys)
        return [
            [
                [v for v in row.values() if v != name]
                for row in found.results
                if name in row.values()
            ]
            for name in ("padded.dcm", "as_before.png")
        ]

    padded, as_before = answers("old")
    assert padded == as_before != []
    content = json.loads((tmp_path / "model/model.json").read_text())
    content["options"]["reader_version"] = 2
    (tmp_path / "model/model.json").write_text(json.dumps(content))
    assert answers("new")[0] != padded
