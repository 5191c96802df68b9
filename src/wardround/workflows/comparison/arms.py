"""Train the models that `compare` sets side by side. Each is a run, and resumes like one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wardround.core.cache import Cache
from wardround.core.files import make_folder
from wardround.core.progress import Progress, Silent
from wardround.core.registry import find_task
from wardround.core.study import Privacy, Study
from wardround.core.task import Json, SiteData
from wardround.federation.messages import Message
from wardround.federation.site.state import STATE_FILE
from wardround.federation.study_state import GlobalModel, Plan, State
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.local_sites import train_sites
from wardround.workflows.runs.run_folder import Run, open_run

#: No site can have this name.
ALL_SITES = "(all sites)"
_PERSONAL_SHARE = 0.2


@dataclass(frozen=True)
class Arms:
    """Trains each arm (a way of training), on as many examples as the federated run sees."""

    study: Study
    data: Mapping[str, SiteData]
    cache: Cache
    folder: Path
    progress: Progress

    def federated(self) -> Run:
        rounds = self.study.federation.rounds

        def keep_for_personalising(state: State) -> None:
            if state.round == rounds - max(1, round(_PERSONAL_SHARE * rounds)):
                Message({"round": state.round}, state.model.tensors).save(self._fork)

        folder = self.federated_folder
        return self._train("federated", self.study, folder, before_round=keep_for_personalising)

    @property
    def federated_folder(self) -> Path:
        return self.folder / self._named("federated")

    def ablation(self, name: str) -> Run:
        words = "-".join(re.findall(r"\w+", name.lower()))
        folder = self.folder / "ablations" / self._named(words)
        return self._train(name, self.study, folder, site_pages=False)

    def local(self, site: str, plan: Json) -> Run:
        return self._alone("local", site, plan)

    def personalised(self, site: str, plan: Json) -> Run:
        """The federated run, with its last rounds at this site alone."""
        fork = Message.decode(self._fork.read_bytes())
        start = State(fork.body["round"], GlobalModel(fork.tensors))
        lineage = Lineage.of(Run(self.federated_folder).model)
        return self._alone("personalised", site, plan, start=start, lineage=lineage)

    def pooled(self, plan: Json) -> Run:
        trainers = self.study.training_sites
        pool = find_task(self.study.task).pool([self.data[site] for site in trainers])
        steps = self.study.federation.local_steps
        work = {"local_steps": steps and steps * len(trainers)}
        study = replace(
            self.study,
            federation=self.study.federation.model_copy(update=work),
            sites={ALL_SITES: self.study.sites[trainers[0]]},
        )
        return replace(self, study=study, data={ALL_SITES: pool})._alone("pooled", ALL_SITES, plan)

    def _alone(self, arm: str, site: str, plan: Json, **options: Any) -> Run:
        """Train at one site. Nothing is sent, so nothing is withheld, and the run stays there."""
        unshared = {"algorithm": "fedavg", "compression": "fp32", "quorum": None}
        study = replace(
            self.study,
            federation=self.study.federation.model_copy(update=unshared),
            privacy=Privacy(min_patients=1),
            sites={site: self.study.sites[site]},
        )
        folder = make_folder(self.folder / "sites" / site, private=True) / self._named(arm)
        own_plan = Plan(plan, {site: len(self.data[site].patients("train"))})
        return self._train(arm, study, folder, site_pages=False, plan=own_plan, **options)

    def _train(self, title: str, study: Study, folder: Path, **options: Any) -> Run:
        with open_run(folder, study, Silent()) as writer:
            if not writer.run.finished:
                where = next(iter(study.sites)) if len(study.sites) == 1 else "all sites"
                self.progress.say(f"Training {title}: {where.strip('()')}, seed {study.seed}")
                data = {name: self.data[name] for name in study.sites}
                train_sites(data, lambda site: self.cache, writer, self.progress, **options)
            writer.tidy()
        for site in study.sites:  # over dozens of runs, the optimisers' state would fill the disk
            (writer.run.site(site) / STATE_FILE).unlink(missing_ok=True)
        return writer.run

    def _named(self, arm: str) -> str:
        return f"{arm}-seed-{self.study.seed}"

    @property
    def _fork(self) -> Path:
        return self.federated_folder / "before-personalising.safetensors"
