"""A site once it knows the plan: it has a learner, and its data is ready for that learner."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from wardround.core.parts import Tensors, assign, group, tensors_of
from wardround.core.task import Json, Learner
from wardround.core.task_abilities import LearnerSkippingOutputs, LearnerSkippingParts
from wardround.federation.learners import Built, Learners
from wardround.federation.replies import Readiness
from wardround.federation.study_state import GlobalModel


@dataclass(frozen=True)
class PreparedSite:
    plan: Json
    built: Built
    #: What `Learner.prepare` returned.
    data: Any
    learners: Learners
    fingerprint: str

    @property
    def learner(self) -> Learner:
        return self.built.learner

    @property
    def min_patients(self) -> int:
        return self.learners.study.privacy.min_patients

    def untrained_parts(self) -> Collection[str]:
        if isinstance(self.learner, LearnerSkippingParts):
            return self.learner.untrained_parts(self.data, self.min_patients)
        return ()

    def readiness(self) -> Readiness:
        learner = self.learner
        shared = {part for part, sharing in learner.parts.items() if sharing == "shared"}
        outputs = []
        if isinstance(learner, LearnerSkippingOutputs):
            outputs = list(learner.trained_outputs(self.data))
        parts = sorted(shared.difference(self.untrained_parts()))
        return Readiness(trained_parts=parts, trained_outputs=outputs)

    def load_model(self, model: GlobalModel, state: Tensors) -> None:
        """Load the global model and this site's local parts into the learner that sites share."""
        if self.learners.loaded is not model:
            assign(tensors_of(self.learner, "shared"), model.tensors)
            self.learners.loaded = model
        local = group("local", state) or self.built.untrained_local
        assign(tensors_of(self.learner, "local"), local)
