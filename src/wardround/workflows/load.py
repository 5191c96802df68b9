"""`load`: keep a trained model in memory, to predict many inputs."""

from pathlib import Path

from wardround.core.runtime import DeviceChoice, PrecisionChoice
from wardround.core.study import Compute
from wardround.core.study.reading import parse_section
from wardround.workflows import StrPath
from wardround.workflows.models.model_folder import load_model
from wardround.workflows.models.predictor import Predictor


def load(
    model: StrPath, *, device: DeviceChoice = "auto", precision: PrecisionChoice = "auto"
) -> Predictor:
    """Read the `model` folder, and return a model that predicts files and arrays.

    `device` and `precision` are as in a study's `[compute]`. Raises InputError if the folder is no
    model, or its task cannot predict.

        model = wardround.load("run/model")
        for day in ("monday", "tuesday"):
            model.predict(day, out=f"results/{day}")
    """
    compute = parse_section(Compute, {"device": device, "precision": precision})
    return Predictor(load_model(Path(model), compute.runtime()))
