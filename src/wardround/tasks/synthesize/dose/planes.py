"""Draw a plan's dose, its changes and gamma in three planes through the target."""

import io

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from wardround.imaging.volumes.geometry import Voxels, bounds
from wardround.tasks.synthesize.dose.comparison import (
    CT,
    LOW_DOSE,
    SYNTHETIC,
    UNCORRECTED,
    CaseDoses,
    PlanDoses,
)

_PLANES = ("Axial", "Coronal", "Sagittal")
_MARGIN_VOXELS = 6
_PASS_OR_FAIL = colormaps["GnBu"].with_extremes(over="#e8251a")


def three_planes(case: CaseDoses, plan: PlanDoses) -> Image.Image:
    """The front and the head are at the top, and the patient's left and back at the right."""

    def in_region(values: Voxels) -> Voxels:
        volume = np.full(plan.region.shape, np.nan, np.float32)
        volume[plan.region] = values
        return volume

    dose = np.where(plan.region, plan.doses[CT], np.nan)
    columns = [("Dose on the CT (%)", CT, dose, colormaps["viridis"], (LOW_DOSE, 120), "max")]
    for scan in (SYNTHETIC, UNCORRECTED):
        gamma = in_region(plan.gammas[scan, 2])
        # Protons may overshoot into tissue that gets no dose on the CT.
        gets_dose = plan.region | (case.body & (plan.doses[scan] >= LOW_DOSE))
        change = np.where(gets_dose, plan.doses[scan] - plan.doses[CT], np.nan)
        columns.append((f"{scan} less CT (%)", scan, change, colormaps["RdBu_r"], (-5, 5), "both"))
        columns.append((f"{scan}: gamma 2%, 2 mm", scan, gamma, _PASS_OR_FAIL, (0, 1), "max"))
    box = bounds(plan.region, [_MARGIN_VOXELS] * 3)
    depth, height, width = plan.region[box].shape
    centre = np.median(np.argwhere(plan.target[box]), 0).astype(int)

    with matplotlib.style.context(["default", {"font.size": 9, "axes.titlesize": 10}]):
        # Every plane is drawn as wide as its column.
        heights = [height / width, depth / width, depth / height]
        figure = Figure((14, 0.8 + 2.6 * min(sum(heights), 2.5)), 100, layout="constrained")
        axes = figure.subplots(3, len(columns), height_ratios=heights)
        for column, (title, scan, values, colours, limits, arrows) in zip(
            axes.T, columns, strict=True
        ):
            grey = np.where(case.body, case.hu[scan], -1000)
            for axis, panel in enumerate(column):
                under, over, outline = (
                    np.take(volume[box], centre[axis], axis)[:: -1 if axis else 1]
                    for volume in (grey, values, plan.target)
                )
                panel.imshow(under, "gray", vmin=-600, vmax=600)
                shown = panel.imshow(over, colours, vmin=limits[0], vmax=limits[1], alpha=0.85)
                if outline.any():
                    panel.contour(outline, [0.5], colors="black", linewidths=0.7)
                panel.set(xticks=[], yticks=[], ylabel=_PLANES[axis] * (scan == CT))
            column[0].set_title(title)
            figure.colorbar(shown, ax=column, location="bottom", extend=arrows, pad=0.01)
        figure.savefig(content := io.BytesIO(), format="png")
    return Image.open(content).convert("RGB")
