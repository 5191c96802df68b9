"""The steps of a site's training that differential privacy changes, without it and with it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wardround.core.parts import Tensors, part_of, sha256_of, snapshot, tensors_of
from wardround.core.privacy.dp_sgd import PrivateWork, by_patient, sampling_of
from wardround.core.privacy.keys import new_secret
from wardround.core.privacy.noise import Noise
from wardround.core.seeds import digest
from wardround.core.task import Json, SiteData, Trained
from wardround.core.task_abilities import PrivatelySummingLearner, SummingLearner
from wardround.core.work import LocalWork
from wardround.federation.differential_privacy.ledger import Ledger
from wardround.federation.messages import Message
from wardround.federation.requests import refusal
from wardround.federation.saver import Saver
from wardround.federation.site.prepared import PreparedSite


class NoiselessSite:
    adds_noise = False

    def require_named_model(self, model: Tensors, sha256: str) -> None:
        """Skip checking the model's hash, which takes time and matters only with noise."""

    def join_late(self) -> None:
        """Get ready to train in a study that is past its sums."""

    def sums(self, site: PreparedSite) -> Tensors:
        if isinstance(site.learner, SummingLearner):
            return site.learner.sums(site.data, site.min_patients)
        return {}

    def work(self, plain: LocalWork, site: PreparedSite, start: Tensors) -> LocalWork:
        """`start` is every tensor that the round starts from: the model and the site's state."""
        return plain

    def rehearsal(self, plain: LocalWork, site: PreparedSite) -> LocalWork:
        """Return work that takes as long as a round's. What it trains must be thrown away."""
        return plain

    def figures(
        self, work: LocalWork, trained: Trained, site: PreparedSite
    ) -> tuple[Mapping[str, int], Json]:
        """The examples that trained each part, and the other figures of a `TrainingReport`."""
        measured = {} if trained.uncertainty is None else {"uncertainty": trained.uncertainty}
        return trained.examples, measured | {"loss": float(torch.stack(work.losses).float().mean())}


class PrivateSite(NoiselessSite):
    adds_noise = True

    def __init__(
        self,
        epsilon: float,
        data: SiteData,
        folder: Path,
        saver: Saver,
        earlier_ledger: Callable[[], Path | None],
    ) -> None:
        self._saver = saver
        self._patients = by_patient(data.patients("train"))
        self.ledger = Ledger(epsilon, len(self._patients), folder, saver)
        if not self.ledger.is_open and (earlier := earlier_ledger()):
            self.ledger.carry_over(earlier)
        self._sums_file = folder / "sums.safetensors"

    def require_named_model(self, model: Tensors, sha256: str) -> None:
        # Otherwise two models could be trained with one draw of noise, and be paid for once.
        if sha256_of(model) != sha256:
            raise refusal("its model is not the one it names")

    def join_late(self) -> None:
        self.ledger.open()

    def sums(self, site: PreparedSite) -> Tensors:
        """Compute the noisy sums once. A repeated request gets the stored ones."""
        learner = site.learner
        identity = {"plan": digest(_all_planned(site)), "data": site.fingerprint}
        self._saver.wait()
        if self._sums_file.exists():
            stored = Message.decode(self._sums_file.read_bytes())
            if stored.body == identity:
                return stored.tensors
        inputs, numbers = (identity, sha256_of(snapshot(tensors_of(learner, "shared")))), count(1)

        def noisy_sum(rows: Iterable[Tensor], width: int, share: float) -> Tensor:
            return self.ledger.noisy_sum(f"sum {next(numbers)}", inputs, rows, width, share)

        self.ledger.open()
        sums = {}
        if isinstance(learner, PrivatelySummingLearner):
            sums = learner.private_sums(site.data, site.min_patients, noisy_sum)
        self._saver.later(partial(Message(identity, sums).save, self._sums_file))
        return sums

    def figures(
        self, work: LocalWork, trained: Trained, site: PreparedSite
    ) -> tuple[Mapping[str, int], Json]:
        """Report nothing that the learner counted or measured, since no noise protects it."""
        idle = site.untrained_parts()
        by_part = {part: work.examples * (part not in idle) for part in site.learner.parts}
        return by_part, {"epsilon": self.ledger.account.epsilon, "delta": self.ledger.account.delta}

    def work(self, plain: LocalWork, site: PreparedSite, start: Tensors) -> PrivateWork:
        """Pay for the round from the site's budget, and return work that adds the noise."""
        rate, steps = sampling_of(site.learners.study, len(self._patients))
        inputs = (plain.round, _all_planned(site), site.fingerprint, sha256_of(start))
        rounds_left = plain.federation.rounds - plain.round + 1
        noise, multiplier = self.ledger.pay_for_round(inputs, steps, rate, rounds_left)
        return self._noisy(plain, site, noise, multiplier)

    def rehearsal(self, plain: LocalWork, site: PreparedSite) -> PrivateWork:
        """Nothing of it leaves the site, so it costs no budget, and has noise of its own."""
        return self._noisy(plain, site, Noise(new_secret()), multiplier=1)

    def _noisy(
        self, plain: LocalWork, site: PreparedSite, noise: Noise, multiplier: float
    ) -> PrivateWork:
        study, idle = site.learners.study, site.untrained_parts()
        rate, steps = sampling_of(study, len(self._patients))
        arguments = {f.name: getattr(plain, f.name) for f in fields(plain) if f.init}
        arguments["rng"] = np.random.default_rng(noise.seed(32))
        return PrivateWork(
            **arguments,
            privacy=study.privacy,
            patients=self._patients,
            trainable={
                parameter
                for name, parameter in site.learner.model.named_parameters()
                if parameter.requires_grad and part_of(name) not in idle
            },
            rate=rate,
            steps=steps,
            multiplier=multiplier,
            noise=noise,
        )


def _all_planned(site: PreparedSite) -> Json:
    """The planned values shape a result as the plan does, so other ones must get other noise."""
    sizing = site.learners.sizing
    return {"plan": site.plan, "values": sizing.values} if sizing else site.plan
