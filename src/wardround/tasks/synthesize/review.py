"""The plots and captions on a site's review page: errors by tissue and by case."""

from dataclasses import dataclass

from wardround.core.case_scores import CaseReview
from wardround.core.figures import Plot
from wardround.core.task import Metrics
from wardround.tasks.synthesize.metrics import TISSUES

_IMAGES = {"mae": "synthetic CT", "mae_cbct": "uncorrected CBCT", "mae_water": "body of water"}


@dataclass(frozen=True)
class SynthesizeReview(CaseReview):
    metrics: Metrics

    def class_patients(self) -> dict[str, set[str]]:
        return self.patients_with("mae")

    def plots(self) -> list[Plot]:
        return [
            Plot(
                title=f"Error by tissue, {image}",
                x_label="",
                y_label="MAE (HU)",
                x=[tissue.replace("_", " ").capitalize() for tissue in TISSUES],
                y=[self.metrics[f"{metric}/{tissue}"] for tissue in TISSUES],
            )
            for metric, image in _IMAGES.items()
        ]

    def caption(self, index: int) -> str:
        row = self.rows[index]
        return "MAE {mae:.1f} HU; {mae_cbct:.1f} uncorrected, {mae_water:.1f} as water".format(
            **row
        )
