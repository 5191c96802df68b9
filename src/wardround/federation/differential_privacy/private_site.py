"""What a training site does differently under privacy.epsilon."""

from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from wardround.core.parts import Tensors, part_of, sha256_of, snapshot, tensors_of
from wardround.core.privacy.dp_sgd import PrivateWork, by_patient, sampling_of
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.core.task import Json, Learner, SiteData
from wardround.core.work import LocalWork
from wardround.federation.differential_privacy.ledger import Ledger
from wardround.federation.messages import Message
from wardround.federation.saver import Saver


class PrivateSite:
    def __init__(
        self, study: Study, epsilon: float, data: SiteData, folder: Path, saver: Saver
    ) -> None:
        self._study, self._data, self._saver = study, data, saver
        self._patients = by_patient(data.patients("train"))
        self.ledger = Ledger(epsilon, len(self._patients), folder, saver)
        self._sums_file = folder / "sums.safetensors"

    def sums(self, learner: Learner, prepared: Any, plan: Json) -> Tensors:
        """They are made once. A repeated request gets the same."""
        asked = {"plan": digest(plan), "data": self._data.fingerprint}
        self._saver.wait()
        if self._sums_file.exists():
            kept = Message.decode(self._sums_file.read_bytes())
            if kept.body == asked:
                return kept.tensors
        inputs, numbers = (asked, sha256_of(snapshot(tensors_of(learner, "shared")))), count(1)

        def noisy_sum(rows: Iterable[Tensor], width: int, share: float) -> Tensor:
            return self.ledger.noisy_sum(f"sum {next(numbers)}", inputs, rows, width, share)

        self.ledger.open()
        sums = learner.private_sums(prepared, self._study.privacy.min_patients, noisy_sum)
        self._saver.later(partial(Message(asked, sums).save, self._sums_file))
        return sums

    def work(
        self, plain: LocalWork, learner: Learner, prepared: Any, plan: Json, start: Tensors
    ) -> PrivateWork:
        """Pay for a round. `start` is every tensor that it starts from: the model and the state."""
        rate, steps = sampling_of(self._study, len(self._patients))
        inputs = (plain.round, plan, self._data.fingerprint, sha256_of(start))
        noise, multiplier = self.ledger.pay_for_round(inputs, steps, rate, plain.federation.rounds)
        idle = learner.untrained_parts(prepared, plain.min_patients)
        given = {field.name: getattr(plain, field.name) for field in fields(plain) if field.init}
        given["rng"] = np.random.default_rng(noise.seed(32))
        return PrivateWork(
            **given,
            privacy=self._study.privacy,
            patients=self._patients,
            trainable={
                parameter
                for name, parameter in learner.model.named_parameters()
                if parameter.requires_grad and part_of(name) not in idle
            },
            rate=rate,
            steps=steps,
            multiplier=multiplier,
            noise=noise,
        )
