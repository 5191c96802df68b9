"""The detector: a head, and where the options ask for them, an encoder and its adapters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.core.runtime import Runtime
from wardround.encoders.vit import Adapter, VisionTransformer
from wardround.tasks.detect.boxes import FAINT_SCORE, MIN_SCORE, Detections, suppress
from wardround.tasks.detect.heads.centres import STRIDE, CentreHead, FeatureMap
from wardround.tasks.detect.heads.fine import FineHead
from wardround.tasks.detect.heads.pyramid import PyramidHead
from wardround.tasks.detect.heads.refiner import REFINED_FROM, Refiner
from wardround.tasks.detect.heads.yolo import YoloHead
from wardround.tasks.detect.options import DetectOptions

_IMAGES_AT_ONCE = 16
# The second look is larger by about this share.
_ZOOM = 0.14


@dataclass(frozen=True)
class View:
    """An image at the size that the detector works in."""

    #: 8-bit grey values, with the shape (1, height, width).
    pixels: Tensor
    #: The frozen encoder's features, if they were computed beforehand.
    features: Tensor | None = None

    @property
    def size(self) -> NDArray[np.float64]:
        """The width and height."""
        return np.array(self.pixels.shape[:0:-1], float)


def fitted(height: float, width: float, longer_side: float, multiple: int) -> tuple[int, int]:
    """Return the shape in whole cells that best keeps the aspect ratio, to avoid padding."""
    cells = longer_side / max(height, width) / multiple
    return max(2, round(height * cells)) * multiple, max(2, round(width * cells)) * multiple


class Detector(nn.Module):
    def __init__(
        self,
        encoder: VisionTransformer | None,
        classes: int,
        options: DetectOptions,
        runtime: Runtime,
        *,
        may_mirror: bool = False,
    ) -> None:
        super().__init__()
        self.options, self.runtime, self.may_mirror = options, runtime, may_mirror
        self.images_at_once = runtime.at_once(_IMAGES_AT_ONCE)
        self.encoder, self.adapters = encoder, nn.ModuleList()
        shape = encoder.shape if encoder else None
        if shape and options.tuning == "lora":
            self.adapters += (Adapter(shape.width, options.lora_rank) for _ in range(shape.depth))
        self.head: CentreHead | YoloHead
        if shape and options.head == "fine":
            self.head = FineHead(shape.width, classes)
        elif shape and options.head == "yolo":
            self.head = YoloHead(shape.width, classes, shape.patch)
        else:
            refiner = Refiner(classes, may_mirror=may_mirror) if options.refine_boxes else None
            width = shape.width if shape else None
            self.head = PyramidHead(width, classes, options.head_width, refiner)
        if encoder and options.tuning != "full":
            encoder.freeze(runtime.dtype)
        self.to(runtime.device)

    @property
    def searches_poses(self) -> bool:
        """Only the pyramid can look without the encoder, which a search needs to be quick."""
        return isinstance(self.head, PyramidHead)

    @property
    def refiner(self) -> Refiner | None:
        return self.head.refiner if isinstance(self.head, PyramidHead) else None

    def view(self, image: Image.Image) -> View:
        longer_side, multiple = self.options.image_size, self.head.side_multiple
        height, width = fitted(image.height, image.width, longer_side, multiple)
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        return View(torch.from_numpy(np.array(resized))[None])

    def batches(self, views: Sequence[View]) -> Iterator[tuple[list[int], Tensor]]:
        """Group the views by shape, so that none is padded. Yield their indices and pixels."""
        by_shape = defaultdict(list)
        for index, view in enumerate(views):
            by_shape[view.pixels.shape].append(index)
        for indices in by_shape.values():
            pixels = torch.stack([views[index].pixels for index in indices])
            yield indices, self.runtime.send(pixels) / 255

    def encode(self, pixels: Tensor) -> Tensor:
        assert self.encoder is not None
        if self.options.head != "yolo":
            longer_side = min(self.options.encoder_size, self.options.image_size)
            shape = fitted(pixels.shape[2], pixels.shape[3], longer_side, self.encoder.shape.patch)
            pixels = F.interpolate(pixels, shape, mode="bilinear", antialias=True)
        features: Tensor = self.encoder(pixels, self.adapters)
        return features

    def forward(self, pixels: Tensor, features: FeatureMap | None = None) -> Tensor:
        if self.encoder and not features:
            features = FeatureMap(self.encode(pixels))
        output: Tensor = self.head(pixels, features)
        return output

    def absorb_adapters(self) -> None:
        """Merge the adapters into the encoder for prediction. They cannot be trained afterwards."""
        # bf16 weights would round small updates away.
        if self.encoder and self.runtime.dtype == torch.float32:
            self.encoder.absorb(self.adapters)
            self.adapters = nn.ModuleList()

    def infer(
        self, pixels: Tensor, features: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each cell's scores and boxes, as fractions, and each image's descriptor."""
        with self.runtime.autocast():
            if self.encoder is None and isinstance(self.head, PyramidHead):
                output, descriptors = self.head.with_descriptors(pixels)
            else:
                features = self.encode(pixels) if features is None else features
                output = self.head(pixels, FeatureMap(features))
                descriptors = features.float().mean((2, 3))
        scores, boxes = self._candidates(pixels, output)
        if isinstance(self.head, PyramidHead):
            other_scores, other_boxes = self._second_look(pixels, features)
            total = scores + other_scores
            share = (other_scores / total.clamp(min=1e-12))[..., None]
            scores, boxes = total / 2, boxes + share * (other_boxes - boxes)
        return scores, boxes, descriptors

    def _candidates(self, pixels: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        scores, boxes = self.head.candidates(output)
        x0, y0, x1, y1 = boxes.unbind(-1)
        height, width = pixels.shape[2:]
        return scores, torch.stack([x0 / width, y0 / height, x1 / width, y1 / height], -1)

    def _second_look(self, pixels: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Look at a larger, mirrored image, whose errors differ. Answer in the same cells."""
        height, width = pixels.shape[2:]
        more = self.head.side_multiple * round(
            self.options.image_size * _ZOOM / self.head.side_multiple
        )
        larger = F.interpolate(pixels, (height + more, width + more), mode="bilinear")
        if self.may_mirror:
            larger, features = larger.flip(3), None if features is None else features.flip(3)
        with self.runtime.autocast():
            output = self.head(larger, None if features is None else FeatureMap(features))
        scores, boxes = self._candidates(larger, output)
        cells = (height + more) // STRIDE, (width + more) // STRIDE
        # Boxes are weighted by score, since a cell beside a structure has not learnt its box.
        maps = torch.cat([scores[..., None], boxes * scores[..., None]], -1).transpose(2, 3)
        maps = maps.flatten(1, 2).unflatten(2, cells)
        maps = F.interpolate(maps, (height // STRIDE, width // STRIDE), mode="bilinear")
        maps = maps.flip(3) if self.may_mirror else maps
        scores, *sums = maps.flatten(2).unflatten(1, (-1, 5)).unbind(2)
        x0, y0, x1, y1 = (edge / scores.clamp(min=1e-12) for edge in sums)
        return scores, torch.stack(
            [1 - x1, y0, 1 - x0, y1] if self.may_mirror else [x0, y0, x1, y1], -1
        )

    def detect(
        self, views: Sequence[View], min_score: float = MIN_SCORE, *, refine: bool = True
    ) -> tuple[list[Detections], Tensor]:
        """Return each view's detections, and the descriptors that tell unfamiliar images.

        Fainter boxes than `min_score` are among them, since a pose search weighs their scores.
        They are not refined, which takes time.
        """
        found: dict[int, Detections] = {}
        descriptors: dict[int, Tensor] = {}
        for indices, pixels in self.batches(views):
            cached = [f for i in indices if (f := views[i].features) is not None]
            features = self.runtime.send(torch.stack(cached)).float() if cached else None
            scores, fractions, batch_descriptors = self.infer(pixels, features)
            head, faintest = self.head, min(min_score, FAINT_SCORE)
            each = suppress(scores, fractions, head.max_iou, vote=head.votes, min_score=faintest)
            descriptors |= dict(zip(indices, batch_descriptors.cpu(), strict=True))
            each = self._refined(pixels, each, min_score) if refine else each
            found |= dict(zip(indices, each, strict=True))
        order = range(len(views))
        return [found[n] for n in order], torch.stack([descriptors[n] for n in order])

    def _refined(
        self, pixels: Tensor, found: list[Detections], min_score: float
    ) -> list[Detections]:
        chosen = [one[one.score >= max(min_score, REFINED_FROM)] for one in found]
        counts = [len(one.label) for one in chosen]
        if self.refiner is None or not any(counts):
            return found
        boxes = [torch.from_numpy(one.box) for one in chosen]
        labels = torch.from_numpy(np.concatenate([one.label for one in chosen]))
        with self.runtime.autocast():
            redrawn = self.refiner.redrawn(pixels.unbind(), *self.runtime.send((boxes, labels)))
        # Detections are in order of score, so the chosen ones come first.
        return [
            one.moved_to(np.concatenate([own.numpy(), one.box[len(own) :]]))
            for one, own in zip(found, redrawn.cpu().split(counts), strict=True)
        ]

    def glimpse(self, views: Sequence[View]) -> NDArray[np.float32]:
        """Return each view's best score for each class, without the encoder or a second look."""
        assert isinstance(self.head, PyramidHead)
        order, best = [], []
        for indices, pixels in self.batches(views):
            with self.runtime.autocast():
                best.append(self.head.best_scores(self.head(pixels, None)))
            order += indices
        return torch.cat(best).cpu().numpy()[np.argsort(order)]
