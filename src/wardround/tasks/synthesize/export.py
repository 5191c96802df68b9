"""Export either network to ONNX, with the steps that turn a volume into its input slices."""

import torch

from wardround.core.portable import Graph, Portable, example_beside
from wardround.imaging.volumes.hounsfield import AIR
from wardround.tasks.synthesize import pix2pix, residual
from wardround.tasks.synthesize.pix2pix import Pix2PixLearner
from wardround.tasks.synthesize.residual import ResidualLearner
from wardround.tasks.synthesize.residual_network import NEIGHBOURS
from wardround.tasks.synthesize.two_stage import TwoStageLearner

_FIRST_STEP = (
    "Take the cone-beam CT in HU, with -1000 where there is no data, and a mask of the body with "
    "the air in it and a margin of some 8 mm. Turn both to LPS, so that the array's axes run to "
    "the head, the back and the patient's left. To resize, interpolate linearly along each axis "
    "and smooth where it shrinks, as Pillow's bilinear filter does."
)
_LAST_STEP = "All outside the mask is -1000. Nothing here flags a scan unlike the training data."
_RESIDUAL_STEPS = [
    "Cut to the mask's box, with `margin_mm` more on each side within a slice.",
    "Find `tissue`, the median of all of the scan's voxels above -550 HU. Clip to -1000 and 9213, "
    "add 1000, and divide by `tissue` + 1000. This is the density: 0 for air, and 1 for tissue.",
    "Resize to `spacing_mm`, which is between slices and within them. Where the scan's own spacing "
    "is within a factor of `spacing_tolerance` of that, use its own, with square pixels.",
    "Pad by repeating the edge: 2 slices at each end, and the last rows and columns up to a "
    "multiple of `side_multiple`. Run model.onnx on each slice with its neighbours.",
    "Cut off the padding, resize `correction` back, and add it to the density. Multiply by 1000, "
    "subtract 1000, and clip to -1000 and 3071.",
]
_HAZE_STEP = (
    "If the air around the body reads an even `air` of -750 to -450 HU, lower all voxels below "
    "`air` + 60 by `air` + 1000. Fade this out towards `air` + 200. `example.py` finds `air`."
)
_GAIN_STEP = (
    "Give model.onnx whole slices, never tiles. If the density was shrunk, filter its finer noise "
    "as `example.py` does. Cut the padding off `gain`, resize it back, and multiply by it."
)
_PIX2PIX_STEPS = [
    "Map `cbct_range` to 0 and 1, and clip. Set all outside the mask to 0, and cut to its box.",
    "Resize to cubic voxels, so that the longest side has `image_size` of them.",
    "Along each of the three axes, run model.onnx on the slices, centred in a square of zeros. An "
    "odd pixel of padding goes at the end.",
    "Cut off the padding, and take the median of the three volumes. Map -1 and 1 to `ct_range`, "
    "and resize back.",
]


def portable(learner: Pix2PixLearner | ResidualLearner) -> Portable:
    if isinstance(learner, ResidualLearner):
        side, steps = learner.multiple, _RESIDUAL_STEPS
        outputs = {
            "correction": "To add to the middle slice's density",
            "expected_error": "The absolute error that the model expects. 1 is 1000 HU",
        }
        if isinstance(learner, TwoStageLearner):
            outputs["gain"] = "To multiply the middle slice's density by, before the correction"
            steps = [_HAZE_STEP, *steps[:-1], _GAIN_STEP, steps[-1]]
        shapes = [(2, 4 * side, 3 * side), (1, side, 5 * side)]
        graph = Graph(
            learner.model,
            lambda slabs: tuple(learner.correct(slabs).unbind()),
            {"slabs": "Densities of five axial slices. The middle one is corrected"},
            outputs,
            [(torch.rand(n, 2 * NEIGHBOURS + 1, y, x) * 1.5,) for n, y, x in shapes],
            [("batch", None, "rows", "columns")],
        )
        constants = {
            "spacing_mm": [learner.slice_mm, learner.pixel_mm],
            "spacing_tolerance": [residual.SLICE_TOLERANCE, residual.PIXEL_TOLERANCE],
            "margin_mm": residual.MARGIN_MM,
            "side_multiple": side,
        }
    else:
        side, steps = learner.size, _PIX2PIX_STEPS
        generator = learner.model.get_submodule("generator")
        graph = Graph(
            generator,
            generator.forward,
            {"slices": "The cone-beam CT, from 0 to 1"},
            {"ct": "The synthetic CT, from -1 to 1"},
            [(torch.rand(n, 1, side, side),) for n in (2, 1)],
            [("batch",)],
        )
        constants = {
            "image_size": side,
            "cbct_range": [pix2pix.CBCT_LOW, pix2pix.CBCT_HIGH],
            "ct_range": [AIR, pix2pix.CT_HIGH],
        }
    steps = [_FIRST_STEP, *steps, _LAST_STEP]
    return Portable({"model": graph}, steps, constants, example_beside(__file__))
