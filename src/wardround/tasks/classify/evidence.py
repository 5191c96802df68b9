"""Show where in an image the evidence for a finding lies, as a class activation map.

A patch's evidence is what it adds to the image-only logit, beyond what the training sites' mean
image has there. For the default's linear evidence that is exact. Otherwise it is an estimate from
the gradient. What an imputed report adds is left out.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor

from wardround.core.files import name_with_ending
from wardround.core.progress import Progress
from wardround.core.task import Json, Tile
from wardround.imaging.drawing import write_contact_sheet
from wardround.imaging.images import OVERLAY_SUFFIX
from wardround.imaging.predicting import Frame
from wardround.tasks.classify.labels.columns import means_normal
from wardround.tasks.classify.learning import ClassifyLearner

FOLDER = "evidence"
# A picture has room for the plain image and this many findings.
_SHOWN = 3
# Pictures of a whole archive would fill the disk, and nobody would look at them.
_MOST_PICTURES = 200
_LEGEND = "Orange marks what raised the image's probability. It is not the outline of a finding."
_SIDE = 400
_COLOUR, _MOST_OPAQUE = (255, 70, 0), 0.6
# The blur, as a share of the image's side. Single patches are too noisy to be read.
_BLUR = 0.05
# The colour is full where the evidence would add this many logits if it covered the whole image.
# It is the same for all images, so that weak evidence looks weak.
_FULL_COLOUR = 8.0


def evidence_maps(
    learner: ClassifyLearner, maps: Sequence[Tensor], labels: Tensor
) -> tuple[Tensor, Tensor]:
    """For some label numbers of each image (image, n), return the evidence and image-only logits.

    The evidence is (image, n, row, column). Each n costs two backward passes.
    """
    with torch.enable_grad():
        maps = [one.detach().requires_grad_() for one in maps]
        features = learner.encoders.image.pool(maps)
        logits = learner.image_only_logits(features).gather(1, labels.to(features.device))
        typical = learner.network.image_scaling.typical(features)

        def by_patch(by_feature: Tensor) -> tuple[Tensor, ...]:
            """Hand each pooled feature's value back to the patches that it was pooled from."""
            return torch.autograd.grad(features, maps, by_feature, retain_graph=True)

        evidence = []
        for label in logits.T:
            (slopes,) = torch.autograd.grad(label.sum(), features, retain_graph=True)
            blocks = zip(maps, by_patch(slopes), by_patch(slopes * typical), strict=True)
            evidence.append(torch.stack([(m * s - usual).sum(1) for m, s, usual in blocks]).sum(0))
    return torch.stack(evidence, 1).detach().cpu(), logits.detach().cpu()


class EvidencePictures:
    """Collects the evidence as frames are classified, and writes a picture for each file."""

    def __init__(self, learner: ClassifyLearner, out: Path) -> None:
        self._learner, self._folder = learner, out / FOLDER
        #: By file and label: the highest probability of a positive frame, and its evidence.
        self._best: dict[str, dict[str, tuple[float, Frame, Tensor, str]]] = {}
        self._written = self._passed_over = 0

    def add(self, frames: Sequence[Frame], rows: Sequence[Json], maps: Sequence[Tensor]) -> None:
        """Take a batch's frames, their rows of predictions.csv, and the encoder's maps."""
        if self._written == _MOST_PICTURES:
            self._passed_over += sum(not frame.number for frame in frames)
            return
        # A finding that is not among a frame's likeliest cannot be among its file's in that frame.
        shown = {n: labels for n, row in enumerate(rows) if (labels := self._likeliest(row))}
        if not shown:
            return
        names, most = self._learner.labels, max(map(len, shown.values()))
        numbers = [[names.index(x) for x in (labels * most)[:most]] for labels in shown.values()]
        chosen = [one[list(shown)] for one in maps]
        evidence, image_only = evidence_maps(self._learner, chosen, torch.tensor(numbers))
        for (n, labels), by_label, logits in zip(shown.items(), evidence, image_only, strict=True):
            row, best = rows[n], self._best.setdefault(frames[n].name, {})
            for label, patches, logit in zip(labels, by_label, logits, strict=False):
                if label not in best or row[label] > best[label][0]:
                    caption = _caption(label, row, float(logit.sigmoid()))
                    best[label] = row[label], frames[n], patches, caption

    def _likeliest(self, row: Json) -> list[str]:
        """Return the positive findings of a frame that a picture has room for."""
        findings = (name for name in self._learner.labels if not means_normal(name))
        positive = [name for name in findings if row[f"positive/{name}"] and not row["unfamiliar"]]
        return sorted(positive, key=lambda name: -row[name])[:_SHOWN]

    def write(self, name: str) -> None:
        """Draw the file's likeliest positive findings, if it has any."""
        found = sorted(self._best.pop(name, {}).values(), key=lambda best: -best[0])
        if found and self._written == _MOST_PICTURES:
            self._passed_over += 1
        elif found:
            tiles = [Tile(_coloured(frame.seen, at), text) for _, frame, at, text in found[:_SHOWN]]
            path = self._folder / name_with_ending(name, OVERLAY_SUFFIX)
            write_contact_sheet(path, [Tile(found[0][1].seen, _LEGEND), *tiles])
            self._written += 1

    def tell(self, progress: Progress) -> None:
        if self._written:
            progress.say(f"The evidence in {self._written} inputs is drawn in {self._folder}.")
        if self._passed_over:
            progress.say("No more are drawn in one go. To see another's, predict it alone.")


def _caption(label: str, row: Json, image_only: float) -> str:
    alone = f", and {image_only:.2f} from the image alone" if row["report_used"] else ""
    frame = f", in frame {row['frame']}" if row["frame"] else ""
    return f"{label}: {row[f'answer/{label}']}{frame}\nProbability {row[label]:.2f}{alone}"


def _coloured(image: Image.Image, patches: Tensor) -> Image.Image:
    picture = image.copy()
    picture.thumbnail((_SIDE, _SIDE))
    picture = picture.convert("RGB")
    density = gaussian_filter(patches.numpy() * patches.numel(), _BLUR * len(patches))
    smooth = Image.fromarray(density).resize(picture.size, Image.Resampling.BICUBIC)
    opacity = (np.asarray(smooth) / _FULL_COLOUR).clip(0, 1) ** 2 * _MOST_OPAQUE
    picture.paste(_COLOUR, mask=Image.fromarray((opacity * 255).astype(np.uint8)))
    return picture
