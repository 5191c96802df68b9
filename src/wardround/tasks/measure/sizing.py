"""The default recipe's schedule and size, for a study's number of images and its device."""

from wardround.core.study.size import StudySize, schedule
from wardround.core.task import Json
from wardround.tasks.measure.options import MeasureOptions

# On a CPU, this many steps at each of three sites suit a study of a few hundred images in all.
_USUAL_STEPS, _USUAL_SITES, _FEW_IMAGES, _USUAL_IMAGES = 3000, 3, 500, 700
_PRIVATE_STEPS = 150
_IMAGES_FOR_A_WIDE_NETWORK = 5000


def sized_for(options: MeasureOptions, size: StudySize) -> Json:
    if size.epsilon:
        # Noise grows with the number of weights and of steps, so take few of both.
        steps, local_steps = _PRIVATE_STEPS * size.growth(_USUAL_IMAGES, most=20, power=1), 3
        model = {"image_size": 128, "width": 8, "learning_rate": 7e-3}
    else:
        # The average of many sites' steps is less noisy, so fewer of them are needed.
        share = min(1, _USUAL_SITES / len(size.cases)) ** 0.85
        steps, local_steps = _USUAL_STEPS * share * size.growth(_USUAL_IMAGES, most=10), 10
        width = 16 + 8 * (size.on_gpu + (size.total >= _IMAGES_FOR_A_WIDE_NETWORK))
        model = {"image_size": 256, "width": width, "learning_rate": 4e-3}
    steps *= min(1, size.total / _FEW_IMAGES) ** 0.5
    return {
        "federation": schedule(steps, local_steps, most_rounds=max(80, round(steps / 40))),
        "privacy": {"patients_per_step": 40},
        "measure": model | {"batch_size": 16 if size.on_gpu else 2},
    }
