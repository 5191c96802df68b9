"""Predict a correction at a fixed spacing, and add it to the full scan."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import AdamW, Optimizer

from wardround.core.faults import Agreement, agreement_of
from wardround.core.muon import Muon
from wardround.core.runtime import Runtime
from wardround.core.task import Json, Trained
from wardround.core.work import LocalWork
from wardround.imaging.drawing import spread
from wardround.imaging.volumes.geometry import Mask, Voxels, bounds
from wardround.imaging.volumes.hounsfield import AIR, DENSEST, tissue_level
from wardround.tasks.synthesize.augmentation import as_another_scanner
from wardround.tasks.synthesize.learning import PreparedSlices, SynthesisLearner, Synthetic
from wardround.tasks.synthesize.options import SynthesizeOptions
from wardround.tasks.synthesize.rescanning import window
from wardround.tasks.synthesize.residual_network import NEIGHBOURS, Corrector, TwoStages, Window
from wardround.tasks.synthesize.resizing import resized, without_fine_noise
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference
from wardround.tasks.synthesize.slices import Slice

HU_PER_DENSITY = 1000
_COARSEST_MM, _PATCH_MM, _MAX_PATCH, MARGIN_MM = 32, 220, 128, 15
# Resampling blurs, so a scan within these factors of the planned spacing keeps its own.
PIXEL_TOLERANCE, SLICE_TOLERANCE = 1.25, 1.45
_ADAM_RATE_SHARE = 0.1
_UNCERTAINTY_WEIGHT = 0.005
_MAX_SHIFT_IN_VOXELS = 0.7
_PIXELS_AT_ONCE = 100_000
_AUDITED_CASES, _AUDITED_SLICES = 16, 4


class ResidualLearner(SynthesisLearner):
    network: type[Corrector | TwoStages] = Corrector

    def __init__(self, options: SynthesizeOptions, plan: Json, runtime: Runtime) -> None:
        self._options, self._runtime = options, runtime
        self.pixel_mm, _, self.slice_mm = plan["spacing_mm"]
        halvings = min(max(round(math.log2(_COARSEST_MM / self.pixel_mm)), 2), 5)
        self.multiple = 2**halvings
        side = min(_PATCH_MM / self.pixel_mm, _MAX_PATCH)
        self._patch = round(side / self.multiple) * self.multiple
        self.preprocessing = (options.network, plan["spacing_mm"])
        self._corrector = self.network(options.width, halvings + 1)
        self.model = nn.ModuleDict({"generator": self._corrector})
        self.model.to(runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def optimisers(self) -> dict[str, Optimizer]:
        kernels, rate = self._corrector.inner_kernels(), self._options.learning_rate
        others = [p for p in self.model.parameters() if p not in set(kernels)]
        group = {"params": others, "peak": rate * _ADAM_RATE_SHARE}
        return {
            "kernels": Muon(kernels, rate),
            "others": AdamW([group], betas=(0.9, 0.99), weight_decay=0, fused=True),
        }

    def slices(self, scan: ConeBeamScan, reference: Reference) -> Iterator[tuple[Slice, int]]:
        """Yield axial slices, weighted by body area so an epoch sees each voxel about twice."""
        box, shape = self._crop_and_shape(scan)
        ct = reference.hu[box].clip(AIR, DENSEST) - AIR
        channels = [self._calibrated(scan, box), ct, reference.mask[box]]
        volume = np.stack([resized(c, shape).round().astype(np.int16) for c in channels], 1)
        for plane in volume:
            yield plane, math.ceil(2 * plane[2].sum() / self._patch**2)

    def train(
        self, prepared: PreparedSlices, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        def load(examples: list[int], rng: np.random.Generator) -> Tensor:
            slabs = (prepared.slices.read(example, NEIGHBOURS) for example in examples)
            patches = [_random_patch(slab, self._patch, rng) for slab in slabs]
            return torch.from_numpy(np.stack(patches, 1))

        cases, size = len(prepared.slices), self._options.batch_size
        work.fit(self.model, optimisers.values(), cases, size, load, self._loss)
        return Trained({"generator": work.examples})

    def _loss(self, patches: Tensor) -> Tensor:
        cbct, ct = patches[:2] / HU_PER_DENSITY
        cbct, mask = as_another_scanner(cbct, ct), patches[2, :, NEIGHBOURS].float()
        correction, expected = self._corrector(cbct)
        return loss_of(cbct[:, NEIGHBOURS] + correction, expected, ct, mask)

    def audit(self, prepared: PreparedSlices, outputs: Collection[str]) -> Agreement:
        """Skill is how much of the error of a body filled with one value the model removes."""
        cases = spread([*enumerate(prepared.data.of("train"))], _AUDITED_CASES)
        skills, offsets = [], []
        for number, _ in cases:
            errors, cts, examples = [], [], prepared.slices.examples_of(number)
            for example in spread(examples, _AUDITED_SLICES + 2)[1:-1] or examples:
                cbct, ct, mask = prepared.slices.read(example, NEIGHBOURS).astype(np.float32)
                correction, _, *gain = self._corrected(cbct, mask[None, NEIGHBOURS] > 0)
                made = cbct[NEIGHBOURS] * (gain[0][0] if gain else 1) + correction[0]
                inside = mask[NEIGHBOURS] > 0
                cts.append(ct[NEIGHBOURS][inside])
                errors.append(cts[-1] - made[inside])
            error, ct = np.concatenate(errors), np.concatenate(cts)
            skills.append(
                1 - float(np.abs(error).mean() / max(1, np.abs(ct - np.median(ct)).mean()))
            )
            offsets.append(np.median(error))
        hint = "See on the contact sheet of `wardround check` whether each CT fits its scan."
        if abs(offset := np.median(offsets)) > 50:
            hint = (
                f"Your CTs read {offset:+.0f} HU against the other sites'. Check their rescaling."
            )
        return replace(agreement_of(skills, [case.patient for _, case in cases]), hint=hint)

    def synthesize(self, scan: ConeBeamScan) -> Synthetic:
        box, shape = self._crop_and_shape(scan)
        volume = self._calibrated(scan, box)
        edges = [(NEIGHBOURS, NEIGHBOURS), (0, 0), (0, 0)]
        small = resized(volume, shape)
        # Resizing back draws on the same voxels that resizing the mask reaches.
        wanted = resized(scan.mask[box], shape) > 0
        correction, expected, *gain = self._corrected(np.pad(small, edges, mode="edge"), wanted)
        if gain:
            # The gain would magnify noise that is too fine for the network to see.
            volume = without_fine_noise(volume, small)
            volume *= resized(gain[0], volume.shape)
        volume += resized(correction, volume.shape) + AIR
        hu, uncertainty = np.full_like(scan.hu, AIR), np.zeros_like(scan.hu)
        hu[box] = np.where(scan.mask[box], volume.clip(AIR, DENSEST).round(), AIR)
        uncertainty[box] = resized(expected, volume.shape) * scan.mask[box]
        return Synthetic(hu, uncertainty)

    def _corrected(self, calibrated: Voxels, wanted: Mask) -> list[Voxels]:
        """Return `correct`'s results in HU, for the slices that have neighbours.

        They hold only where they are `wanted`.
        """
        _, rows, columns = calibrated.shape
        ends = (0, -columns % self.multiple, 0, -rows % self.multiple)
        volume = self._runtime.send(torch.from_numpy(calibrated))[None] / HU_PER_DENSITY
        volume = functional.pad(volume, ends, mode="replicate")[0]
        slabs = volume.unfold(0, 2 * NEIGHBOURS + 1, 1).permute(0, 3, 1, 2)
        results = slabs.new_zeros(self._corrector.results, *wanted.shape)
        count = max(1, self._runtime.at_once(_PIXELS_AT_ONCE) // (rows * columns))
        for start in range(0, len(slabs), count):
            batch = slice(start, start + count)
            if wanted[batch].any():
                part = bounds(wanted[batch])[1:]
                results[:, batch, *part] = self.correct(slabs[batch], part)
        results[:2] *= HU_PER_DENSITY
        return list(results.cpu().numpy())

    def correct(self, slabs: Tensor, part: Window | None = None) -> Tensor:
        """Return the correction, its expected error and any gain, averaged over a mirroring."""
        width = slabs.shape[-1]
        opposite = part and (part[0], slice(width - part[1].stop, width - part[1].start))
        with self._runtime.autocast():
            plain = torch.stack(self._corrector(slabs, window=part))
            mirrored = torch.stack(self._corrector(slabs.flip(-1), window=opposite)).flip(-1)
        return (plain + mirrored) / 2

    def _hu_of(self, scan: ConeBeamScan) -> Voxels:
        return scan.hu

    def _calibrated(self, scan: ConeBeamScan, box: tuple[slice, ...]) -> Voxels:
        """Rescale so that air is 0 and the scan's soft tissue is 1000, whatever the scanner."""
        hu = self._hu_of(scan)
        gain = HU_PER_DENSITY / (tissue_level(hu) - AIR)
        calibrated: Voxels = (hu[box].clip(AIR, 3 * DENSEST) - AIR) * gain
        return calibrated

    def _crop_and_shape(self, scan: ConeBeamScan) -> tuple[tuple[slice, ...], Sequence[int]]:
        """Return the box around the body, and its shape at the network's spacing."""
        margins = [0, *(math.ceil(MARGIN_MM / step) for step in scan.spacing[1:])]
        box = bounds(scan.mask, margins)
        slice_mm, pixel_mm = scan.spacing[0], min(scan.spacing[1:])
        if abs(math.log(slice_mm / self.slice_mm)) > math.log(SLICE_TOLERANCE):
            slice_mm = self.slice_mm
        if abs(math.log(pixel_mm / self.pixel_mm)) > math.log(PIXEL_TOLERANCE):
            pixel_mm = self.pixel_mm
        extent = np.multiply(scan.mask[box].shape, scan.spacing)
        return box, [max(1, round(n)) for n in extent / (slice_mm, pixel_mm, pixel_mm)]


def patch_corner(mask: NDArray[np.generic], side: int, rng: np.random.Generator) -> tuple[int, int]:
    """Place a square near a random body voxel, moved to hold more body."""
    inside = np.nonzero(mask)
    chosen = rng.integers(len(inside[0]))
    corner = []
    for indices in inside:
        low, high = sorted((indices.min(), indices.max() + 1 - side))
        corner.append(int(min(max(indices[chosen] - side // 2, low), high) + rng.integers(-3, 4)))
    return corner[0], corner[1]


def _random_patch(slab: Slice, side: int, rng: np.random.Generator) -> Slice:
    corner = patch_corner(slab[2, NEIGHBOURS], side, rng)
    patch = window(torch.from_numpy(slab), corner, side).numpy()
    head_to_foot, left_to_right = rng.choice([-1, 1], 2)
    return patch[:, ::head_to_foot, :, ::left_to_right]


def loss_of(
    predicted: Tensor, expected: Tensor, ct: Tensor, mask: Tensor, weights: Tensor | float = 1.0
) -> Tensor:
    error = (predicted - aligned(ct, predicted.detach(), mask)).abs()
    # The Laplace negative log-likelihood. It is least when `expected` is the mean error.
    nll = error.detach() / expected + (expected * HU_PER_DENSITY).log()
    losses: Tensor = (weights * error + _UNCERTAINTY_WEIGHT * nll) * mask
    return losses.sum() / mask.sum().clamp(min=1)


def aligned(ct: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Shift the CT's middle slice by under a voxel to fit `target`: pairs never quite align.

    To first order a shift adds a multiple of the gradient, so least squares finds it in one step.
    """
    with torch.autocast(ct.device.type, enabled=False):
        middle = ct[:, NEIGHBOURS]
        across = (ct[:, NEIGHBOURS + 1] - ct[:, NEIGHBOURS - 1]) / 2
        gradient = torch.stack([across, *torch.gradient(middle, dim=(1, 2))], 1)
        inside = (gradient * mask[:, None]).flatten(2)
        normal = inside @ inside.mT + 0.1 * torch.eye(3, device=ct.device)
        # The matrix is never singular, and `solve` would wait for the GPU to check that.
        shift, _ = torch.linalg.solve_ex(normal, inside @ (target - middle).flatten(1)[..., None])
        shift = shift.clamp(-_MAX_SHIFT_IN_VOXELS, _MAX_SHIFT_IN_VOXELS)
        moved: Tensor = middle + (gradient * shift[..., None]).sum(1)
        return moved
