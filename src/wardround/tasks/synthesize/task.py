"""The `synthesize` task, which connects this package to the core."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from wardround.core.familiarity import Familiarity
from wardround.core.portable import Portable
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.runtime import Runtime
from wardround.core.study import Section
from wardround.core.task import Description, Json, Predictions, Task
from wardround.tasks.synthesize import data, phantom
from wardround.tasks.synthesize.export import portable
from wardround.tasks.synthesize.metrics import MEASURES, TISSUE_MEASURES
from wardround.tasks.synthesize.options import ABLATIONS, RECIPES, SynthesizeOptions, SynthesizeSite
from wardround.tasks.synthesize.pix2pix import CT_HIGH, Pix2PixLearner
from wardround.tasks.synthesize.prediction import footprint_of, predict_cases
from wardround.tasks.synthesize.residual import ResidualLearner
from wardround.tasks.synthesize.sizing import sized_for
from wardround.tasks.synthesize.two_stage import TwoStageLearner

_DEMO_SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 2
# The spacing to use when no site has enough patients to share its own.
_DEFAULT_SPACING_MM = [2.0, 2.0, 3.0]
# A finer grid would not help: dose grids are coarser, and the scan's own detail is kept anyway.
_FINEST_PIXEL_MM, _FINEST_SLICE_MM = 1.0, 2.0


class SynthesizeTask(Task[SynthesizeOptions, SynthesizeSite, data.SynthesizeData]):
    options = SynthesizeOptions
    site_options = SynthesizeSite
    summary_holds = "its scans' mean resolution"
    recipes = RECIPES
    metrics = MEASURES
    class_metrics = TISSUE_MEASURES
    class_noun = "tissue"
    ablations = ABLATIONS
    reading_options = ()
    reads_volumes = True
    modalities = ("CT",)

    sized_for = staticmethod(sized_for)

    def read_site(
        self, options: SynthesizeOptions, site: SynthesizeSite, progress: Progress
    ) -> data.SynthesizeData:
        return data.read_site(site, progress)

    def pool(self, sites: Sequence[data.SynthesizeData]) -> data.SynthesizeData:
        return data.pool(sites)

    def plan(self, options: SynthesizeOptions, summaries: Mapping[str, Json]) -> Json:
        if options.network == "pix2pix":
            return {}
        known = [summary for summary in summaries.values() if summary]
        if options.spacing or not known:
            return {"spacing_mm": options.spacing or _DEFAULT_SPACING_MM}
        logarithms = np.log([[summary["pixel_mm"], summary["slice_mm"]] for summary in known])
        mean = np.exp(np.average(logarithms, 0, [summary["cases"] for summary in known]))
        pixel, thickness = mean.clip((_FINEST_PIXEL_MM, _FINEST_SLICE_MM), 10).round(1).tolist()
        return {"spacing_mm": [pixel, pixel, thickness]}

    def learner(
        self, options: SynthesizeOptions, plan: Json, runtime: Runtime
    ) -> Pix2PixLearner | ResidualLearner:
        if options.network == "pix2pix":
            return Pix2PixLearner(options, runtime)
        kind = TwoStageLearner if options.network == "two_stage" else ResidualLearner
        return kind(options, plan, runtime)

    def predict(
        self,
        learner: Pix2PixLearner | ResidualLearner,
        calibration: Json,
        source: Path,
        out: Path,
        options: Section,
        progress: Progress,
    ) -> Predictions:
        return predict_cases(learner, Familiarity(calibration), source, out, progress)

    def footprint(self, source: Path) -> Footprint:
        return footprint_of(source)

    def export(self, learner: Pix2PixLearner | ResidualLearner, calibration: Json) -> Portable:
        return portable(learner)

    def describe(self, options: SynthesizeOptions, plan: Json, calibration: Json) -> Description:
        how = (
            f"It works in a cube of {options.image_size} voxels, and gives at most {CT_HIGH} HU."
            if options.network == "pix2pix"
            else "It works at about {:g} x {:g} x {:g} mm.".format(*plan["spacing_mm"])
        )
        return Description(
            f"It turns a cone-beam CT into a synthetic CT in HU. {how} Scores of the CBCT are "
            "those of the uncorrected scan.",
            limits=[
                "Good image scores do not prove a good dose. `evaluate --dose` compares doses.",
                "Errors are largest in air pockets, in dense bone and near metal.",
                "It takes a phantom's plastic for tissue, and can make the inserts' HU worse.",
                "It knows only body regions and scanners like its training data, and its own "
                "estimate of its error holds only for those.",
                "All outside the body's mask becomes air, the couch too. What the field of view "
                "cuts off is missing, unless `predict` completes a copy from the planning CT.",
            ],
        )

    def write_phantoms(self, folder: Path) -> Path:
        for seed, (name, scanner) in enumerate(phantom.SCANNERS.items()):
            splits = ["test"] * 3 if name == "unseen" else _DEMO_SPLITS
            phantom.write_site(folder / name, scanner, splits, seed)
        return folder / "unseen"
