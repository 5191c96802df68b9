"""A site's images as the detector takes them, kept on disk so that memory stays flat."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from wardround.core.files import write_bytes
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.imaging.images import read_image
from wardround.tasks.detect.data import Case, DetectData
from wardround.tasks.detect.model import Detector, View


@dataclass(frozen=True)
class SiteViews:
    data: DetectData
    detector: Detector
    encoder_sha256: str
    cache: Path | None

    def fill_cache(self, progress: Progress) -> None:
        missing = [
            (c, file) for c in self.data.cases if (file := self._file(c)) and not file.exists()
        ]
        with progress.bar("Preparing images", len(missing)) as advance:
            for case, file in missing:
                write_bytes(file, safetensors.torch.save(self._computed(case)))
                advance(1)

    def view(self, case: Case) -> View:
        if file := self._file(case):
            return View(**safetensors.torch.load(file.read_bytes()))
        return self.detector.view(read_image(case.scan.path))

    def _file(self, case: Case) -> Path | None:
        if self.cache is None or case.split == "test":  # read only once
            return None
        options = self.detector.options
        settings = options.model_dump(
            include={"image_size", "head", "encoder_size", "encoder_blocks", "tuning"}
        )
        key = digest(case.scan.sha256, self.encoder_sha256, settings, str(self.detector.runtime))
        return self.cache / f"{key}.safetensors"

    @torch.no_grad()
    def _computed(self, case: Case) -> dict[str, torch.Tensor]:
        pixels = self.detector.view(read_image(case.scan.path)).pixels
        if not self.detector.options.caches_features:
            return {"pixels": pixels}
        # One image at a time: in a batch, the last bits would depend on where a run was resumed.
        with self.detector.runtime.autocast():
            features = self.detector.encode(pixels[None].to(self.detector.runtime.device) / 255)[0]
        return {"pixels": pixels, "features": features.half().cpu().contiguous()}
