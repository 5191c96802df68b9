"""Time and memory of `synthesize` on scans of clinical size. The scans are simulated.

One round is trained at a site of growing size, with cases of 300 x 300 x 100 voxels. Then a DICOM
series of 512 x 512 x 90 is predicted, with the last of those models and with any that is given.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from benchmarks.support.timing import cost_of
from wardround.imaging.volumes.synthetic_series import write_series
from wardround.tasks.synthesize.phantom import SCANNERS, as_cone_beam, draw_ct, write_site


def write_cases(folder, count):
    write_site(folder, SCANNERS["north"], ["train"] * count, seed=0, shape=(100, 300, 300))


def write_dicom(folder):
    rng, headers = np.random.default_rng(0), [Dataset() for _ in range(90)]
    cbct = as_cone_beam(draw_ct(rng, (90, 512, 512)), SCANNERS["unseen"], rng)
    image = sitk.GetImageFromArray(cbct.astype(np.int16))
    image.SetSpacing((0.5, 0.5, 2))
    for number, header in enumerate(headers):
        header.PixelSpacing, header.ImageOrientationPatient = [0.5, 0.5], [1, 0, 0, 0, 1, 0]
        header.ImagePositionPatient = [0, 0, 2 * number]
    write_series(folder, image, headers, "A phantom", model="none")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="*", default=[10, 100])
    parser.add_argument("--model", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, trained = Path(name), []
        for count in arguments.cases:
            write_cases(folder / f"site-{count}", count)
            study, run = folder / "study.toml", folder / f"run-{count}"
            study.write_text(
                f'task = "synthesize"\nfederation.rounds = 1\nsites.one.data = "site-{count}"\n'
            )
            print(f"{count} cases:", cost_of("train", study, "--out", run), flush=True)
            trained = [run / "model"]
        write_dicom(folder / "series")
        for number, model in enumerate(trained + arguments.model):
            out = folder / f"out-{number}"
            cost = cost_of("predict", model.resolve(), folder / "series", "--out", out)
            print(f"DICOM to DICOM with {model}: {cost}. Target: 30 s, 3 GB", flush=True)
