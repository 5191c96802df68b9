"""The sites that trained a model and its ancestors, and the cases that they trained it on.

A model holds only its sites' names and numbers of cases. Which scans those were is in each site's
private folder of the run, and so is known only on that site's machine.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from wardround.core.cases import SplitCases
from wardround.core.errors import InputError
from wardround.core.files import make_folder, read_text, write_bytes
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.core.task import Json, SiteData
from wardround.federation.differential_privacy.ledger import LEDGER_FILE, most_spent
from wardround.federation.site.state import fingerprint_in
from wardround.federation.site.trained_on import RECORD_FILE, TrainedOn
from wardround.workflows.models.model_folder import read_record

# No site can have this name.
_EARLIER_MODELS = "(earlier models)"
_SITE_IN_CARD = re.compile(r"^\| (.+) \| trained \| ([\d,]+|\N{EN DASH}) \|", re.MULTILINE)


@dataclass(frozen=True)
class Lineage:
    #: Each "site", with its number of training "cases" and the hash of the "model" that it trained.
    #: The site is None for a model that does not name its sites.
    trainers: Sequence[Json] = ()
    #: The sites' records of their cases, as far as they can be read on this machine.
    records: Sequence[TrainedOn] = ()
    #: By site, its latest ledger of differential privacy, as far as they are on this machine.
    ledgers: Mapping[str, Path] = field(default_factory=dict)
    #: The current study's sites whose data trained an ancestor. `read_sites` fills this in.
    recognised: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, model: Path) -> Self:
        record = read_record(model)
        sites = [trainer.model_dump() for trainer in record.trained_by]
        if record.format == 1:
            sites = _in_card(model)
        trainers = [one | {"model": record.sha256[:12]} for one in sites]
        trainers += [trainer.model_dump() for trainer in record.earlier_trainers]
        # glob passes over folders that this user may not open.
        run = model.resolve().parent
        records = [*map(TrainedOn.read, sorted(run.glob("sites/*/trained-on*.json")))]
        # A run of format 1 lists no scans, but knows each site's data as a whole.
        for state in sorted(run.glob("sites/*/state.safetensors")):
            if not state.with_name(RECORD_FILE).exists() and (whole := fingerprint_in(state)):
                site = state.parent.name
                records.append(TrainedOn(site=site, fingerprint=whole, scans=[], patients=[]))
        carried = run.glob(f"sites/{_EARLIER_MODELS}/*/{LEDGER_FILE}")
        ledgers = {
            file.parent.name: file for file in (*carried, *run.glob(f"sites/*/{LEDGER_FILE}"))
        }
        return cls(trainers, records, ledgers)

    @classmethod
    def before(cls, study: Study) -> Self:
        """The lineage of the models that the study names, as far as this machine has them."""
        models = study.evaluated or filter(None, [study.earlier_model])
        return cls.of_all(model for model in models if (model / "model.json").is_file())

    @classmethod
    def of_all(cls, models: Iterable[Path]) -> Self:
        each = [cls.of(model) for model in models]
        return cls(
            [trainer for one in each for trainer in one.trainers],
            [record for one in each for record in one.records],
            {site: file for one in each for site, file in one.ledgers.items()},
        )

    def keep_in(self, run: Path) -> None:
        """Copy the records into the run, whose model has also learnt from its ancestors' cases."""
        for record in self.records:
            name = RECORD_FILE.replace(".", f"-{digest(record.site, record.fingerprint)[:16]}.")
            record.write(make_folder(run / "sites" / _EARLIER_MODELS, private=True) / name)
        for site, file in self.ledgers.items():
            copy = make_folder(run / "sites" / _EARLIER_MODELS / site, private=True) / LEDGER_FILE
            write_bytes(copy, file.read_bytes())

    def ledger_of(self, site: str, data: SiteData) -> Path | None:
        """The site's ledger from the model's ancestors. Raises if it had one that is not here."""
        # A site may have been renamed since, and have more data now.
        scans = {case.sha256 for case in data.cases} if isinstance(data, SplitCases) else set()
        same_data = [
            record.site
            for record in self.records
            if record.fingerprint == data.fingerprint or not scans.isdisjoint(record.scans)
        ]
        names = {name.casefold() for name in (site, *same_data)}
        if found := [file for name, file in self.ledgers.items() if name.casefold() in names]:
            return most_spent(found)
        if any(t.get("epsilon") and str(t["site"]).casefold() in names for t in self.trainers):
            raise InputError(
                f"The site '{site}' spent some of its privacy budget on the model in start_from, "
                "and needs its ledger from then. Point start_from at the `model` folder within "
                "the --out that this site had."
            )
        return None

    def names(self, site: str) -> bool:
        """Whether a site of that name, in any letter case, is among the trainers."""
        return any(str(t["site"]).casefold() == site.casefold() for t in self.trainers)

    def without_record(self) -> list[Json]:
        """The trainers whose cases are not known here."""
        known = {record.site for record in self.records if record.scans}
        return [trainer for trainer in self.trainers if trainer["site"] not in known]

    def named_like(self, site: str) -> Json | None:
        """The trainer of that name, in any letter case, if its cases are not known here."""
        name = site.casefold()
        return next((t for t in self.without_record() if str(t["site"]).casefold() == name), None)

    def trained_on(self, data: SiteData) -> bool:
        """Whether this is exactly the data of a site that trained."""
        return any(record.fingerprint == data.fingerprint for record in self.records)

    def seen_patients(self, site: str, data: SplitCases[Any]) -> set[str]:
        """The patients in the data that training or validation has seen."""
        seen: set[str] = set()
        for record in self.records:
            scans = set(record.scans)
            found = {case.patient for case in data.cases if case.sha256 in scans}
            # Hospitals number their patients independently, so ids count only at the same one.
            is_same_site = record.site == site or not found.isdisjoint(record.patients)
            seen |= found.union(record.patients if is_same_site else ())
        return seen


def _in_card(model: Path) -> list[Json]:
    """Read the sites from the card of a format 1 model. Nothing names its ancestors' sites."""
    file = model / "README.md"
    card = read_text(file) if file.is_file() else ""
    sites = [
        {"site": site.replace("\\", ""), "cases": int(re.sub(r"\D", "", cases) or 0)}
        for site, cases in _SITE_IN_CARD.findall(card)
    ]
    complete = sites and "It started from an earlier model." not in card
    return sites if complete else [*sites, {"site": None, "cases": 0}]
