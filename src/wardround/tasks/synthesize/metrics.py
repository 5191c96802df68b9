"""SynthRAD's image metrics, and errors by tissue and along a beam's path."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

from wardround.core.figures import Measure
from wardround.core.task import Metrics
from wardround.imaging.volumes.geometry import Mask, Voxels, bounds
from wardround.imaging.volumes.hounsfield import AIR
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference

MEASURES = {
    "mae": Measure("MAE (HU)", lower_is_better=True, digits=1, judged=True),
    "mae_cbct": Measure("MAE of the CBCT", lower_is_better=True, digits=1),
    "mae_water": Measure("MAE of a body of water", lower_is_better=True, digits=1),
    "psnr": Measure("PSNR (dB)", digits=1),
    "psnr_cbct": Measure("PSNR of the CBCT", digits=1),
    "psnr_water": Measure("PSNR of a body of water", digits=1, optional=True),
    "ssim": Measure("SSIM", at_most=1),
    "ssim_cbct": Measure("SSIM of the CBCT", at_most=1),
    "ssim_water": Measure("SSIM of a body of water", at_most=1, optional=True),
    "ms_ssim": Measure("MS-SSIM", at_most=1),
    # Only a site with `dose = true` has these. A proton target's mean dose hides a wrong range.
    "gamma/photon": Measure("photon gamma 2%/2 mm", digits=1, optional=True),
    "gamma_cbct/photon": Measure("photon gamma of the CBCT", digits=1, optional=True),
    "abs_dose_difference/photon": Measure(
        "photon target dose error (%)", lower_is_better=True, digits=1, optional=True
    ),
    "gamma/proton": Measure("proton gamma 2%/2 mm", digits=1, optional=True),
    "gamma_cbct/proton": Measure("proton gamma of the CBCT", digits=1, optional=True),
}
TISSUE_MEASURES = {name: MEASURES[name] for name in ("mae", "mae_cbct", "mae_water")}
_LOWEST, _HIGHEST = -1024, 3000
_SSIM_WINDOW = 7
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
# Halved four times, this side still holds one window.
_LEAST_SIDE = 97
TISSUES = {"air": (-math.inf, -200), "soft_tissue": (-200, 200), "bone": (200, math.inf)}
# A generic curve from HU to stopping power relative to water, not any scanner's calibration.
_CURVE_HU, _CURVE_STOPPING_POWER = (-1000, 0, 3071), (0.0, 1.0, 2.6)
_SKIN_HU = -500
_MIN_PATH_MM = 10
_UNCERTAINTY_GROUPS = 5
_RANKED_VOXELS = 200_000


def mae(image: Voxels, ct: Voxels, mask: Mask) -> float | None:
    return float(np.abs(image[mask] - ct[mask]).mean(dtype=float)) if mask.any() else None


def psnr(image: Voxels, ct: Voxels, mask: Mask) -> float | None:
    predicted, true = (volume[mask].clip(_LOWEST, _HIGHEST) for volume in (image, ct))
    squared = np.square(predicted - true).mean(dtype=float)
    return 10 * math.log10((_HIGHEST - _LOWEST) ** 2 / squared) if squared else None


def ssim(image: Voxels, ct: Voxels, mask: Mask) -> float | None:
    """The SSIM of SynthRAD2023."""
    local = _local_ssim(_masked(image, mask), _masked(ct, mask), mask)
    return float(local.mean(dtype=float)) if local.size else None


def ms_ssim(image: Voxels, ct: Voxels, mask: Mask) -> float | None:
    """The masked multi-scale SSIM of SynthRAD2025.

    As in the challenge's code, and unlike in Wang's paper, luminance counts at every scale, and a
    scale's weight is applied to each voxel before the mean is taken.
    """
    lacking = [max(0, _LEAST_SIDE - side) for side in mask.shape]
    ends = [(count // 2, count - count // 2) for count in lacking]
    predicted, true = (np.pad(_masked(volume, mask), ends, "edge") for volume in (image, ct))
    mask, product = np.pad(mask, ends, "edge"), 1.0
    for weight in _SCALE_WEIGHTS:
        local = _local_ssim(predicted, true, mask)
        if not local.size:
            return None
        product *= float((local.clip(0, 1) ** weight).mean(dtype=float))
        predicted, true, mask = _halved(predicted), _halved(true), mask[::2, ::2, ::2]
    return product


def _masked(volume: Voxels, mask: Mask) -> Voxels:
    return np.where(mask, volume.clip(_LOWEST, _HIGHEST) - _LOWEST, 0)


def _halved(volume: Voxels) -> Voxels:
    """Average each even voxel with the one before it, which for the first is 0."""
    for _ in range(3):
        halved = volume[::2] / np.float32(2)
        halved[1:] += volume[1:-1:2] / 2
        volume = halved.transpose(1, 2, 0)
    return volume


def _local_ssim(predicted: Voxels, true: Voxels, mask: Mask) -> Voxels:
    """Return the SSIM of each window that is centred in the mask and lies within the volume."""
    rim = _SSIM_WINDOW // 2
    inner = (slice(rim, -rim),) * 3
    if not mask[inner].any():
        return np.empty(0, np.float32)
    # Crop to save work. No window that is centred in the mask reaches beyond this box.
    box = bounds(mask, [rim] * 3)
    _, local = structural_similarity(
        predicted[box], true[box], data_range=_HIGHEST - _LOWEST, full=True
    )
    values: Voxels = local[inner][mask[box][inner]]
    return values


def path_length_error(
    image: Voxels, ct: Voxels, mask: Mask, spacing: Sequence[float]
) -> float | None:
    """Return the mean error in water-equivalent path length (mm) of AP and lateral rays."""
    powers = np.zeros((2, *mask.shape), np.float32)
    for power, volume in zip(powers, (image, ct), strict=True):
        power[mask] = np.interp(volume[mask], _CURVE_HU, _CURVE_STOPPING_POWER)
    predicted, true = np.hstack([powers.sum(a + 1).reshape(2, -1) * spacing[a] for a in (1, 2)])
    errors = np.abs(predicted - true)[true >= _MIN_PATH_MM]
    return float(errors.mean(dtype=float)) if errors.size else None


def water_filled(ct: Voxels) -> Voxels:
    """The trivial baseline: water inside the CT's outline, and air around it."""
    body = np.stack([ndimage.binary_fill_holes(plane) for plane in ct > _SKIN_HU])
    return np.where(body, np.float32(0), np.float32(AIR))


def score_case(
    synthetic: Voxels,
    uncertainty: Voxels | None,
    scan: ConeBeamScan,
    reference: Reference,
    baselines: Metrics | None = None,
) -> Metrics:
    """Pass the case's `baselines` if they are known from an earlier round."""
    figures = _score_image(synthetic, scan, reference)
    figures |= baselines or score_baselines(scan, reference)
    if uncertainty is not None:
        figures |= _uncertainty_metrics(synthetic, uncertainty, reference)
    return figures


def _score_image(
    image: Voxels, scan: ConeBeamScan, reference: Reference, suffix: str = ""
) -> Metrics:
    ct, mask = reference.hu, reference.mask
    figures = {m.__name__ + suffix: m(image, ct, mask) for m in (mae, psnr, ssim, ms_ssim)}
    figures[f"wepl_mm{suffix}"] = path_length_error(image, ct, mask, scan.spacing)
    for name, (low, high) in TISSUES.items():
        figures[f"mae{suffix}/{name}"] = mae(image, ct, mask & (low <= ct) & (ct < high))
    return figures


def score_baselines(scan: ConeBeamScan, reference: Reference) -> Metrics:
    """Score the uncorrected scan and a body of water, which depend on no model."""
    water = water_filled(reference.hu)
    of_cbct = _score_image(scan.hu, scan, reference, "_cbct")
    return of_cbct | _score_image(water, scan, reference, "_water")


def _uncertainty_metrics(synthetic: Voxels, uncertainty: Voxels, reference: Reference) -> Metrics:
    from scipy import stats  # imported here, since prediction does not need it

    mask = reference.mask
    error, expected = np.abs(synthetic[mask] - reference.hu[mask]), uncertainty[mask]
    step = max(1, len(error) // _RANKED_VOXELS)
    error, expected = error[::step], expected[::step]
    varies = np.ptp(error) > 0 and np.ptp(expected) > 0
    correlation = float(stats.spearmanr(expected, error)[0]) if varies else None
    figures: Metrics = {"uncertainty/rank_correlation": correlation}
    order = np.argsort(expected, kind="stable")
    for number, group in enumerate(np.array_split(order, _UNCERTAINTY_GROUPS), 1):
        for name, values in (("expected", expected), ("error", error)):
            mean = float(values[group].mean(dtype=float)) if group.size else None
            figures[f"uncertainty/{name}_in_fifth_{number}"] = mean
    return figures
