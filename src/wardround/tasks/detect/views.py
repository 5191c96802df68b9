"""A site's images as the detector takes them, kept on disk so that memory stays flat."""

from dataclasses import dataclass, field
from functools import cached_property

import safetensors.torch
import torch

from wardround.core.cache import Cache, method_key
from wardround.core.progress import Progress
from wardround.imaging.frames import FrameReader
from wardround.imaging.scans import Case
from wardround.tasks.detect.data import DetectData
from wardround.tasks.detect.model import Detector, View

_OPTIONS_THAT_SHAPE_A_VIEW = {"image_size", "head", "encoder_size", "encoder_blocks", "tuning"}


@dataclass(frozen=True)
class SiteViews:
    data: DetectData
    detector: Detector
    encoder_sha256: str
    cache: Cache
    reader: FrameReader = field(default_factory=FrameReader)

    def fill_cache(self, progress: Progress) -> None:
        missing = [
            c for c in self.data.cases if c.split != "test" and self._key(c) not in self.cache
        ]
        with progress.bar("Preparing images", len(missing)) as advance:
            for case in missing:
                self.cache.store({self._key(case): safetensors.torch.save(self._computed(case))})
                advance(1)

    def view(self, case: Case) -> View:
        if case.split == "test":  # read only once, so never cached
            return self.detector.view(self.reader.read(case.scan.path, case.frame))
        return View(**safetensors.torch.load(self.cache[self._key(case)]))

    @cached_property
    def _method(self) -> str:
        options = self.detector.options.model_dump(include=_OPTIONS_THAT_SHAPE_A_VIEW)
        return method_key("detect", self.encoder_sha256, options, str(self.detector.runtime))

    def _key(self, case: Case) -> str:
        return self._method + case.content

    @torch.no_grad()
    def _computed(self, case: Case) -> dict[str, torch.Tensor]:
        pixels = self.detector.view(self.reader.read(case.scan.path, case.frame)).pixels
        if not self.detector.options.caches_features:
            return {"pixels": pixels}
        # One image at a time: in a batch, the last bits would depend on its companions.
        with self.detector.runtime.autocast():
            features = self.detector.encode(pixels[None].to(self.detector.runtime.device) / 255)[0]
        return {"pixels": pixels, "features": features.half().cpu().contiguous()}
