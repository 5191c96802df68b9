"""A site's own account of its privacy budget. Noise is to be had only by paying for it here."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import Tensor

from wardround.core.errors import InputError
from wardround.core.files import read_text, write_bytes, write_json
from wardround.core.privacy.keys import derive, new_secret
from wardround.core.privacy.noise import Noise
from wardround.federation.differential_privacy.accounting import (
    Spending,
    delta_for,
    epsilon_of,
    least_noise,
)
from wardround.federation.saver import Saver

#: In a site's folder. Whoever holds it can take the noise off, so it goes when the run is finished.
SECRET_FILE = "noise-secret"


class _Account(BaseModel):
    """The content of ledger.json."""

    delta: float
    epsilon: float = 0.0
    spent: list[Spending] = []
    #: Of all training steps. It is fixed in the site's first round, for what is left of the budget.
    multiplier: float | None = None
    #: For each purpose, a hash of the noise that was last paid for.
    paid: dict[str, str] = {}


class Ledger:
    def __init__(self, budget: float, patients: int, folder: Path, saver: Saver) -> None:
        self._budget, self._saver = budget, saver
        self._file, self._secret_file = folder / "ledger.json", folder / SECRET_FILE
        self._is_open = self._file.exists()
        self._account = self._read() if self._is_open else _Account(delta=1)
        self._account.delta = min(self._account.delta, delta_for(patients))
        self._secret = self._secret_file.read_bytes() if self._secret_file.exists() else b""

    @property
    def epsilon(self) -> float:
        return self._account.epsilon

    @property
    def delta(self) -> float:
        return self._account.delta

    def open(self) -> None:
        """Before round 1."""
        self._is_open = True
        self._save()

    def noisy_sum(
        self, purpose: str, inputs: object, rows: Iterable[Tensor], width: int, share: float
    ) -> Tensor:
        multiplier = least_noise(self._budget, self.delta, 1, 1.0) / math.sqrt(share)
        noise = self._pay(purpose, inputs, Spending(1, 1.0, multiplier))
        return noise.sum_of(rows, width, 1.0, multiplier)

    def pay_for_round(
        self, inputs: object, steps: int, rate: float, rounds: int
    ) -> tuple[Noise, float]:
        """The round's noise, and its multiplier."""
        account = self._account
        multiplier = account.multiplier = account.multiplier or least_noise(
            self._budget, self.delta, steps * rounds, rate, account.spent
        )
        return self._pay("round", inputs, Spending(steps, rate, multiplier)), multiplier

    def _pay(self, purpose: str, inputs: object, spending: Spending) -> Noise:
        """`inputs` must hold all that the result depends on, beside the noise.

        Work that is taken up again after a crash then gives the same result, and costs nothing.
        Any other work gets other noise.
        """
        if not self._is_open:
            raise InputError(
                f"{self._file} is missing, so this site cannot know what it has spent of its "
                "privacy budget. Give the --out that it began the study with."
            )
        account, inputs = self._account, (purpose, inputs, spending)
        if not self._secret:
            self._secret = new_secret()
            self._saver.later(partial(write_bytes, self._secret_file, self._secret))
        receipt = derive(self._secret, "receipt", inputs).hex()
        if account.paid.get(purpose) != receipt:
            spent = _with(account.spent, spending)
            if (epsilon := epsilon_of(spent, self.delta)) > self._budget:
                raise InputError(
                    f"The coordinator is refused: its request would take this site from epsilon "
                    f"{account.epsilon:.2f} to {epsilon:.2f}, past the budget of {self._budget:g}."
                )
            account.spent, account.epsilon, account.paid[purpose] = spent, epsilon, receipt
            self._save()
        return Noise(derive(self._secret, "noise", inputs))

    def _save(self) -> None:
        self._saver.later(partial(write_json, self._file, self._account.model_dump()))

    def _read(self) -> _Account:
        try:
            return _Account.model_validate_json(read_text(self._file))
        except ValidationError as error:
            raise InputError(
                f"{self._file} is damaged, so this site cannot know what it has spent of its "
                "privacy budget."
            ) from error


def _with(spent: list[Spending], new: Spending) -> list[Spending]:
    if spent and spent[-1]._replace(steps=new.steps) == new:
        return [*spent[:-1], new._replace(steps=spent[-1].steps + new.steps)]
    return [*spent, new]
