"""The paper's recipe: a Pix2Pix GAN on slices in all three planes of a cubic volume."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Adam, Optimizer

from wardround.core.runtime import Runtime
from wardround.core.task import Sharing, Trained
from wardround.core.work import LocalWork
from wardround.imaging.volumes.geometry import Voxels, bounds
from wardround.imaging.volumes.hounsfield import AIR
from wardround.tasks.synthesize.learning import PreparedSlices, SynthesisLearner, Synthetic
from wardround.tasks.synthesize.options import SynthesizeOptions
from wardround.tasks.synthesize.pix2pix_network import Discriminator, Generator
from wardround.tasks.synthesize.resizing import resized
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference
from wardround.tasks.synthesize.slices import Slice

CBCT_LOW, CBCT_HIGH = -800, 2000
CT_HIGH = 1500
_L1_WEIGHT = 100
_MAX_ROTATION = math.radians(15)
_MAX_INTENSITY_SHIFT = 0.05


@dataclass
class Batch:
    cbct: Tensor
    ct: Tensor
    mask: Tensor
    #: The discriminator's logits for the generated CT, which both steps use.
    fake_logits: Tensor | None = None


class Pix2PixLearner(SynthesisLearner):
    def __init__(self, options: SynthesizeOptions, runtime: Runtime) -> None:
        assert options.image_size is not None
        self._options, self._runtime, self.size = options, runtime, options.image_size
        self.preprocessing = ("pix2pix", self.size)
        self._generator = Generator(self.size, options.width)
        self._discriminator = Discriminator(options.width)
        self.model = nn.ModuleDict(
            {"generator": self._generator, "discriminator": self._discriminator}
        ).to(runtime.device)
        self.parts: dict[str, Sharing] = {"generator": "shared", "discriminator": "local"}

    def optimisers(self) -> dict[str, Optimizer]:
        return {
            name: Adam(part.parameters(), self._options.learning_rate, (0.5, 0.999), fused=True)
            for name, part in self.model.named_children()
        }

    def slices(self, scan: ConeBeamScan, reference: Reference) -> Iterator[tuple[Slice, int]]:
        """Yield the slices that show some body, along all three axes and without padding."""
        box, shape = self._crop_and_shape(scan)
        ct = np.where(reference.mask, reference.hu.clip(AIR, CT_HIGH), AIR) - AIR
        channels = [self._input(scan), ct, reference.mask]
        cube = np.stack([resized(c[box], shape).round().astype(np.int16) for c in channels])
        for axis in (1, 2, 3):
            yield from ((plane, 1) for plane in np.moveaxis(cube, axis, 0) if plane[2].any())

    def audit(self, prepared: PreparedSlices, outputs: Collection[str]) -> None:
        """Pix2Pix stays worse than a body filled with water for too long to judge a site by."""

    def train(
        self, prepared: PreparedSlices, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        for examples in work.batches(len(prepared.slices), self._options.batch_size):
            planes = [torch.from_numpy(prepared.slices.read(n)[:, 0]) for n in examples]
            padded = torch.stack([self._padded(plane) for plane in planes])
            batch = _augmented(self._runtime.send(padded).float(), work.rng, self._runtime)
            work.step([optimisers["generator"]], self._generator_loss, batch)
            work.step([optimisers["discriminator"]], self._adversary_loss, batch, reported=False)
        return Trained({"generator": work.examples})

    def _generator_loss(self, batch: Batch) -> Tensor:
        generated: Tensor = self._generator(batch.cbct) * batch.mask + batch.mask - 1
        error = (generated - batch.ct).abs().mul(batch.mask).sum() / batch.mask.sum().clamp(min=1)
        # Detached, so that one forward pass of the discriminator serves both optimiser steps.
        fake = generated.detach().requires_grad_()
        batch.fake_logits = self._discriminator(batch.cbct, fake)
        assert batch.fake_logits is not None
        adversarial = _cross_entropy(batch.fake_logits, real=True)
        (gradient,) = torch.autograd.grad(adversarial, fake, retain_graph=True)
        # This term is 0, but it passes the adversarial gradient on to the generator.
        surrogate = ((generated - generated.detach()) * gradient).sum()
        return adversarial.detach() + surrogate + _L1_WEIGHT * error

    def _adversary_loss(self, batch: Batch) -> Tensor:
        assert batch.fake_logits is not None
        on_real = _cross_entropy(self._discriminator(batch.cbct, batch.ct), real=True)
        return (on_real + _cross_entropy(batch.fake_logits, real=False)) / 2

    def synthesize(self, scan: ConeBeamScan) -> Synthetic:
        box, shape = self._crop_and_shape(scan)
        cube = torch.from_numpy(resized(self._input(scan)[box], shape)) / (CBCT_HIGH - CBCT_LOW)
        by_plane = [self._generated(cube.movedim(axis, 0)).movedim(0, axis) for axis in range(3)]
        median = (torch.stack(by_plane).median(0).values.numpy() + 1) / 2 * (CT_HIGH - AIR) + AIR
        hu = np.full_like(scan.hu, AIR)
        hu[box] = np.where(scan.mask[box], resized(median, hu[box].shape).round(), AIR)
        return Synthetic(hu)

    def _generated(self, planes: Tensor) -> Tensor:
        top, left = ((self.size - side) // 2 for side in planes.shape[1:])
        results = []
        for batch in self._runtime.send(planes).split(
            self._runtime.at_once(self._options.batch_size)
        ):
            with self._runtime.autocast():
                output = self._generator(self._padded(batch)[:, None])
            results.append(output[:, 0, top:, left:][:, : batch.shape[1], : batch.shape[2]])
        return torch.cat(results).cpu()

    def _input(self, scan: ConeBeamScan) -> Voxels:
        return np.where(scan.mask, scan.hu.clip(CBCT_LOW, CBCT_HIGH) - CBCT_LOW, 0)

    def _crop_and_shape(self, scan: ConeBeamScan) -> tuple[tuple[slice, ...], list[int]]:
        """Return the body's box, and its shape when scaled so that it just fits the cube."""
        box = bounds(scan.mask)
        extent = np.multiply(scan.mask[box].shape, scan.spacing)
        return box, [max(1, round(side / extent.max() * self.size)) for side in extent]

    def _padded(self, planes: Tensor) -> Tensor:
        rows, columns = (self.size - side for side in planes.shape[-2:])
        return functional.pad(
            planes, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
        )


def _cross_entropy(logits: Tensor, *, real: bool) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, real))


def _augmented(planes: Tensor, rng: np.random.Generator, runtime: Runtime) -> Batch:
    """Apply random flips and a rotation, and shift the cone-beam scan's intensity."""
    count = len(planes)
    angle = rng.uniform(-_MAX_ROTATION, _MAX_ROTATION, count) * (rng.random(count) < 0.5)
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(count)
    theta = np.stack([[cos, -sin, zero], [sin, cos, zero]]).transpose(2, 0, 1)
    theta *= rng.choice([-1, 1], (count, 2, 1))
    grid = functional.affine_grid(
        runtime.send(torch.from_numpy(theta).float()), list(planes.shape), align_corners=False
    )
    cbct, ct, mask = functional.grid_sample(planes, grid, align_corners=False).split(1, dim=1)
    mask = mask.round()
    shift = runtime.send(torch.from_numpy(rng.uniform(-1, 1, (count, 1, 1, 1))).float())
    cbct = (cbct / (CBCT_HIGH - CBCT_LOW) + shift * _MAX_INTENSITY_SHIFT * (cbct > 0)).clamp(0, 1)
    return Batch(cbct, ct * mask / (CT_HIGH - AIR) * 2 - 1, mask)
