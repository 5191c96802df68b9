"""A site's check that the coordinator's planned values are those that its own study gives."""

from wardround.core.study import differences
from wardround.core.study.sizing import Sizing, plan_sizing
from wardround.federation.learners import Learners
from wardround.federation.requests import RequestWithPlan, refusal


def require_own_values(learners: Learners, request: RequestWithPlan) -> None:
    """Plan again from the coordinator's counts, so that it can ask only for what the task plans."""
    study, asked = learners.unsized, request.sizing
    if asked is None:  # the study file and its recipe then give every value
        return
    trainers = set(study.training_sites)
    if not trainers - {*request.set_aside, *request.late} <= asked.cases.keys() <= trainers:
        raise refusal("it has planned for other sites than this study's")
    earlier_options = asked.inherited if study.earlier_model else {}
    own = plan_sizing(study, learners.task, asked.cases, asked.on_gpu, earlier_options)
    own = own or Sizing(cases={}, on_gpu=False)
    for key, here, there in differences(own.values, asked.values):
        raise refusal(
            f"it plans {key} = {there!r}, and this site's study plans {here!r}. Give `serve` and "
            "`join` the same study file and the same --set"
        )


def require_own_count(site: str, cases: int, request: RequestWithPlan) -> None:
    if request.sizing and site not in request.late and request.sizing.cases.get(site) != cases:
        raise refusal("it has planned for another number of cases than this site has")
