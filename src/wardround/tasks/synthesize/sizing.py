"""The default recipe's network, schedule and width, for a study's volumes and device."""

from wardround.core.study.size import StudySize, schedule
from wardround.core.task import Json
from wardround.tasks.synthesize.options import SynthesizeOptions

# On a CPU, this many steps at each site suit this many volumes in all.
_USUAL_STEPS, _USUAL_VOLUMES = 1350, 24
# A wider network pays only when there are enough anatomies for it to tell apart.
_VOLUMES_FOR_A_WIDE_NETWORK = 100


def sized_for(options: SynthesizeOptions, size: StudySize) -> Json:
    steps = _USUAL_STEPS * size.growth(_USUAL_VOLUMES, most=8 if size.on_gpu else 4)
    width = 24
    if size.on_gpu:
        steps *= 4
        width = 64 if size.total >= _VOLUMES_FOR_A_WIDE_NETWORK else 48
    return {
        "federation": schedule(steps, local_steps=15, most_rounds=240) | {"validate_every": 20},
        "synthesize": {"network": "two_stage", "width": width},
    }
