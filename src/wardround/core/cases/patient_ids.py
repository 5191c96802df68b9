"""Patient identifiers within a site, and whether each is a real id or only a guess."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, Self

#: What identifies a patient: an "id", or a guess from the "file" alone. DICOM without a Patient ID
#: uses the "name" and birth date or, if those are missing too, the "examination".
Basis = Literal["id", "name", "examination", "file"]

# What spreadsheets, databases, statistics programs and anonymisers write for a missing value.
_PLACEHOLDER = re.compile(
    r"|na|nan|nat|nd|ka|nil|null|none|void|blank|empty|missing|undefined|unavailable|tbd|x{2,}"
    r"|unk|unknown|unbekannt|inconnu|desconocido|sconosciuto|noid|noname|nopatientid"
    r"|not(available|applicable|found|given|known|provided|recorded|specified)|unspecified"
    r"|no(data|value)|idmissing|missingid|0{6,}"
    r"|anon|anonym(e|ous|i[sz]ed)?|deid|deidentified|redacted|removed"
)
# Errors such as #N/A, #REF! and #DIV/0!, in any language. It must not match an id such as #17.
_SPREADSHEET_ERROR = re.compile(r"#\D*(/0!)?|err:\d+")


class Patient(str):
    """A patient's id with its `basis`. It is a `str`, so that tasks can pass it on as one."""

    __slots__ = ("basis",)
    basis: Basis

    def __new__(cls, name: str, basis: Basis = "id") -> Self:
        patient = super().__new__(cls, name)
        patient.basis = basis
        return patient


def basis_of(patient: str) -> Basis:
    """Return what identifies the patient. A plain `str` counts as a real id."""
    return patient.basis if isinstance(patient, Patient) else "id"


def is_guessed(patient: str) -> bool:
    return basis_of(patient) != "id"


def count_patients(patients: Iterable[str]) -> int:
    """Count for `min_patients`. Anonymous examinations may all be of one person, so count once."""
    return len({"" if basis_of(patient) == "examination" else patient for patient in patients})


def as_fingerprinted(patient: str) -> str:
    """Spell the patient for a data fingerprint. Runs store those, so this must never change."""
    return f"{patient} (no id)" if basis_of(patient) == "file" else patient


def real_id(written: str) -> str:
    """Return the id, or "" if it is a placeholder for a missing one, such as `NA`."""
    text = written.strip().casefold()
    words = re.findall(r"[^\W_]+", text)
    missing = (
        _PLACEHOLDER.fullmatch("".join(words))
        or all(map(_PLACEHOLDER.fullmatch, words))
        or _SPREADSHEET_ERROR.fullmatch(text)
        or text in ("-1", "-1.0", "-99", "-999", "-9999", "\\n")
    )
    return "" if missing else written.strip()


def first_of_group(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """Group the items that share a key (union-find). Return each one's lowest group member."""
    parent = list(range(len(keys)))
    first_with_key: dict[Hashable, int] = {}

    def root(item: int) -> int:
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    for item, item_keys in enumerate(keys):
        for key in item_keys:
            low, high = sorted((root(item), root(first_with_key.setdefault(key, item))))
            parent[high] = low
    return [root(item) for item in range(len(keys))]
