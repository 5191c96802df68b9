"""A few damaged images are left out once the site says so, and nothing else is."""

import pytest
from PIL import Image
from scan_files import noise

from wardround import InputError
from wardround.core.progress import Silent
from wardround.core.study.reading import read_study
from wardround.tasks.classify.data import read_site
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite
from wardround.workflows.deployment.terms import terms_of


def read(folder, sound, damaged, **keys):
    names = [f"{number}.png" for number in range(sound + damaged)]
    for number, name in enumerate(names):
        Image.fromarray(noise(number)).save(folder / name)
        if number >= sound:
            (folder / name).write_bytes((folder / name).read_bytes()[:600])
    rows = [f"{name},{name},{number % 2}" for number, name in enumerate(names)]
    (folder / "cases.csv").write_text("\n".join(["image,patient_id,effusion", *rows]))
    return read_site(ClassifyOptions(), ClassifySite(data=folder, **keys), Silent())


def test_the_error_gives_the_reason_and_names_the_key(tmp_path):
    with pytest.raises(InputError, match=r"4\.png cannot .*truncated.*skip_damaged = true"):
        read(tmp_path, 4, 1)


def test_they_are_all_named_and_left_out(tmp_path):
    data = read(tmp_path, 4, 4, skip_damaged=True)
    assert [case.name for case in data.cases] == ["0.png", "1.png", "2.png", "3.png"]
    assert data.values.ravel().tolist() == [0, 1, 0, 1]
    assert "left out (4): 4.png, 5.png, 6.png, 7.png." in " ".join(data.notes)


def test_many_stay_an_error(tmp_path):
    with pytest.raises(InputError, match="21 of 25 files"):
        read(tmp_path, 4, 21, skip_damaged=True)


def test_a_file_past_a_limit_is_not_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr("wardround.imaging.formats.recording.MAX_PIXELS", 100)
    with pytest.raises(InputError, match="past the limit"):
        read(tmp_path, 2, 0, skip_damaged=True)


def test_the_key_is_each_sites_own_in_a_deployment(tmp_path):
    (tmp_path / "study.toml").write_text('task = "measure"\n[sites.a]\ndata = "a"\n')
    here = read_study(tmp_path / "study.toml", ["sites.a.skip_damaged=true"])
    assert terms_of(here, "a") == terms_of(read_study(tmp_path / "study.toml"), "a")
