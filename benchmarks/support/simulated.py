"""Simulated studies of any size. Their images are as large as those of the public studies."""

from pathlib import Path

from wardround.tasks.classify import phantom as chests
from wardround.tasks.detect import phantom as ultrasound
from wardround.tasks.synthesize import phantom as heads

_SCANNER = ultrasound.Scanner(448, 288, 1.0, 1.0, 0.7)
_SPLITS = ("train", "train", "train", "val", "test")


def write_site(task, folder, cases, seed=0):
    folder = Path(folder)
    if task == "detect":
        ultrasound.write_site(folder, _SCANNER, cases, seed)
    elif task == "classify":
        chests.write_site(folder, cases, seed, reports=True)
    else:
        splits = [_SPLITS[number % 5] for number in range(cases)]
        heads.write_site(folder, heads.SCANNERS["north"], splits, seed, (64, 64, 64))


def write_study(task, folder, sites, cases):
    """`folder/data` holds all sites, of so many cases each."""
    folder, text = Path(folder), f'task = "{task}"\nprivacy.min_patients = 1\n'
    for number in range(sites):
        write_site(task, folder / f"data/site-{number}", cases, seed=100 + number)
        text += f'sites.site-{number}.data = "data/site-{number}"\n'
    (folder / "study.toml").write_text(text)
