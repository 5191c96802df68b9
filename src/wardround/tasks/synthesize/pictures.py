"""Draw cross-sections of a case, true to scale, with the front and the head at the top."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from wardround.imaging.volumes.geometry import Voxels, bounds
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference

_SIDE, _GAP, _FONT_SIZE = 340, 8, 15
_BAR, _HEADER, _LINE_HEIGHT = 8, 58, 19
_SQUARE_MM = 30
_GREY = [(0, 0, 0), (255, 255, 255)]
_BLUE_TO_RED = [(33, 102, 172), (247, 247, 247), (178, 24, 43)]
_DARK_TO_YELLOW = [(0, 0, 4), (120, 28, 109), (237, 105, 37), (252, 255, 164)]
_PLANES = ("axial", "coronal", "sagittal")
_WINDOW = (-600, 600)


@dataclass(frozen=True)
class _Column:
    title: str
    planes: Sequence[Voxels]
    window: tuple[int, int] = _WINDOW
    colours: Sequence[tuple[int, int, int]] = tuple(_GREY)

    def coloured(self, values: NDArray[np.floating]) -> Image.Image:
        (low, high), stops = self.window, np.linspace(0, 255, len(self.colours))
        steps = ((values - low) * (255 / (high - low))).clip(0, 255).round()
        picture = Image.fromarray(steps.astype(np.uint8))
        palette = [np.interp(range(256), stops, channel) for channel in np.transpose(self.colours)]
        picture.putpalette(np.stack(palette, -1).round().astype(np.uint8).tobytes())
        return picture.convert("RGB")


class _Views:
    """The three planes through the middle of the body."""

    def __init__(self, scan: ConeBeamScan) -> None:
        self._box = bounds(scan.mask)
        body = scan.mask[self._box]
        self._centre = [
            int(np.average(np.arange(body.shape[axis]), weights=body.sum(others)))
            for axis, others in enumerate([(1, 2), (0, 2), (0, 1)])
        ]
        extent = np.multiply(body.shape, scan.spacing)
        self.pixels_per_mm = _SIDE / extent.max()
        z, y, x = (max(1, round(side * self.pixels_per_mm)) for side in extent)
        self.sizes = [(x, y), (x, z), (y, z)]

    def of(self, volume: NDArray[np.float32] | NDArray[np.bool_]) -> list[Voxels]:
        planes = []
        for axis, (at, size) in enumerate(zip(self._centre, self.sizes, strict=True)):
            plane = np.moveaxis(volume[self._box], axis, 0)[at].astype(np.float32)
            picture = Image.fromarray(plane[::-1] if axis else plane)
            planes.append(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))
        return planes


def overview(
    scan: ConeBeamScan,
    synthetic: Voxels,
    uncertainty: Voxels | None,
    ct: Reference | None,
    footer: str,
) -> Image.Image:
    views = _Views(scan)
    columns = [
        _Column("Cone-beam CT", views.of(scan.hu)),
        _Column("Synthetic CT", views.of(synthetic)),
    ]
    if ct is not None:
        difference = views.of((synthetic - ct.hu) * ct.mask)
        columns.append(_Column("CT", views.of(ct.hu)))
        columns.append(_Column("Synthetic CT less CT", difference, (-300, 300), _BLUE_TO_RED))
    if uncertainty is not None:
        columns.append(_Column("Expected error", views.of(uncertainty), (0, 200), _DARK_TO_YELLOW))

    font = ImageFont.load_default(_FONT_SIZE)
    width = max(200, *(size[0] for size in views.sizes))
    tops = np.cumsum([_HEADER, *(height + _GAP for _, height in views.sizes)]).tolist()
    size = (
        _GAP + len(columns) * (width + _GAP),
        tops[-1] + (footer.count("\n") + 2) * _LINE_HEIGHT,
    )
    picture = Image.new("RGB", size, (24, 24, 24))
    draw = ImageDraw.Draw(picture)
    for number, column in enumerate(columns):
        left, (low, high) = _GAP + number * (width + _GAP), column.window
        draw.text((left, 4), column.title, "white", font)
        colour_bar = np.tile(np.linspace(low, high, width), (_BAR, 1))
        picture.paste(column.coloured(colour_bar), (left, 26))
        draw.text((left, 36), str(low), "silver", font)
        draw.text((left + width, 36), f"{high} HU", "silver", font, anchor="ra")
        for top, plane in zip(tops, column.planes, strict=False):
            picture.paste(column.coloured(plane), (left + (width - plane.shape[1]) // 2, top))
    for top, name in zip(tops, _PLANES, strict=False):
        draw.text((_GAP + 2, top), name, "gold", font, stroke_width=1, stroke_fill="black")
    draw.text((_GAP, tops[-1]), footer, "gold", font)
    return picture


def chequered(scan: ConeBeamScan, reference: Reference) -> list[Image.Image]:
    """Draw axial and sagittal checkerboards of both scans, where misalignment shows as steps."""
    views, pictures = _Views(scan), []
    planes = zip(views.of(scan.hu), views.of(reference.hu), views.of(reference.mask), strict=True)
    for cbct, ct, mask in list(planes)[::2]:
        squares = np.indices(cbct.shape) // max(1, round(_SQUARE_MM * views.pixels_per_mm))
        pixels = np.array(_Column("", []).coloured(np.where(squares.sum(0) % 2, ct, cbct)))
        inside = mask > 0.5
        pixels[inside & ~ndimage.binary_erosion(inside, border_value=1)] = (255, 215, 0)
        pictures.append(Image.fromarray(pixels))
    return pictures
