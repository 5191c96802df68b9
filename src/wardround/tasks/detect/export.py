"""Export the detector to ONNX, with a graph from pixels to boxes, and one that redraws them."""

import torch
from torch import Tensor

from wardround.core.familiarity import DISTANCE, Familiarity
from wardround.core.portable import Graph, Portable, example_beside
from wardround.core.task import Json
from wardround.tasks.detect.boxes import CANDIDATES, MAX_DETECTIONS, MIN_SCORE
from wardround.tasks.detect.heads.refiner import REFINED_FROM, Refiner
from wardround.tasks.detect.learning import DetectLearner
from wardround.tasks.detect.model import fitted
from wardround.tasks.detect.thresholds import thresholds_of

_STEPS = [
    "Take the frame as 8-bit grey, as it is displayed. If DICOM names an ultrasound region, cut it "
    "to that.",
    "Multiply each side by `image_size` over the longer side, and round it to a multiple of "
    "`side_multiple`, at least twice that. Resize to this shape with Pillow's bilinear filter, "
    "which smooths when it shrinks. Do not pad.",
    "Run model.onnx. Of all `scores`, take the `candidates` highest that reach `candidate_score`, "
    "and clip their `boxes` to 0 and 1. Drop a box without an area.",
    "While the best that is left reaches `min_score`, up to `max_detections` times: report it, and "
    "remove it and those of its class whose IoU with it is above `max_iou`. If `votes` is true, "
    "its box is the mean of all that were so removed, weighted by their squared scores.",
    "Keep the boxes that reach their class's entry of `min_scores`. If there is a refiner.onnx, it "
    "redraws those whose score reaches `refined_from`.",
    "Multiply the boxes by the frame's width and height. Classes are in the order of `classes`.",
    "These steps read a frame as it lies. `wardround predict` also tries it turned and halved.",
]


def portable(learner: DetectLearner, calibration: Json) -> Portable:
    detector, familiarity = learner.model, Familiarity(calibration)
    detector.absorb_adapters()
    thresholds = thresholds_of(calibration, learner.classes)
    head, size = detector.head, detector.options.image_size

    def run(image: Tensor) -> tuple[Tensor, ...]:
        scores, boxes, descriptors = detector.infer(image[:, None] / 255)
        return scores, boxes, familiarity.distances(descriptors)

    shapes = [(2, 3, 4), (1, 1, 1), (1, 2, 1)]
    graph = Graph(
        detector,
        run,
        {"image": "Grey values from 0 to 255"},
        {
            "scores": "From 0 to 1, for each image, class and cell",
            "boxes": "For each of those, x0, y0, x1 and y1 as fractions of the image",
            "distance": DISTANCE,
        },
        [
            (torch.randint(256, (n, *fitted(y, x, size, head.side_multiple)), dtype=torch.uint8),)
            for n, y, x in shapes
        ],
        [("batch", "height", "width")],
    )
    constants = {
        "classes": learner.classes,
        "image_size": size,
        "side_multiple": head.side_multiple,
        "candidates": CANDIDATES,
        "candidate_score": MIN_SCORE,
        "min_score": float(thresholds.min()),
        "min_scores": thresholds.tolist(),
        "max_iou": head.max_iou,
        "votes": head.votes,
        "max_detections": MAX_DETECTIONS,
    }
    graphs = {"model": graph}
    if detector.refiner:
        graphs["refiner"] = _refiner_graph(detector.refiner, len(learner.classes))
        constants["refined_from"] = REFINED_FROM
    return Portable(graphs, _STEPS, constants, example_beside(__file__))


def _refiner_graph(refiner: Refiner, classes: int) -> Graph:
    def example(count: int, *shape: int) -> tuple[Tensor, ...]:
        corners = torch.rand(count, 2) / 2
        image = torch.randint(256, shape, dtype=torch.uint8)
        return image, torch.cat([corners, corners + 0.2], 1), torch.randint(classes, (count,))

    return Graph(
        refiner,
        lambda image, boxes, labels: refiner(image[None] / 255, boxes, labels),
        {
            "image": "One image, as model.onnx takes it",
            "boxes": "Its boxes, each as x0, y0, x1 and y1 in fractions of the image",
            "labels": "The number of each box's class",
        },
        {"redrawn": "The boxes, drawn more exactly"},
        [example(3, 96, 128), example(1, 160, 64)],
        [("height", "width"), ("count",), ("count",)],
    )
