"""Share one learner and one copy of the global model among all the sites in a process."""

from dataclasses import dataclass, field

from wardround.core.parts import Tensors, snapshot, tensors_of
from wardround.core.runtime import Runtime
from wardround.core.seeds import seeded
from wardround.core.study import Study
from wardround.core.study.sizing import Sizing, sized
from wardround.core.task import Json, Learner, Task
from wardround.federation.study_state import GlobalModel


@dataclass(frozen=True)
class Built:
    plan: Json
    learner: Learner
    untrained_local: Tensors


@dataclass
class Learners:
    #: The study as its file and recipe give it.
    unsized: Study
    task: Task
    runtime: Runtime
    #: The study as it is trained, and the planned values that make the difference.
    study: Study = field(init=False)
    sizing: Sizing | None = field(default=None, init=False)
    #: The global model that the learner holds. None once training has changed it.
    loaded: GlobalModel | None = None
    _built: Built | None = None
    _received: tuple[str, GlobalModel] | None = None

    def __post_init__(self) -> None:
        self.study = self.unsized

    def follow(self, sizing: Sizing | None) -> None:
        if sizing != self.sizing:
            self.sizing, self.study, self._built = sizing, sized(self.unsized, sizing), None

    def one_copy(self, sha256: str, model: Tensors) -> GlobalModel:
        """Keep one copy of the global model for all sites that receive it."""
        if self._received is None or self._received[0] != sha256:
            self._received = sha256, GlobalModel(model)
        return self._received[1]

    def for_plan(self, plan: Json) -> Built:
        if self._built is None or self._built.plan != plan:
            learner = self.untrained(plan)
            self.loaded = None
            self._built = Built(plan, learner, snapshot(tensors_of(learner, "local")))
        return self._built

    def untrained(self, plan: Json) -> Learner:
        with seeded(self.study.seed, "initial weights"):
            return self.task.learner(self.study.options, plan, self.runtime)

    def forget_training(self, plan: Json) -> None:
        self.for_plan(plan).learner.model.load_state_dict(self.untrained(plan).model.state_dict())
        self.loaded = None
