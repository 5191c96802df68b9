"""The default recipe's schedule and size, for a study's number of images and its device."""

from wardround.core.study.size import StudySize, TooSmallError, schedule
from wardround.core.task import Json
from wardround.tasks.detect.options import DetectOptions

# On a CPU, this many steps at each site suit a study of a few hundred images in all.
_USUAL_STEPS, _FEW_IMAGES, _USUAL_IMAGES = 1600, 300, 600
_PRIVATE_STEPS, _FEWEST_PRIVATE_IMAGES = 150, 5000
# A wider head pays only when there are enough images for it to learn from.
_IMAGES_FOR_A_WIDE_HEAD = 5000


def sized_for(options: DetectOptions, size: StudySize) -> Json:
    if size.epsilon and size.total < _FEWEST_PRIVATE_IMAGES:
        raise TooSmallError(
            f"With privacy.epsilon, detect needs {_FEWEST_PRIVATE_IMAGES:,} training images, and "
            f"this study has {size.total:,}. With 561 patients at epsilon 8, the noise cut mAP50 "
            "from 0.9 to 0.2, and nine of ten structures were missed. Remove privacy.epsilon: with "
            "three or more training sites, secure aggregation still hides each site's update."
        )
    if size.epsilon:
        # Noise grows with the number of weights and of steps, so take few of both.
        steps, local_steps = _PRIVATE_STEPS * size.growth(_USUAL_IMAGES, most=20, power=1), 3
        width = 16
    else:
        steps, local_steps = _USUAL_STEPS * size.growth(_USUAL_IMAGES, most=10), 20
        width = 32 + 16 * (size.on_gpu + (size.total >= _IMAGES_FOR_A_WIDE_HEAD))
    steps *= min(1, size.total / _FEW_IMAGES) ** 0.5
    # The first two are named here so that a model in `start_from` hands its own down.
    model = {
        "head": "pyramid",
        "use_encoder": options.has_encoder,
        "head_width": width,
        "refine_boxes": not size.epsilon,
    }
    return {
        "federation": schedule(steps, local_steps, most_rounds=300, validations=10),
        "privacy": {"patients_per_step": 40},
        "detect": model | {"batch_size": 16 if size.on_gpu else 4},
    }
