"""Slices that the paper's recipe trains in a second, beside Pix2Pix in plain PyTorch.

All take a generator's and a discriminator's step, with FedProx. Stock gets a batch that is already
in memory. Ours also reads and augments slices, of simulated heads.
"""

import argparse
import contextlib
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from timing import race
from torch import nn

from wardround.core.cache import Cache
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.study import Federation
from wardround.core.work import LocalWork
from wardround.tasks.synthesize.options import RECIPES, SynthesizeOptions, SynthesizeSite
from wardround.tasks.synthesize.phantom import SCANNERS, write_site
from wardround.tasks.synthesize.task import SynthesizeTask

BATCH, MU = 16, 3.0


def block(layer, normalised, *rest):
    return nn.Sequential(layer, *[nn.BatchNorm2d(layer.out_channels)] * normalised, *rest)


class StockGenerator(nn.Module):
    def __init__(self, size):
        super().__init__()
        widths = [min(64 * 2**level, 512) for level in range(size.bit_length() - 1)]
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for n, (a, b) in enumerate(pairwise([1, *widths])):
            inner = 0 < n < len(widths) - 1
            self.down.append(block(nn.Conv2d(a, b, 4, 2, 1, bias=False), inner, nn.LeakyReLU(0.2)))
        for n, (a, b) in enumerate(pairwise(widths[::-1])):
            layer = nn.ConvTranspose2d(a * (2 if n else 1), b, 4, 2, 1, bias=False)
            self.up.append(block(layer, True, *[nn.Dropout()] * (n < 3), nn.ReLU()))
        self.out = nn.ConvTranspose2d(128, 1, 4, 2, 1)

    def forward(self, x):
        skips = [x := down(x) for down in self.down]
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            x = torch.cat([up(x), skip], 1)
        return self.out(x).tanh()


def stock(size, device, precision):
    generator = StockGenerator(size).to(device)
    layers = [(2, 64, 2), (64, 128, 2), (128, 256, 2), (256, 512, 1)]
    judge = nn.Sequential(
        *(block(nn.Conv2d(a, b, 4, s, 1), a > 2, nn.LeakyReLU(0.2)) for a, b, s in layers),
        nn.Conv2d(512, 1, 4, 1, 1),
    ).to(device)
    first, second = (torch.optim.Adam(m.parameters(), 2e-4) for m in (generator, judge))
    anchors = [parameter.detach().clone() for parameter in generator.parameters()]
    cbct, ct, mask = torch.rand(3, BATCH, 1, size, size, device=device)

    def judged(image, label):
        logits = judge(torch.cat([cbct, image], 1))
        return nn.functional.binary_cross_entropy_with_logits(
            logits, torch.full_like(logits, label)
        )

    def run():
        with precision:
            made = generator(cbct)
            loss = (judged(ct, 1) + judged(made.detach(), 0)) / 2
        second.zero_grad()
        loss.backward()
        second.step()
        judge.requires_grad_(False)
        with precision:
            loss = judged(made, 1) + 100 * ((made - ct).abs() * mask).sum() / mask.sum()
        pairs = zip(generator.parameters(), anchors, strict=True)
        loss = loss + MU / 2 * sum((now - then).square().sum() for now, then in pairs)
        first.zero_grad()
        loss.backward()
        first.step()
        judge.requires_grad_(True)
        loss.item()
        return BATCH

    return run


def ours(size, folder, runtime):
    task = SynthesizeTask()
    options = SynthesizeOptions(**RECIPES["paper"]["synthesize"] | {"image_size": size})
    write_site(folder / "site", SCANNERS["north"], ["train"], seed=0)
    data = task.read_site(options, SynthesizeSite(data=folder / "site"), Progress())
    learner = task.learner(options, {}, runtime)
    prepared, optimisers = learner.prepare(data, Cache(folder), Progress()), learner.optimisers()
    anchors = {p: p.detach().clone() for p in learner.model["generator"].parameters()}
    federation, rng = Federation(local_steps=1, algorithm="fedprox", mu=MU), np.random.default_rng()

    def run():
        work = LocalWork(federation, 1, runtime, rng, anchors, lambda _: None)
        learner.train(prepared, optimisers, work)
        work.losses[-1].item()
        return work.examples

    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 256])
    runtime = choose_runtime()
    print(runtime.describe(), "\nTarget with bf16: twice stock")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as name:
            contenders = {"stock": stock(size, runtime.device, contextlib.nullcontext())}
            if runtime.dtype == torch.bfloat16:
                contenders["stock with autocast"] = stock(size, runtime.device, runtime.autocast())
            race(f"Size {size}", contenders | {"paper": ours(size, Path(name), runtime)}, "slices")
