"""A site's record of the data with which it takes part in a run. It stays at the site."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from wardround.core.cases import SplitCases
from wardround.core.cases.patient_ids import is_guessed
from wardround.core.errors import InputError
from wardround.core.files import read_json, write_json
from wardround.core.task import SiteData
from wardround.federation.requests import Admit, Request, Sums, Test, Train, Validate
from wardround.federation.site.state import SiteState

RECORD_FILE = "trained-on.json"


class TrainedOn(BaseModel):
    site: str
    fingerprint: str
    #: The hashes and the patients' ids of its training and validation scans. They are empty if
    #: the task's data does not list its cases.
    scans: list[str]
    patients: list[str]

    @classmethod
    def of(cls, site: str, data: SiteData) -> TrainedOn:
        cases = [c for c in data.cases if c.split != "test"] if isinstance(data, SplitCases) else []
        return cls(
            site=site,
            fingerprint=data.fingerprint,
            scans=sorted({case.sha256 for case in cases}),
            patients=sorted({case.patient for case in cases if not is_guessed(case.patient)}),
        )

    @classmethod
    def read(cls, file: Path) -> TrainedOn:
        try:
            return cls.model_validate(read_json(file))
        except ValidationError as error:
            raise InputError(f"{file} is damaged. Put back a copy, or delete it.") from error

    def write(self, file: Path) -> None:
        write_json(file, self.model_dump(), private=True)


class DataGuard:
    """Refuses to go on if a site's data has changed since the run began."""

    def __init__(
        self, site: str, data: SiteData, folder: Path, state: SiteState, seal: str | None
    ) -> None:
        self._site, self._data, self._state, self._seal = site, data, state, seal
        self._file, self._is_recorded = folder / RECORD_FILE, False
        if state.read().body.get("data", data.fingerprint) != data.fingerprint:
            raise _changed_data(site)

    def record(self) -> None:
        """Record the site's data. From now on, this run accepts no other from the site."""
        TrainedOn.of(self._site, self._data).write(self._file)
        self._is_recorded = True

    def require_same_data(self, request: Request) -> None:
        if self._is_recorded:
            return
        is_admitted = isinstance(request, Admit) and self._site in request.sites
        is_first_round = isinstance(request, Train) and request.round == 1
        if isinstance(request, Sums) or is_first_round or is_admitted:
            self.record()
        elif isinstance(request, Train | Validate | Test):
            if self._file.exists():
                if TrainedOn.read(self._file).fingerprint != self._data.fingerprint:
                    raise _changed_data(self._site)
            elif not self._state.exists:  # the folder is new, so only the coordinator remembers
                if (seal := request.seals.get(self._site)) is None:
                    raise _changed_data(self._site, "cannot be checked, as this --out is a new one")
                if seal != self._seal:
                    raise _changed_data(self._site)
            self.record()


def _changed_data(site: str, fault: str = "has changed since this run began") -> InputError:
    return InputError(
        f"The data of the site '{site}' {fault}. With other data, it could be tested on patients "
        "that it has trained on. Put the data back as it was, and give the same --out. Otherwise "
        "the whole study must start again, with a new --out at the coordinator and at every site."
    )
