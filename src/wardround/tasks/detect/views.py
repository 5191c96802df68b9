"""A site's images, resized for the detector and cached on disk so that memory use stays flat."""

from collections.abc import Sequence

import torch
from PIL import Image
from safetensors.torch import load, save

from wardround.core.cache import Cache, Cached, method_key
from wardround.imaging.frames import FrameReader
from wardround.imaging.scans import Case
from wardround.tasks.detect.data import DetectData
from wardround.tasks.detect.model import Detector, View

_OPTIONS_THAT_SHAPE_A_VIEW = {"image_size", "head", "encoder_size", "encoder_blocks", "tuning"}


class SiteViews:
    def __init__(
        self, data: DetectData, detector: Detector, encoder_sha256: str | None, cache: Cache
    ) -> None:
        self.data, self._detector, self._reader = data, detector, FrameReader()
        options = detector.options.model_dump(include=_OPTIONS_THAT_SHAPE_A_VIEW)
        method = method_key("detect", encoder_sha256, options, str(detector.runtime))
        self.cached = Cached[Case](
            cache, lambda case: method + case.content, self._computed, detector.images_at_once
        )

    def views(self, cases: Sequence[Case]) -> list[View]:
        return [View(**load(stored)) for stored in self.cached.read(cases)]

    def frame(self, case: Case) -> Image.Image:
        return case.picture(self._reader)

    @torch.no_grad()
    def _computed(self, cases: Sequence[Case]) -> list[bytes]:
        detector = self._detector
        views = [detector.view(self.frame(case)) for case in cases]
        stored = [{"pixels": view.pixels} for view in views]
        if detector.options.caches_features:
            for indices, pixels in detector.batches(views):
                with detector.runtime.autocast():
                    features = detector.encode(pixels).half().cpu()
                for index, feature_map in zip(indices, features, strict=True):
                    stored[index]["features"] = feature_map.contiguous()
        return [save(tensors) for tensors in stored]
