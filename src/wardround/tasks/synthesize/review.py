"""A closer look at a site's test scores: resampled, by tissue, and case by case."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from wardround.core.figures import Plot
from wardround.core.intervals import Array, mean_by_patient
from wardround.core.task import Scores, Tile
from wardround.tasks.synthesize.metrics import TISSUES


@dataclass(frozen=True)
class SynthesizeReview:
    scores: Scores
    picture_of: Callable[[int], Image.Image]

    def resample(self, counts: Array) -> dict[str, Array]:
        patients = [row["patient"] for row in self.scores.by_case]
        return {"mae": mean_by_patient(self.errors(), patients, counts)}

    def plots(self) -> list[Plot]:
        return [
            Plot(
                title=f"Error by tissue, {image}",
                x_label="",
                y_label="MAE (HU)",
                x=[tissue.replace("_", " ").capitalize() for tissue in TISSUES],
                y=[self.scores.metrics[f"{metric}/{tissue}"] for tissue in TISSUES],
            )
            for metric, image in (("mae", "synthetic CT"), ("mae_cbct", "uncorrected CBCT"))
        ]

    def errors(self) -> list[float]:
        return [row["mae"] for row in self.scores.by_case]

    def draw(self, index: int) -> Tile:
        row = self.scores.by_case[index]
        caption = f"{row['case']}\nMAE {row['mae']:.1f} HU, and {row['mae_cbct']:.1f} uncorrected"
        return Tile(self.picture_of(index), caption)
