"""The network, with the steps that turn its logits into outlines."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor, nn

from wardround.core.runtime import Runtime
from wardround.tasks.measure.geometry.measurements import Spacing
from wardround.tasks.measure.geometry.outlining import MIN_SCORE, Outline, Outliner
from wardround.tasks.measure.geometry.windows import Grid
from wardround.tasks.measure.network import UNet
from wardround.tasks.measure.options import MeasureOptions

_IMAGES_AT_ONCE, _WINDOWS_AT_ONCE = 8, 16


class Segmenter(nn.Module):
    def __init__(
        self, classes: int, options: MeasureOptions, runtime: Runtime, *, may_mirror: bool
    ) -> None:
        super().__init__()
        self.options, self.runtime, self.may_mirror = options, runtime, may_mirror
        self.images_at_once = runtime.at_once(_IMAGES_AT_ONCE)
        self.network = UNet(classes, options.width)
        self.to(runtime.device)

    def outlines(
        self,
        images: Sequence[Image.Image],
        spacings: Sequence[Spacing],
        min_score: float = MIN_SCORE,
    ) -> tuple[list[dict[int, Outline]], Tensor]:
        """Return each image's outlines by class number, and its descriptor."""
        outliner = Outliner(self._run, self.options.image_size, self.may_mirror, min_score)
        found, descriptors = outliner.outlines(images, spacings)
        return found, torch.from_numpy(descriptors)

    @torch.no_grad()
    def _run(self, windows: Grid) -> list[Grid]:
        pixels = self.runtime.send(torch.from_numpy(windows)[:, None])
        batches = pixels.split(self.runtime.at_once(_WINDOWS_AT_ONCE))
        with self.runtime.autocast():
            outputs = [self.network(batch) for batch in batches]
        return [torch.cat(output).cpu().numpy() for output in zip(*outputs, strict=True)]
