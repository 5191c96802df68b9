"""The default's schedule and width follow the number of volumes and the device."""

import pytest

from wardround.core.study.size import StudySize
from wardround.tasks.synthesize.options import SynthesizeOptions
from wardround.tasks.synthesize.task import SynthesizeTask


@pytest.mark.parametrize(
    ("volumes", "on_gpu", "expected"),
    [
        (21, False, (90, 15, 24)),
        (96, False, (180, 15, 24)),
        (5000, False, (235, 23, 24)),
        (21, True, (235, 23, 48)),
        (384, True, (240, 90, 64)),
        (5000, True, (240, 180, 64)),
    ],
)
def test_the_plan_is_as_documented(volumes, on_gpu, expected):
    size = StudySize({"one": volumes - 6, "two": 6}, on_gpu)
    plan = SynthesizeTask().sized_for(SynthesizeOptions(), size)
    federation = plan["federation"]
    assert (
        federation["rounds"],
        federation["local_steps"],
        plan["synthesize"]["width"],
    ) == expected
