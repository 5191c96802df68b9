"""Draw a synthetic CT with what it took from the plan, so that a wrong registration shows."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from wardround.imaging.volumes.completion import Completed
from wardround.imaging.volumes.contours import Points, index_to_patient, mapped
from wardround.imaging.volumes.geometry import like, upright
from wardround.imaging.volumes.structures import Structure
from wardround.tasks.synthesize.scans import ConeBeamScan

_SIDE, _GAP, _FONT_SIZE = 520, 8, 15
_WINDOW = (-600, 600)
_TINT = (0.65, 0.82, 1.0)
# By the axis that each is normal to, counted x, y, z.
_PLANES = {2: "axial", 1: "coronal", 0: "sagittal"}


def planning_picture(
    scan: ConeBeamScan,
    synthetic: sitk.Image,
    completed: Completed | None,
    structures: Sequence[Structure],
    footer: str,
) -> Image.Image:
    """Draw three planes through the middle of the scanned body, true to scale."""
    image = upright(completed.image if completed else synthetic)
    marked = completed and upright(like(completed.from_ct.view(np.uint8), completed.image))
    to_index = np.linalg.inv(index_to_patient(image))
    middle = np.array(ndimage.center_of_mass(scan.mask)[::-1])
    centre = mapped(middle, to_index @ index_to_patient(scan.image)).round().astype(int)
    spacing = np.array(image.GetSpacing())
    scale = spacing * _SIDE / (spacing * image.GetSize()).max()
    font, panels = ImageFont.load_default(_FONT_SIZE), []
    for axis, name in _PLANES.items():
        shown, at = np.delete(np.arange(3), axis), centre[axis]
        grey = np.interp(sitk.GetArrayViewFromImage(image).take(at, 2 - axis), _WINDOW, (0, 255))
        pixels = np.dstack([grey] * 3)
        if marked:
            pixels[sitk.GetArrayViewFromImage(marked).take(at, 2 - axis) > 0] *= _TINT
        width, height = np.ceil(scale * image.GetSize()).astype(int)[shown].tolist()
        panel = Image.fromarray(pixels.astype(np.uint8)).resize((width, height))
        for structure in structures:
            colour = structure.colour if len(structure.colour) == 3 else "gold"
            for outline in structure.outlines:
                for line in _seen_in_plane(mapped(outline, to_index), axis, at):
                    points = ((line + 0.5) * scale)[:, shown].ravel().tolist()
                    ImageDraw.Draw(panel).line(points, colour)
        if axis != 2:  # the head is at the top
            panel = panel.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        ImageDraw.Draw(panel).text((2, 0), name, "gold", font, stroke_width=1, stroke_fill="black")
        panels.append(panel)
    lefts = np.cumsum([_GAP, *(panel.width + _GAP for panel in panels)]).tolist()
    bottom = max(panel.height for panel in panels) + 2 * _GAP
    picture = Image.new("RGB", (lefts[-1], bottom + 6 * _FONT_SIZE), (24, 24, 24))
    for left, panel in zip(lefts, panels, strict=False):
        picture.paste(panel, (left, _GAP))
    ImageDraw.Draw(picture).text((_GAP, bottom), footer, "gold", font)
    return picture


def _seen_in_plane(outline: Points, axis: int, at: int) -> list[Points]:
    """Return lines in voxel indices: the outline itself, or a stroke where it crosses the plane."""
    closed = np.vstack([outline, outline[:1]])
    normal = int(np.ptp(outline, 0).argmin())
    if normal == axis:
        return [closed] if round(outline[0, axis]) == at else []
    offset = closed[:, axis] - at
    edges = np.flatnonzero((offset[:-1] < 0) != (offset[1:] < 0))
    shares = offset[edges] / (offset[edges] - offset[edges + 1])
    crossings = closed[edges] + shares[:, np.newaxis] * (closed[edges + 1] - closed[edges])
    return [point + np.outer([-0.5, 0.5], np.eye(3)[normal]) for point in crossings]
