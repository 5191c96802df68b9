import json
import shutil

import pytest


@pytest.fixture
def five_sites(toy_study):
    """The toy study with two more sites, of 15 and 25 cases, and a quorum of three."""
    text = toy_study.read_text().replace("rounds = 3", "rounds = 3\nquorum = 3")
    for name, count in (("d", 15), ("e", 25)):
        rows = shutil.copytree(toy_study.parent / "c", toy_study.parent / name) / "rows.json"
        content = json.loads(rows.read_text())
        train = [[x, y, z + count / 10] for x, y, z in content["train"][:count]]
        rows.write_text(json.dumps(content | {"train": train}))
        text += f'[sites.{name}]\ndata = "{name}"\n'
    toy_study.write_text(text)
    return toy_study
