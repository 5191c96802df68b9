"""Make the sites of head-neck.toml from OpenKBP's planning CTs. The cone-beam scans are simulated.

python -m benchmarks.data.head_neck DOWNLOAD

DOWNLOAD is the folder provided-data of its repository. Do not render the patients' faces.
"""

import numpy as np
import SimpleITK as sitk

from benchmarks.data.common import main, read_rows, write_rows
from wardround.imaging.volumes.body import body_mask
from wardround.imaging.volumes.geometry import bounds
from wardround.imaging.volumes.hounsfield import AIR
from wardround.tasks.synthesize.phantom import SCANNERS, as_cone_beam

#: Each centre's simulated scanner, and the split of each of its patients.
CENTRES = {
    "B": ("north", ["train"] * 8 + ["val", "test", "test"]),
    "C": ("south", ["train"] * 7 + ["val", "test", "test"]),
    "E": ("west", ["train"] * 6 + ["val", "test", "test"]),
    "A": ("unseen", ["test"] * 5),
}
FIRST_PATIENT, SHAPE = 201, (128, 128, 128)
# Where two overlap, the later one wins.
TARGETS = {"PTV56": 56, "PTV63": 63, "PTV70": 70}
ORGANS = {
    "Brainstem": 1,
    "SpinalCord": 2,
    "RightParotid": 3,
    "LeftParotid": 4,
    "Esophagus": 5,
    "Larynx": 6,
    "Mandible": 7,
}


def dense(file):
    """Read rows of a flat index and a value. A structure's rows have no values, and give ones."""
    voxels = np.zeros(SHAPE, np.float32)
    for row in read_rows(file):
        voxels.flat[int(row[""])] = float(row["data"] or 1)
    # Its axes run to the back, to the left and to the feet.
    return voxels.transpose(2, 0, 1)[::-1]


def label_map(patient, numbers):
    labels = np.zeros(SHAPE, np.uint8)
    for name, number in numbers.items():
        if (file := patient / f"{name}.csv").exists():
            labels[dense(file) > 0] = number
    return labels


def write_case(patient, folder, scanner, rng):
    rows_mm, columns_mm, slices_mm = np.loadtxt(patient / "voxel_dimensions.csv").tolist()
    ct = (dense(patient / "ct.csv") - 1024).clip(AIR, 3071)
    mask = body_mask(ct, (slices_mm, rows_mm, columns_mm))
    box = bounds(mask, [0, 2, 2])
    volumes = {
        "ct": ct[box].round().astype(np.int16),
        "cbct": as_cone_beam(ct[box], scanner, rng).round().astype(np.int16),
        "mask": mask[box].astype(np.uint8),
        "targets": label_map(patient, TARGETS)[box],
        "organs": label_map(patient, ORGANS)[box],
    }
    folder.mkdir(parents=True)
    for name, voxels in volumes.items():
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing((columns_mm, rows_mm, slices_mm))
        sitk.WriteImage(image, folder / f"{name}.mha", useCompression=True)


def prepare(download, out, centres=CENTRES):
    number = FIRST_PATIENT
    for centre, (scanner, splits) in centres.items():
        rows = [{"case": f"2HN{centre}{n:03}", "split": s} for n, s in enumerate(splits, 1)]
        for row in rows:
            patient, rng = download[f"pt_{number}"], np.random.default_rng(number)
            write_case(patient, out / centre / row["case"], SCANNERS[scanner], rng)
            number += 1
        write_rows(out / centre, rows)


if __name__ == "__main__":
    main("head-neck", __doc__, prepare)
