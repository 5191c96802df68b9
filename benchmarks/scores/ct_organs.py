"""Make a small `detect` study of other organs, from head-and-neck CTs with organ maps.

    pip install SimpleITK
    python -m benchmarks.scores.ct_organs head-neck --out DIR

Each patient gives six axial slices. Centre A is external; the others' last patient validates.
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK
from PIL import Image

ORGANS = {1: "brainstem", 2: "spinal_cord", 3: "right_parotid", 4: "left_parotid"}
SLICES = 6


def write_patient(case, folder):
    ct, organs = (
        SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(case / f"{name}.mha"))
        for name in ("ct", "organs")
    )
    head = np.flatnonzero(np.isin(organs, (1, 3, 4)).any((1, 2)))
    size = np.array(ct.shape[:0:-1])
    for level in head[np.linspace(0, len(head) - 1, SLICES + 2).astype(int)[1:-1]]:
        name, rows = f"{case.name}_{level}", ""
        soft_tissue = ((ct[level] + 200) / 500).clip(0, 1) * 255
        Image.fromarray(soft_tissue.astype(np.uint8)).save(folder / f"{name}.png")
        for number, organ in enumerate(ORGANS):
            if len(points := np.argwhere(organs[level] == organ)[:, ::-1]):
                low, high = points.min(0) / size, (points.max(0) + 1) / size
                rows += " ".join(map(str, [number, *(low + high) / 2, *(high - low)])) + "\n"
        (folder / f"{name}.txt").write_text(rows)
        yield name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("centres", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    study = 'task = "detect"\nprivacy.min_patients = 1\nsites.A.role = "external"\n'
    for centre in "ABCE":
        (folder := given.out / centre).mkdir(parents=True)
        cases = sorted(path.parent for path in (given.centres / centre).glob("*/organs.mha"))
        table = "image,patient_id,split\n"
        for case in cases:
            split = "val" if case == cases[-1] else "train"
            table += "".join(f"{n},{case.name},{split}\n" for n in write_patient(case, folder))
        (folder / "cases.csv").write_text(table)
        (folder / "classes.txt").write_text("\n".join(ORGANS.values()))
        study += f'sites.{centre}.data = "{centre}"\n'
    (given.out / "study.toml").write_text(study)
