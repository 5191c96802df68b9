"""A toy study of four sites, of which one can be given a mistake."""

import json
import shutil

SETTINGS = {"federation.rounds": 10, "federation.local_steps": 3, "toy.batch_size": 8}


def with_fourth_site(study, change=lambda x, y, target: [x, y, target], like="b"):
    folder = shutil.copytree(study.parent / like, study.parent / "d", dirs_exist_ok=True)
    rows = json.loads((folder / "rows.json").read_text())
    rows = {split: [change(*row) for row in own] for split, own in rows.items()}
    (folder / "rows.json").write_text(json.dumps(rows))
    if "sites.d" not in study.read_text():
        study.write_text(study.read_text() + '[sites.d]\ndata = "d"\n')
    return study


def flipped(x, y, target):
    return [x, y, -target]
