"""Take late sites into a running study. They train from the next round, on its current model."""

from collections.abc import Sequence
from dataclasses import replace

from wardround.core.errors import InputError
from wardround.federation import requests
from wardround.federation.aggregation.plain import PlainAggregation
from wardround.federation.link import Question
from wardround.federation.replies import Admission, Readiness
from wardround.federation.study_state import Plan, State

_STAGE = "the admission of a late site"


def admit(
    late: Sequence[str],
    plan: Plan,
    state: State | None,
    aggregation: PlainAggregation,
    *,
    was_masked: bool,
) -> Plan:
    """Return the plan with the `late` training sites. The model's size and outputs stay."""
    link, study, names = aggregation.link, aggregation.study, ", ".join(late)
    if state is None:
        raise InputError(
            f"No round is finished yet, so there is no model for {names} to continue. Leave the "
            "new site out until one is, or start again with a new --out at every party."
        )
    _require_rounds_left(state.round + 1, study.federation.rounds, names)
    exposed = plan.unhidden_earlier | plan.unhidden
    if study.privacy.secure_aggregation and not was_masked:
        exposed = {"every part": [site for site in study.training_sites if site not in late]}
    plan = replace(plan, late=plan.late | dict.fromkeys(late, 0), unhidden_earlier=exposed)

    prepare = Question(_STAGE, requests.Prepare(**plan.for_requests()), Readiness)
    ready = link.ask(study.training_sites, prepare).from_all(_STAGE)
    plan = replace(plan, trained={site: reply.model_dump() for site, reply in ready.items()})
    plan = replace(plan, unhidden=aggregation.unhidden(plan))

    question = Question(_STAGE, requests.Admit(**plan.for_requests(), sites=list(late)), Admission)
    replies = link.ask(study.training_sites, question).from_all(_STAGE)
    for site in late:
        if (fault := replies[site].fault) and study.federation.faulty_sites == "set-aside":
            raise InputError(
                f"The late site '{site}' is not admitted: {fault}. `wardround check` says more "
                "there. Mend its data or take it out of the study file, and start again."
            )
    # A round that some site has trained is dropped: two sums of it would reveal the late update.
    first = max(state.round, *(reply.trained_round for reply in replies.values())) + 1
    _require_rounds_left(first, study.federation.rounds, names)
    return replace(
        plan,
        late=plan.late | dict.fromkeys(late, first),
        cases=plan.cases | {site: replies[site].cases for site in late},
        seals=plan.seals | {site: seal for site in late if (seal := replies[site].seal)},
    )


def with_late_sites(state: State, plan: Plan) -> State:
    """Before a late site's first round, forget the validations, so that it has a part in the model.

    Otherwise a round from before it joined could be kept as the best, or an early stop go on.
    """
    first = max(plan.late.values(), default=0)
    if state.round >= first:
        return state
    return State(first - 1, state.model, usual_length=state.usual_length)


def _require_rounds_left(first: int, rounds: int, names: str) -> None:
    if first > rounds:
        raise InputError(
            f"No round is left for {names}. Let the run finish without the new site. Then add it, "
            "set start_from to the run's model, and choose a new --out."
        )
