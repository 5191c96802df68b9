"""Give the inserts of a Catphan 504's sensitometry slice, before and after synthesis.

    python -m benchmarks.scores.catphan MODEL SERIES --out DIR

SERIES is a folder with the phantom's cone-beam series. The inserts are found in the scan itself.
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK
from scipy import ndimage

import wardround
from wardround.imaging.volumes.files import read_volume

# Each insert's angle from Teflon in degrees, and its nominal HU.
INSERTS = {
    "Air": (-30, -1000),
    "PMP": (-60, -196),
    "LDPE": (-120, -104),
    "Polystyrene": (180, -47),
    "Acrylic": (120, 115),
    "Delrin": (60, 365),
    "Teflon": (0, 1000),
}
RING_MM, REGION_MM, BACKGROUND_MM = 58.7, 3.5, 15


def regions(hu, pixel_mm):
    """Return the slice with the inserts, and a mask for each insert and for the middle."""
    rows, columns = np.indices(hu.shape[1:])
    middle = ndimage.center_of_mass(ndimage.binary_fill_holes(hu[len(hu) // 2] > -300))
    places = (columns - middle[1] + 1j * (rows - middle[0])) * pixel_mm
    ring = np.abs(np.abs(places) - RING_MM) < 1
    smooth = ndimage.uniform_filter(hu, (3, *[round(2 * REGION_MM / pixel_mm)] * 2))[:, ring]
    # Only that slice has both air and Teflon on the ring.
    level = np.ptp(smooth, 1).argmax()
    teflon = places[ring][smooth[level] > 0.9 * smooth[level].max()].mean()

    def around(angle):
        centre = RING_MM * np.exp(1j * (np.angle(teflon) + np.radians(angle)))
        return np.abs(places - centre) < REGION_MM

    # The phantom may lie either way round. Delrin is far denser than PMP.
    side = 1 if hu[level][around(60)].mean() > hu[level][around(-60)].mean() else -1
    masks = {name: around(side * angle) for name, (angle, _) in INSERTS.items()}
    return level, masks | {"Middle of the slice": np.abs(places) < BACKGROUND_MM}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("series", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    done = wardround.predict(arguments.model, arguments.series, arguments.out)
    scan = read_volume(arguments.series).image
    made = SimpleITK.ReadImage(arguments.out / done.results[0]["case"] / "sct.mha")
    before, after = (SimpleITK.GetArrayFromImage(i).astype(np.float32) for i in (scan, made))
    level, masks = regions(before, scan.GetSpacing()[0])
    print("| Insert | Nominal | Before | After |\n|---|---|---|---|")
    for name, mask in masks.items():
        nominal = INSERTS[name][1] if name in INSERTS else ""
        means = (f"{volume[level][mask].mean():.0f}" for volume in (before, after))
        print(f"| {name} | {nominal} | {' | '.join(means)} |")
