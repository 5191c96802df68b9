"""Train MONAI's UNet to make synthetic CTs, or predict. `benchmarks.race` runs this in its Python.

with_monai.py train WORK CPU_SECONDS
with_monai.py predict WORK INPUT OUT

MONAI is a library, so the recipe is ours: its tutorials' UNet and transforms on axial slices, an L1
loss within the body, AdamW with a cosine schedule, and the weights that validate best.
"""

import math
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from monai import transforms
from monai.data import DataLoader, Dataset, set_track_meta
from monai.networks.nets import UNet
from monai.utils import set_determinism

KEYS = ["cbct", "ct", "mask"]
HU_PER_UNIT, CROP, BATCH_SIZE, LEARNING_RATE, VALIDATIONS = 1000, 64, 8, 2e-3, 5
PAD = transforms.DivisiblePad(8, method="end", mode="replicate")


def network():
    # A first stride of 1 keeps a path at full resolution, without which bone would be blurred.
    channels, strides = (16, 32, 64, 128, 256), (1, 2, 2, 2)
    return UNet(2, 1, 1, channels, strides, num_res_units=2, norm="batch")


def read(folder):
    case = {key: sitk.GetArrayFromImage(sitk.ReadImage(folder / f"{key}.mha")) for key in KEYS}
    scales = {"cbct": HU_PER_UNIT, "ct": HU_PER_UNIT, "mask": 1}
    return {key: torch.from_numpy(case[key].astype(np.float32)) / scales[key] for key in KEYS}


def corrected(model, slices):
    return slices + model(slices)


@torch.inference_mode()
def synthesized(model, cbct):
    parts = [corrected(model, part[:, None])[:, 0] for part in PAD(cbct).split(BATCH_SIZE)]
    return torch.cat(parts)[:, : cbct.shape[1], : cbct.shape[2]]


def error_of(image, case):
    return ((image - case["ct"]).abs() * case["mask"]).sum() / case["mask"].sum().clamp(min=1)


def batches(cases):
    slices = [
        {key: case[key][n : n + 1] for key in KEYS}
        for case in cases
        for n in range(len(case["mask"]))
        if case["mask"][n].any()
    ]
    augment = [
        transforms.SpatialPadd(KEYS, (CROP, CROP), mode="replicate"),
        transforms.RandCropByPosNegLabeld(KEYS, "mask", (CROP, CROP), pos=1, neg=0),
        transforms.RandFlipd(KEYS, 0.5, spatial_axis=1),
        transforms.RandScaleIntensityd("cbct", 0.1, prob=0.5),
        transforms.RandShiftIntensityd("cbct", 0.1, prob=0.5),
    ]
    dataset = Dataset(slices, transforms.Compose(augment))
    while True:
        yield from DataLoader(dataset, batch_size=BATCH_SIZE, shuffle=True, drop_last=True)


def train(work, seconds):
    set_determinism(0)
    training, validation = (
        [read(folder) for folder in sorted((work / "data" / split).iterdir())]
        for split in ("train", "val")
    )
    model, stream, best, steps = network(), batches(training), math.inf, 0
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    start = time.process_time()
    for part in range(1, VALIDATIONS + 1):
        model.train()
        while (
            done := (time.process_time() - start) / (float(seconds) - start)
        ) < part / VALIDATIONS:
            rate = LEARNING_RATE * min(1, 50 * done) * (1 + math.cos(math.pi * done)) / 2
            optimiser.param_groups[0]["lr"] = rate
            batch = next(stream)
            optimiser.zero_grad()
            error_of(corrected(model, batch["cbct"]), batch).backward()
            optimiser.step()
            steps += 1
        model.eval()
        error = np.mean([error_of(synthesized(model, c["cbct"]), c) for c in validation])
        print(f"Step {steps}: validation MAE {error * HU_PER_UNIT:.1f} HU", flush=True)
        if error < best:
            best = error
            torch.save(model.state_dict(), work / "trained.pt")


def predict(work, cases, out, mode="result"):
    """Write a volume for each case's folder."""
    model = network().eval()
    model.load_state_dict(torch.load(work / "trained.pt", weights_only=True))
    Path(out).mkdir(exist_ok=True)
    for file in sorted(Path(cases).glob("*/cbct.mha")):
        scan = sitk.ReadImage(file, sitk.sitkFloat32)
        hu = synthesized(model, torch.from_numpy(sitk.GetArrayFromImage(scan)) / HU_PER_UNIT)
        image = sitk.GetImageFromArray((hu * HU_PER_UNIT).round().short().numpy())
        image.CopyInformation(scan)
        sitk.WriteImage(image, Path(out) / f"{file.parent.name}.mha")


if __name__ == "__main__":
    set_track_meta(False)  # as MONAI's guide to fast training advises
    {"train": train, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
