"""The schema of a study file."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from wardround.core.files import sha256_of_file
from wardround.core.runtime import DeviceChoice, PrecisionChoice, Runtime, choose_runtime

Compression = Literal["fp32", "fp16", "int8"]

#: The fewest sites for secure aggregation. In a sum of two, each could work out the other's update.
FEWEST_TO_HIDE = 3
STEPS_OR_EPOCHS = {"local_steps", "local_epochs"}
_EPSILON_KEYS = ("clip_norm", "patients_per_step", "cases_per_patient", "one_file_per_patient")


def _relative_to_study(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return (folder / Path(str(path).replace("\\", "/")).expanduser()).resolve()


def _resolve_if_folder(name: str, info: ValidationInfo) -> str:
    if info.context is None:  # a stored model's name was resolved when it was trained
        return name
    folder = _relative_to_study(Path(name), info)
    return str(folder) if folder.is_dir() or name.startswith((".", "~")) else name


def _maybe_without_path(name: str, info: SerializationInfo) -> str:
    # Settings omit the folder, which differs between machines. The plan has the encoder's hash.
    return Path(name).name if info.context else name


def _regular_expression(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from error
    return pattern


StudyPath = Annotated[Path, Field(strict=False), AfterValidator(_relative_to_study)]
_ENCODER_VALIDATOR = AfterValidator(_resolve_if_folder)
HubNameOrFolder = Annotated[
    str, Field(min_length=1), _ENCODER_VALIDATOR, PlainSerializer(_maybe_without_path)
]


class Section(BaseModel):
    """A table of the study file. Strict, so that `rounds = true` is an error and not 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @property
    def idle_keys(self) -> set[str]:
        """Keys that the other keys' values switch off. A run's stored settings omit them."""
        return set()

    def encoder_keys(self) -> list[str]:
        fields = type(self).model_fields
        return [key for key, info in fields.items() if _ENCODER_VALIDATOR in info.metadata]

    def encoders(self) -> list[str]:
        """The pretrained encoders that these options need."""
        return [getattr(self, key) for key in self.encoder_keys()]


class Federation(Section):
    rounds: int = Field(10, ge=1, le=100_000)
    local_steps: int | None = Field(None, ge=1, le=10_000_000)
    local_epochs: int | None = Field(None, ge=1, le=10_000)
    algorithm: Literal["fedavg", "fedprox"] = "fedavg"
    mu: float = Field(0.01, gt=0)
    weighting: Literal["cases", "uncertainty", "equal-confidence"] = "cases"
    alpha: float = Field(0.6, ge=0, le=1)
    temperature: float = Field(0.2, gt=0)
    average_over: Literal["trainers", "all-sites"] = "trainers"
    compression: Compression = "fp16"
    quorum: int | None = Field(None, ge=1)
    deadline_seconds: float | None = Field(None, gt=0)
    validate_every: int = Field(1, ge=1)
    #: These have other defaults in a new study. Theirs here are those of older runs.
    weight_cap: float | None = Field(None, ge=1)
    faulty_sites: Literal["set-aside", "keep"] = "keep"
    stop_early: bool = False
    prefer_last_round: bool = False

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.local_steps and self.local_epochs:
            raise ValueError("give local_steps or local_epochs, not both")
        if "mu" in self.model_fields_set and self.algorithm != "fedprox":
            raise ValueError('mu has an effect only with algorithm = "fedprox"')
        if self.deadline_seconds and not self.quorum:
            raise ValueError("deadline_seconds needs a quorum: the fewest sites to go on with")
        return self


class Privacy(Section):
    min_patients: int = Field(5, ge=1)
    #: If neither the study file nor its recipe sets this, it is on when enough sites train.
    secure_aggregation: bool = False
    epsilon: float | None = Field(default=None, ge=0.1, le=1000)
    clip_norm: float = Field(default=1.0, gt=0)
    patients_per_step: int = Field(default=256, ge=1)
    cases_per_patient: int = Field(default=8, ge=1)
    one_file_per_patient: bool = False

    @property
    def idle_keys(self) -> set[str]:
        return set() if self.epsilon else set(_EPSILON_KEYS)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if idle := self.idle_keys & self.model_fields_set:
            raise ValueError(f"{min(idle)} has an effect only with epsilon")
        return self


class Compute(Section):
    device: DeviceChoice = "auto"
    precision: PrecisionChoice = "auto"

    def runtime(self) -> Runtime:
        return choose_runtime(self.device, self.precision)


class Site(Section):
    """A task subclasses this to add keys of its own."""

    data: StudyPath
    role: Literal["train", "external"] = "train"
    patient_pattern: Annotated[str, AfterValidator(_regular_expression)] | None = None
    skip_damaged: bool = False
    #: The parts and outputs that the site sends although secure aggregation cannot hide them. It is
    #: each site's own to give or withdraw, so it is no part of the study's settings.
    consent: list[str] = Field(default_factory=list, exclude=True)

    def shares_cases_with(self, other: Self) -> bool:
        return self.data == other.data


@dataclass(frozen=True)
class Study:
    task: str
    recipe: str
    seed: int
    federation: Federation
    privacy: Privacy
    compute: Compute
    options: Section
    sites: dict[str, Site]
    #: The folder that the key `start_from` names. Only the coordinator reads it.
    earlier_model: Path | None = None
    #: The models that the key `evaluate` names. If there are any, nothing is trained.
    evaluated: tuple[Path, ...] = ()
    #: It may be turned on for a finished run, so it is no part of the study's `settings`.
    compare_with_local: bool = False
    #: For each of its `tables`, the keys that the user gave. All others are defaults.
    stated: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: Whether the task may still plan the values that the user left out, from the study's size.
    sizable: bool = False
    #: These two only describe the study, so they are no part of its `settings`.
    name: str = ""
    owner: str = ""

    @property
    def training_sites(self) -> list[str]:
        return [name for name, site in self.sites.items() if site.role == "train"]

    @property
    def data_folders(self) -> list[Path]:
        return [site.data for site in self.sites.values()]

    @property
    def sites_needed(self) -> int:
        return self.federation.quorum or len(self.training_sites)

    @property
    def fewest_to_hide_an_output(self) -> int:
        """A part that too few sites train in a round is left unchanged. An output is only some rows
        of a part and cannot be, so it needs enough sites even if a quorum lets some be absent.
        """
        return FEWEST_TO_HIDE + len(self.training_sites) - self.sites_needed

    @property
    def tables(self) -> dict[str, Section]:
        """The tables that shape the model, by their names in a study file."""
        common = {"federation": self.federation, "privacy": self.privacy, self.task: self.options}
        return common | {f"sites.{name}": site for name, site in self.sites.items()}

    def about(self) -> dict[str, str]:
        """Return the study's name and owner, or their defaults, and today's date."""
        return {
            "name": self.name or f"The {self.task} study",
            "owner": self.owner or f"The training sites ({', '.join(self.training_sites)})",
            "date": datetime.now().astimezone().date().isoformat(),
        }

    def without(self, faulty: Collection[str]) -> Self:
        """Return the study in which these sites do not train."""
        sites = self.sites | {
            s: self.sites[s].model_copy(update={"role": "external"}) for s in faulty
        }
        quorum = self.federation.quorum and min(
            self.federation.quorum, len(self.training_sites) - len(faulty)
        )
        return replace(
            self, sites=sites, federation=self.federation.model_copy(update={"quorum": quorum})
        )

    def with_values(self, values: Mapping[str, Mapping[str, Any]]) -> Self:
        """Return the study with these values in its `tables`, each as JSON would hold it."""
        tables: dict[str, Any] = self.tables
        for name, changes in values.items():
            fields = type(tables[name]).model_fields
            typed = {
                key: TypeAdapter(cast(Any, fields[key].annotation)).validate_python(value)
                for key, value in changes.items()
            }
            tables[name] = tables[name].model_copy(update=typed)
        return replace(
            self,
            federation=tables["federation"],
            privacy=tables["privacy"],
            options=tables[self.task],
            sites={site: tables[f"sites.{site}"] for site in self.sites},
        )

    def with_data(self, site: str, folder: Path) -> Self:
        moved = self.sites[site].model_copy(update={"data": folder.expanduser().resolve()})
        return replace(self, sites=self.sites | {site: moved})

    def settings(self) -> dict[str, Any]:
        """Return the settings that identify the study, with defaults but no paths or device."""
        return {
            "task": self.task,
            "recipe": self.recipe,
            "seed": self.seed,
            "start_from": self.earlier_model and _hash_of_model(self.earlier_model),
            "evaluate": [_hash_of_model(model) for model in self.evaluated] or None,
            "federation": self.federation.model_dump(),
            "privacy": self.privacy.model_dump(exclude=self.privacy.idle_keys),
            self.task: self.options.model_dump(mode="json", context="without paths"),
            "sites": {
                name: site.model_dump(mode="json", exclude={"data"})
                for name, site in self.sites.items()
            },
        }


def _hash_of_model(folder: Path) -> str:
    """Hash a model, or return a placeholder: a site need not have the one in `start_from`."""
    file = folder / "model.safetensors"
    return sha256_of_file(file) if file.is_file() else "not on this machine"


def differences(one: Any, other: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each dotted key at which two nested tables differ, with its two values."""
    if isinstance(one, dict) and isinstance(other, dict):
        for name in one | other:
            yield from differences(one.get(name), other.get(name), f"{key}.{name}".lstrip("."))
    elif one != other:
        yield key, one, other
