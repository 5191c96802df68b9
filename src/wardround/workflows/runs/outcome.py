"""What the coordinator and every site know at the end of a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wardround.core.files import read_json
from wardround.core.privacy.statements import budgets_spent
from wardround.core.task import Json
from wardround.federation.requests import Finish
from wardround.federation.study_state import Candidate, GlobalModel, Plan
from wardround.report.run_record import participation, read_rounds


@dataclass(frozen=True)
class StudyOutcome:
    plan: Plan
    chosen: Candidate
    #: As in metrics.json and details.json.
    metrics: Json
    details: Json
    #: Each site's "epsilon" and "delta".
    spent: Json
    #: For each training site, the number of "rounds" it contributed to, and its last "rejection".
    participation: Json
    #: `Lineage.trainers` of the model that the study started from.
    earlier_trainers: Sequence[Json]
    #: How many were trained, which is fewer than planned after an early stop.
    rounds: int
    #: The study's "name", "owner" and "date", as the coordinator has them. An older run has none.
    about: Json

    @classmethod
    def of_run(
        cls,
        folder: Path,
        plan: Plan,
        chosen: Candidate,
        scores: tuple[Json, Json],
        earlier_trainers: Sequence[Json],
    ) -> Self:
        rounds = read_rounds(folder)
        taken = participation(plan.cases, rounds, chosen.round)
        return cls(
            plan,
            chosen,
            *scores,
            budgets_spent(rounds),
            taken,
            earlier_trainers,
            rounds[-1]["round"],
            read_json(folder / "run.json").get("about", {}),
        )

    def for_sites(self) -> Json:
        return {
            "cases": self.plan.cases,
            "late": self.plan.late,
            "unhidden_earlier": self.plan.unhidden_earlier,
            "round": self.chosen.round,
            "merits": self.chosen.merits,
            "calibration": self.chosen.calibration,
            "metrics": self.metrics,
            "details": {site: details | {"plots": []} for site, details in self.details.items()},
            "spent": self.spent,
            "participation": self.participation,
            "earlier_trainers": self.earlier_trainers,
            "rounds": self.rounds,
            "about": self.about,
        }

    @classmethod
    def received(cls, request: Finish, model: GlobalModel) -> Self:
        """The inverse of `for_sites`."""
        body = request.outcome
        return cls(
            Plan(
                request.plan,
                body["cases"],
                request.unhidden,
                set_aside=request.set_aside,
                restarts=request.restarts,
                sizing=request.sizing,
                late=body["late"],
                unhidden_earlier=body["unhidden_earlier"],
            ),
            Candidate(body["round"], model, body["merits"], body["calibration"]),
            body["metrics"],
            body["details"],
            body["spent"],
            body["participation"],
            body["earlier_trainers"],
            body["rounds"],
            body["about"],
        )
