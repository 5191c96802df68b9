"""A site's record of its privacy budget. All noise comes from here, so none goes uncounted."""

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

#: Kept in the site's folder. Its holder could remove the noise, so it is deleted when the run ends.
SECRET_FILE = "noise-secret"
LEDGER_FILE = "ledger.json"
# What a smaller remainder of the budget buys is nearly all noise, which would spoil the model.
_MOST_SPENT_EARLIER = 0.9


class _Account(BaseModel):
    """The content of ledger.json."""

    delta: float
    epsilon: float = 0.0
    spent: list[Spending] = []
    #: The part of `spent` that went into the model from which this run started.
    earlier: list[Spending] = []
    #: The noise multiplier of all training steps, set in the first round from the remaining budget.
    multiplier: float | None = None
    #: For each purpose, a hash of the noise that was last paid for.
    paid: dict[str, str] = {}


class Ledger:
    def __init__(self, budget: float, patients: int, folder: Path, saver: Saver) -> None:
        self._budget, self._saver = budget, saver
        self._file, self._secret_file = folder / LEDGER_FILE, folder / SECRET_FILE
        self.is_open = self._file.exists()
        self.account = _read(self._file) if self.is_open else _Account(delta=1)
        self.account.delta = min(self.account.delta, delta_for(patients))
        self._secret = self._secret_file.read_bytes() if self._secret_file.exists() else b""

    def carry_over(self, earlier_file: Path) -> None:
        """Count what the site spent on the model from which this run starts."""
        earlier, account = _read(earlier_file), self.account
        account.delta = min(account.delta, earlier.delta)
        account.spent, account.earlier = earlier.spent, earlier.spent
        account.epsilon = epsilon_of(earlier.spent, account.delta) if earlier.spent else 0.0
        if account.epsilon > _MOST_SPENT_EARLIER * self._budget:
            raise InputError(
                f"The site '{self._file.parent.name}' has spent epsilon {account.epsilon:.1f} on "
                f"the model in start_from, and privacy.epsilon = {self._budget:g} is the total. "
                'Agree on a larger total, or make this site role = "external".'
            )

    def open(self) -> None:
        """Create the ledger before round 1. A site without one refuses to spend its budget."""
        self.is_open = True
        self._save()

    def noisy_sum(
        self, purpose: str, inputs: object, rows: Iterable[Tensor], width: int, share: float
    ) -> Tensor:
        for_all = least_noise(self._budget, self.account.delta, 1, 1.0, self.account.earlier)
        multiplier = for_all / math.sqrt(share)
        noise = self._pay(purpose, inputs, Spending(1, 1.0, multiplier))
        return noise.sum_of(rows, width, 1.0, multiplier).cpu()

    def pay_for_round(
        self, inputs: object, steps: int, rate: float, rounds: int
    ) -> tuple[Noise, float]:
        """Charge a round to the budget, and return its noise and noise multiplier."""
        account = self.account
        multiplier = account.multiplier = account.multiplier or least_noise(
            self._budget, account.delta, steps * rounds, rate, account.spent
        )
        return self._pay("round", inputs, Spending(steps, rate, multiplier)), multiplier

    def _pay(self, purpose: str, inputs: object, spending: Spending) -> Noise:
        """Charge the budget, and return noise that is determined by `inputs`.

        `inputs` must hold everything else that the result depends on. Work that is repeated after a
        crash then gives the same result and costs nothing. Any other work gets different noise.
        """
        if not self.is_open:
            raise InputError(
                f"{self._file} is missing, so this site cannot know what it has spent of its "
                "privacy budget. Give the --out that it began the study with."
            )
        account, inputs = self.account, (purpose, inputs, spending)
        if not self._secret:
            self._secret = new_secret()
            self._saver.later(partial(write_bytes, self._secret_file, self._secret))
        receipt = derive(self._secret, "receipt", inputs).hex()
        if account.paid.get(purpose) != receipt:
            spent = _appended(account.spent, spending)
            if (epsilon := epsilon_of(spent, account.delta)) > self._budget:
                raise InputError(
                    f"The coordinator is refused: its request would take this site from epsilon "
                    f"{account.epsilon:.2f} to {epsilon:.2f}, past the budget of {self._budget:g}."
                )
            account.spent, account.epsilon, account.paid[purpose] = spent, epsilon, receipt
            self._save()
        return Noise(derive(self._secret, "noise", inputs))

    def _save(self) -> None:
        self._saver.later(partial(write_json, self._file, self.account.model_dump()))


def most_spent(files: Iterable[Path]) -> Path:
    """Of one site's ledgers, return the latest, which counts all that the earlier ones did."""
    return max(files, key=lambda file: _read(file).epsilon)


def _read(file: Path) -> _Account:
    try:
        return _Account.model_validate_json(read_text(file))
    except ValidationError as error:
        raise InputError(
            f"{file} is damaged, so this site cannot know what it has spent of its privacy budget."
        ) from error


def _appended(spent: list[Spending], new: Spending) -> list[Spending]:
    if spent and spent[-1]._replace(steps=new.steps) == new:
        return [*spent[:-1], new._replace(steps=spent[-1].steps + new.steps)]
    return [*spent, new]
