"""Simulate heads and necks for demos and tests, each as a CT and as a cone-beam CT."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from wardround.core.files import make_folder
from wardround.imaging.tables import write_table
from wardround.imaging.volumes.files import write_mha
from wardround.imaging.volumes.geometry import Mask, Voxels
from wardround.imaging.volumes.hounsfield import AIR

_EXTENT_MM = (160, 256, 256)


@dataclass(frozen=True)
class ConeBeamScanner:
    gain: float
    cupping: float
    bone_contrast: float
    noise_hu: float


SCANNERS = {
    "north": ConeBeamScanner(0.92, 0.25, 0.75, 20),
    "south": ConeBeamScanner(1.05, 0.12, 0.9, 30),
    "west": ConeBeamScanner(0.85, 0.18, 0.8, 12),
    "unseen": ConeBeamScanner(0.97, 0.30, 0.7, 25),
}


def draw_ct(rng: np.random.Generator, shape: tuple[int, int, int]) -> Voxels:
    z, y, x = (
        ((index + 0.5) / count - 0.5) * extent
        for index, count, extent in zip(np.ogrid[tuple(map(slice, shape))], shape, _EXTENT_MM)  # noqa: B905
    )
    scale, sideways = rng.uniform(0.85, 1.1), rng.uniform(-12, 12)

    def blob(centre: tuple[float, float, float], radii: tuple[float, float, float]) -> Mask:
        offsets = zip((z, y / scale, (x - sideways) / scale), centre, radii, strict=True)
        return np.asarray(sum(((at - middle) / radius) ** 2 for at, middle, radius in offsets) < 1)

    ct = np.full(shape, AIR, np.float32)
    ct[blob((35, 0, 0), (95, 92, 74)) | blob((0, 18, 0), (900, 58, 56))] = -100  # fat
    ct[blob((35, 0, 0), (88, 85, 67)) | blob((0, 18, 0), (900, 50, 48))] = 50
    ct[blob((55, 4, 0), (62, 76, 62))] = rng.uniform(900, 1300)  # skull
    ct[blob((55, 4, 0), (53, 67, 53))] = 30
    for height in np.arange(-75, -5, 20) + rng.uniform(-5, 5):
        ct[blob((height, 30, 0), (8, 17, 19))] = rng.uniform(400, 800)
    ct[blob((-40, 36, 0), (60, 6, 7))] = 30
    ct[blob((-50, -10, 0), (60, rng.uniform(7, 13), 11))] = AIR
    for side in (-1, 1):
        ct[blob((-12, -48, side * 22), (9, 16, 9))] = rng.uniform(1700, 2300)  # teeth
        ct[blob((8, -56, side * 20), (rng.uniform(5, 10), 10, 12))] = AIR  # sinus
    smooth: Voxels = ndimage.gaussian_filter(ct, 0.5)
    return smooth


def as_cone_beam(ct: Voxels, scanner: ConeBeamScanner, rng: np.random.Generator) -> Voxels:
    density = (ct - AIR) / 1000
    around = ndimage.gaussian_filter(density, (0, *np.divide(ct.shape[1:], 8)))
    density = density.clip(max=1) + scanner.bone_contrast * (density - 1).clip(min=0)
    density = scanner.gain * density * (1 - scanner.cupping * around) + 0.06 * around
    cbct: Voxels = density * 1000 + AIR + rng.normal(0, scanner.noise_hu, ct.shape)
    return cbct.clip(min=-1024)


def write_site(
    folder: Path,
    scanner: ConeBeamScanner,
    splits: list[str],
    seed: int,
    shape: tuple[int, int, int] = (32, 64, 64),
) -> None:
    """Write one case for each entry of `splits`. Volumes are 256 mm wide, whatever their shape."""
    rng = np.random.default_rng(seed)
    rows = [{"case": f"{folder.name}-{n:03}", "split": s} for n, s in enumerate(splits, 1)]
    for row in rows:
        ct = draw_ct(rng, shape)
        for name, voxels in (("ct", ct), ("cbct", as_cone_beam(ct, scanner, rng))):
            image = sitk.GetImageFromArray(voxels.round().astype(np.int16))
            image.SetSpacing(np.divide(_EXTENT_MM, shape)[::-1].tolist())
            write_mha(make_folder(folder / row["case"]) / f"{name}.mha", image)
    write_table(folder / "cases.csv", ["case", "split"], rows)
