"""Export the network to ONNX, with copies of the code that outlines and measures."""

from pathlib import Path

import torch
from torch import Tensor

from wardround.core.familiarity import DISTANCE, Familiarity
from wardround.core.portable import Graph, Portable, example_beside
from wardround.core.task import Json
from wardround.tasks.measure import geometry
from wardround.tasks.measure.intervals import factors_of
from wardround.tasks.measure.learning import MeasureLearner

_STEPS = [
    "Take the frame as 8-bit grey, as it is displayed. If DICOM names an ultrasound region, cut it "
    "to that.",
    "`Outliner` in outlining.py shows the whole frame to model.onnx, and then close-ups of what "
    "it finds. It gives a mask for each of `classes` that is there.",
    "`measure` in measurements.py gives a mask's sizes, in millimetres if it is given a pixel's.",
    "For a size's 90% interval, divide and multiply it by its entry of `interval_factors`.",
]


def portable(learner: MeasureLearner, calibration: Json) -> Portable:
    model, familiarity = learner.model, Familiarity(calibration)
    side = model.options.image_size

    def run(windows: Tensor) -> tuple[Tensor, Tensor]:
        logits, descriptors = model.network(windows[:, None])
        return logits, familiarity.distances(descriptors)

    graph = Graph(
        model,
        run,
        {"windows": "Grey values from 0 to 1, as `Window.sample` in windows.py gives them"},
        {
            "logits": "For each window and class, at half the window's size. Above 0 is inside",
            "distance": f"Only for the window of a whole frame. {DISTANCE}",
        },
        [(torch.rand(count, side, side),) for count in (2, 1)],
        [("batch",)],
    )
    constants = {
        "classes": learner.classes,
        "image_size": side,
        "mirror": model.may_mirror,
        "interval_factors": factors_of(calibration),
    }
    package = f"{geometry.__name__}.".encode()
    copied = Path(geometry.__file__).parent.glob("[!_]*.py")
    files = {path.name: path.read_bytes() for path in sorted(copied)} | example_beside(__file__)
    files = {name: source.replace(package, b"") for name, source in files.items()}
    return Portable({"model": graph}, _STEPS, constants, files)
