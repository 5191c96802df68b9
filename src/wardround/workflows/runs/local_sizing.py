"""Plan a study whose sites are all on this machine, as its coordinator would."""

from collections.abc import Mapping

from wardround.core.registry import find_task
from wardround.core.study import Study
from wardround.core.study.sizing import Sizing, plan_sizing
from wardround.core.task import SiteData
from wardround.federation.site.disclosure import Disclosure
from wardround.workflows.models.earlier_model import earlier_options


def reported_cases(study: Study, data: SiteData) -> int:
    return Disclosure(data, study.privacy).cases


def sizing_here(study: Study, cases: Mapping[str, int]) -> Sizing | None:
    on_gpu = study.compute.runtime().on_gpu
    return plan_sizing(study, find_task(study.task), cases, on_gpu, earlier_options(study))
