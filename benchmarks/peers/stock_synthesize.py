"""FedSynthCT as a user would write it: Pix2Pix in plain PyTorch."""

from itertools import pairwise

import SimpleITK as sitk
import torch
from torch import nn

BATCH, MU = 16, 3.0


def block(layer, normalised, *rest):
    return nn.Sequential(layer, *[nn.BatchNorm2d(layer.out_channels)] * normalised, *rest)


class Generator(nn.Module):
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


def trainer(site, device, precision, size):
    """Both networks' steps with FedProx, on a batch that is already in memory."""
    generator = Generator(size).to(device)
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

    def step():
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

    return step


def inputs(site):
    return sorted(site.glob("*/cbct.mha"))


def predictor(site, out, device, precision, size=128):
    """The median of three planes of a cube. It finds no body, and draws no picture."""
    generator = Generator(size).to(device).eval()
    for file in inputs(site):
        image = sitk.ReadImage(file, sitk.sitkFloat32)
        hu = torch.from_numpy(sitk.GetArrayFromImage(image)).to(device)
        cube = nn.functional.interpolate(hu[None, None], (size,) * 3, mode="trilinear")[0]
        cube, by_plane = (cube.clamp(-800, 2000) + 800) / 2800, []
        for axis in (1, 2, 3):
            with torch.no_grad(), precision:
                made = torch.cat([generator(some) for some in cube.movedim(axis, 0).split(BATCH)])
            by_plane.append(made.float().movedim(0, axis))
        median = torch.stack(by_plane).median(0).values[None] * 1250 + 250
        back = nn.functional.interpolate(median, hu.shape, mode="trilinear")[0, 0]
        synthetic = sitk.GetImageFromArray(back.short().cpu().numpy())
        synthetic.CopyInformation(image)
        sitk.WriteImage(synthetic, out / f"{file.parent.name}.mha")
        yield 1
