"""A site's images as the detector takes them, kept on disk so that memory stays flat."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from safetensors.torch import load, save

from wardround.core.cache import Cache, method_key
from wardround.core.progress import Progress
from wardround.imaging.frames import FrameReader
from wardround.imaging.scans import Case
from wardround.tasks.detect.data import DetectData
from wardround.tasks.detect.model import IMAGES_AT_ONCE, Detector, View

_OPTIONS_THAT_SHAPE_A_VIEW = {"image_size", "head", "encoder_size", "encoder_blocks", "tuning"}


@dataclass(frozen=True)
class SiteViews:
    data: DetectData
    detector: Detector
    encoder_sha256: str
    cache: Cache
    reader: FrameReader = field(default_factory=FrameReader)

    def fill_cache(self, progress: Progress) -> None:
        keyed = ((self._key(case), case) for case in self.data.cases if case.split != "test")
        self.cache.fill(keyed, self._computed, IMAGES_AT_ONCE, progress, "Preparing images")

    def views(self, cases: Sequence[Case]) -> list[View]:
        """Test cases are computed here. A cache that lasts keeps them, for `compare`."""
        keys = [self._key(case) for case in cases]
        missing = {
            key: case for key, case in zip(keys, cases, strict=True) if key not in self.cache
        }
        fresh = dict(zip(missing, self._computed([*missing.values()]), strict=True))
        if fresh and self.cache.lasts:
            self.cache.store(fresh)
        return [View(**load(fresh.get(key) or self.cache[key])) for key in keys]

    @cached_property
    def _method(self) -> str:
        options = self.detector.options.model_dump(include=_OPTIONS_THAT_SHAPE_A_VIEW)
        return method_key("detect", self.encoder_sha256, options, str(self.detector.runtime))

    def _key(self, case: Case) -> str:
        return self._method + case.content

    @torch.no_grad()
    def _computed(self, cases: Sequence[Case]) -> list[bytes]:
        detector = self.detector
        views = [detector.view(self.reader.read(case.scan.path, case.frame)) for case in cases]
        stored = [{"pixels": view.pixels} for view in views]
        if detector.options.caches_features:
            for members, pixels in detector.batches(views):
                with detector.runtime.autocast():
                    features = detector.encode(pixels).half().cpu()
                for index, own in zip(members, features, strict=True):
                    stored[index]["features"] = own.contiguous()
        return [save(tensors) for tensors in stored]
